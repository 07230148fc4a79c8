"""A thread's events, turned into the updates that an editor shows. This does no I/O."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from acp import schema

from deep_worker.cli.output import counted, one_line, plain
from deep_worker.client.answers import Command
from deep_worker.client.stream import StreamEvent
from deep_worker.log.events import Approval, Call, ChildEvent, InputEvent
from dwcli.acp import calls
from dwcli.plain.render import describe_call, remark


class Updates:
    """The stream must begin with the thread's first entry."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.own_inputs: set[str] = set()  # the editor already shows these
        self.asked: dict[str, str] = {}  # the call that each approval is for
        self._step = 0  # the `seq` of the latest reply. A model's own call ids may repeat
        self._open: dict[str, Call] = {}
        self._children: set[str] = set()  # the open cards of sub-agents, and of their approvals
        self._gap = ""  # editors join neighbouring chunks, so a new paragraph starts with this

    def of(self, event: StreamEvent) -> Iterator[Any]:
        match event["type"]:
            case "input":
                yield from self._input(event)
            case "text":
                yield _message(self._gap + event["text"])
                self._gap = ""
            case "thinking":
                yield _thought(event["text"])
            case "discard" if event["what"] == "text":
                yield self.aside("(That reply was cut off. It starts again.)")
            case "discard":
                yield _thought("\n\n")
            case "reply":
                self._step, self._gap = event["seq"], "" if event["calls"] else "\n\n"
                for index, call in enumerate(event["calls"]):
                    self._open[id := self._id(index)] = call
                    yield schema.ToolCallStart(tool_call_id=id, status="pending", **calls.describe(call, self.folder))
            case "ask" if "seq" in event:
                self.asked[event["id"]] = self._id(event["index"])
            case "started":
                yield schema.ToolCallProgress(tool_call_id=self._id(event["index"]), status="in_progress")
            case "result" if ended := self._open.pop(self._id(event["index"]), None):
                fields = calls.outcome(event, ended["arguments"], self.folder)
                yield schema.ToolCallProgress(tool_call_id=self._id(event["index"]), **fields)
                if (todos := event["detail"].get("todos")) is not None:
                    yield _plan(todos)
            case "child":
                yield self._child(event)
            case "turn_end":
                for id in [*self._open, *self._children]:
                    yield schema.ToolCallProgress(tool_call_id=id, status="failed")
                self._open, self._children, self.asked = {}, set(), {}
                if event["status"] in ("paused", "failed"):
                    yield self.aside(f"{event['status'].capitalize()}: {event['reason']}")
            case "answer" if (id := f"approval-{event['id']}") in self._children:
                self._children.remove(id)
                yield schema.ToolCallProgress(tool_call_id=id, status="completed" if event["approved"] else "failed")
            case "answer" | "reconnect" | "resumed":
                pass  # the call shows its answer, and a reply goes on unbroken after a crash
            case "retry" if said := remark(event):
                yield _thought(f"\n\n{said[0]}\n\n")
            case _ if said := remark(event):
                yield self.aside(said[0])

    def introduce(self, approval: Approval) -> Iterator[schema.ToolCallStart]:
        """A request for permission names a call, and the editor has not seen those of sub-agents."""
        if approval["id"] not in self.asked:
            self._children.add(id := self.asked.setdefault(approval["id"], f"approval-{approval['id']}"))
            fields = calls.describe({"name": approval["tool"], "arguments": approval["arguments"]}, self.folder)
            yield schema.ToolCallStart(tool_call_id=id, status="pending", **fields)

    def aside(self, text: str) -> schema.AgentMessageChunk:
        """Return a paragraph from deep-worker itself."""
        self._gap = ""
        return _message(f"\n\n{text}\n\n")

    def _id(self, index: int) -> str:
        return f"call-{self._step}-{index}"

    def _input(self, event: InputEvent) -> Iterator[Any]:
        if event["source"] == "system":
            return
        self._gap = ""
        if event["id"] not in self.own_inputs:
            author = event["by"] if event["source"] == "user" else event["source"]
            sender = f"From {author}: " * bool(author)
            attached = f"\n\nAttached: {', '.join(event['attachments'])}" * bool(event["attachments"])
            text = plain(sender + event["text"] + attached)
            yield schema.UserMessageChunk(content=schema.TextContentBlock(text=text), message_id=event["id"])

    def _child(self, event: ChildEvent) -> schema.ToolCallStart | schema.ToolCallProgress:
        id, working = f"agent-{event['thread_id']}", event["status"] in ("running", "waiting")
        lines = [f"{event['status']}, {counted(event['steps'], 'step')}", *map(describe_call, event["calls"])]
        fields: dict[str, Any] = {"tool_call_id": id, "content": [calls.verbatim("\n".join(lines))]}
        fields["status"] = "in_progress" if working else "completed" if event["status"] == "completed" else "failed"
        known = id in self._children
        (self._children.add if working else self._children.discard)(id)
        if known:
            return schema.ToolCallProgress(**fields)
        return schema.ToolCallStart(title=f"Sub-agent: {one_line(event['title'])}", kind="other", **fields)


def command_list(commands: list[Command]) -> schema.AvailableCommandsUpdate:
    offered = [schema.AvailableCommand(name=c["name"], description=one_line(c["description"], 200)) for c in commands]
    for each, command in zip(offered, commands, strict=True):
        each.input = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=one_line(command["hint"])))
    return schema.AvailableCommandsUpdate(available_commands=offered)


def _message(text: str) -> schema.AgentMessageChunk:
    return schema.AgentMessageChunk(content=schema.TextContentBlock(text=plain(text)))


def _thought(text: str) -> schema.AgentThoughtChunk:
    return schema.AgentThoughtChunk(content=schema.TextContentBlock(text=plain(text)))


def _plan(todos: list[dict[str, Any]]) -> schema.AgentPlanUpdate:
    entries = [schema.PlanEntry(content=plain(t["content"]), status=t["status"], priority="medium") for t in todos]
    return schema.AgentPlanUpdate(entries=entries)
