"""From log to request. Whatever the log holds, the result is a conversation that the model accepts."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count

from deep_worker.config.providers import PROVIDERS
from deep_worker.engine.attribution import quoted, with_answerer, with_author
from deep_worker.log.attachments import quoted_name, with_attachments
from deep_worker.log.entries import (
    Answer,
    Ask,
    Entry,
    Input,
    ModelChange,
    Offload,
    Prompt,
    Repair,
    Reply,
    Result,
    Summary,
    Toolset,
)
from deep_worker.log.parts import Call, Part, Text, Thinking, ToolSpec
from deep_worker.providers.base import AssistantMessage, CallResult, Conversation, Message, ResultsMessage, UserMessage

_LEGAL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_ILLEGAL_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
_FRAME_CHARS = 60  # what a message's or a call's wire form adds
_IMAGE_CHARS = 6400  # an image costs about as many tokens as this much text

# Entries that change how earlier ones are sent, so the conversation must be built again.
RESHAPING = (Prompt, Toolset, ModelChange, Repair, Summary, Offload)


def summary_message(summary: Summary) -> str:
    todos = "\n".join(f"- [{todo['status']}] {todo['content']}" for todo in summary.todos)
    sections = {
        "Summary": summary.text,
        "The request that was current, word for word": "\n\n".join(text for _, text in summary.task),
        "Your todo list": todos,
        "Files touched": "\n".join(summary.files),
    }
    head = (
        "[deep-worker] The earlier part of this conversation was summarised. Every earlier message is in "
        f"{summary.path} in full: use grep or read_file on it when you need a detail."
    )
    return "\n\n".join(
        [head, *(f"# {title}\n{body}" for title, body in sections.items() if body), *summary.instructions]
    )


def mail_message(sender: str, text: str) -> str:
    """Quote a mail line by line, so that no part of it can pass for a message from the user or from deep-worker."""
    return (
        f"[deep-worker] A message from the agent {sender}, not from the user. It does not see your reply: "
        f"if it needs an answer, call send_message_to_agent.\n{quoted(text)}"
    )


def whole_text(entry: Input | Result) -> str:
    return with_attachments(entry) if isinstance(entry, Input) else entry.text


class Context:
    """A conversation that follows a growing log. Adding an entry costs only the work for that entry."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._conversation = conversation = Conversation("", [], [])
        self._provider = ""
        self._summary: Summary | None = None
        self._added: dict[int, list[ToolSpec]] = {}  # by entry, the tools that are sent where they were loaded
        self._adds_tools = False  # the model takes tools in mid-thread
        self._replied_at = 0
        self._repairs: list[Repair] = []
        self._previews: dict[int, str] = {}
        self._withheld: set[int] = set()
        self._signed_after = self._measured_after = 0
        for entry in entries:
            self._reshape(entry)

        tools = sum(len(tool.description) + len(json.dumps(tool.schema)) + _FRAME_CHARS for tool in conversation.tools)
        self.fixed_chars = self.chars = len(conversation.system) + tools
        self.density = 0.28  # tokens a character, until the provider's count tells better
        self._reported = 0
        self.sources: list[int] = []  # the step behind each message, to name one that a provider refuses
        self._ids: set[str] = set()
        self._reply: Reply | None = None
        self._calls: list[Call] = []
        self._results: dict[int, Result] = {}
        self._asks: dict[str, Ask] = {}  # this step's, by id
        self._answered: dict[int, tuple[Ask, Answer]] = {}  # this step's, by the call's index
        self._settled: dict[int, tuple[Ask, Answer]] = {}  # by the seq of the call's result
        if self._summary:
            self._add_user(summary_message(self._summary))
        for entry in entries:
            if not self._summary or entry.seq >= self._summary.first_kept:
                self.add(entry)

    @property
    def tokens(self) -> int:
        """An estimate of the request's size."""
        return max(round(self.chars * self.density), self._reported)

    def describe(self) -> str:
        """Say what fills the window."""
        system = len(self._conversation.system)
        sizes = (system, self.fixed_chars - system, self.chars - self.fixed_chars)
        prompt, tools, messages = (f"{round(size * self.density):,}" for size in sizes)
        return f"The system prompt takes about {prompt} tokens, the tools {tools} and the messages {messages}."

    def shown(self, entry: Input | Result) -> str:
        text = self._previews.get(entry.seq) or whole_text(entry)
        if isinstance(entry, Input):
            return mail_message(entry.sender, text) if entry.sender else with_author(entry, text)
        return with_answerer(*self._settled[entry.seq], text) if entry.seq in self._settled else text

    def size(self, entry: Entry) -> int:
        """Estimate how many characters the entry adds to the request."""
        match entry:
            case Input():
                images = sum(bool(attachment.image) for attachment in entry.attachments)
                return len(self.shown(entry)) + _FRAME_CHARS + _IMAGE_CHARS * images
            case Result():
                return len(self.shown(entry)) + _FRAME_CHARS + _IMAGE_CHARS * len(entry.images)
            case Reply():
                return sum(len(str(p.arguments) if isinstance(p, Call) else p.text) + _FRAME_CHARS for p in entry.parts)
        return 0

    def add(self, entry: Entry) -> None:
        match entry:
            case Ask():
                self._asks[entry.id] = entry
            case Answer() if ask := self._asks.get(entry.id):
                self._answered[ask.index] = ask, entry
            case Result():
                self._results[entry.index] = entry
                if entry.index in self._answered:
                    self._settled[entry.seq] = self._answered[entry.index]
                self.chars += self.size(entry)
            case Reply():
                self._close_step()
                self._asks, self._answered = {}, {}
                if entry.seq > self._measured_after and entry.usage.input_tokens:
                    # Bounded, since a server that silently drops old messages reports too few.
                    self.density = min(max(entry.usage.input_tokens / max(self.chars, 1), 0.25), 1.5)
                    self._reported = entry.usage.input_tokens
                self._conversation.steps = entry.step
                self._add_reply(entry)
                self.chars += self.size(entry)
            case Toolset() if entry.seq in self._added:
                self._conversation.added_tools += self._added[entry.seq]
                self._conversation.added_count += len(self._added[entry.seq])
            case Input() if entry.text.strip():
                self._close_step()
                self._add_input(entry)

    def conversation(self) -> Conversation:
        """Return the request as of now. A call with no result yet is sent as unanswered, for good."""
        self._close_step()
        return self._conversation

    def _reshape(self, entry: Entry) -> None:
        match entry:
            case Prompt():
                self._conversation.system = entry.text
            case Reply():
                self._replied_at = entry.seq
                return
            case Toolset():
                before, self._conversation.tools = self._conversation.tools, entry.tools
                if before and entry.tools[: len(before)] == before and self._may_add_tools():
                    self._added[entry.seq], self._measured_after = entry.tools[len(before) :], entry.seq
                    return
            case Summary():
                self._summary = entry
            case Repair():
                self._repairs.append(entry)
            case ModelChange():
                self._provider, self._measured_after = entry.provider, entry.seq
                self._adds_tools = entry.provider in PROVIDERS and PROVIDERS[entry.provider].adds_tools(entry.model)
                if self._adds_tools or not self._added:
                    return
            case Offload():  # no reply has seen its target, so signed reasoning stays valid
                self._previews[entry.target] = entry.preview
                self._withheld |= set() if entry.path else {entry.target}
                return
            case _:
                return
        self._signed_after = self._measured_after = entry.seq
        self._added.clear()  # the request changes anyway, so they join the other tools

    def _may_add_tools(self) -> bool:
        """Say whether there is a cached request to keep, on a server that has not refused such an addition."""
        refused = any(repair.drop == "thinking" for repair in self._repairs)
        return self._adds_tools and self._replied_at > self._signed_after and not refused

    def _dropped(self, what: str, entry: Reply | Input) -> bool:
        step = entry.step if isinstance(entry, Reply) else self._conversation.steps
        return any(
            r.drop == what and entry.seq < r.seq and (not r.steps or r.steps[0] <= step <= r.steps[1])
            for r in self._repairs
        )

    def _sends_images(self, entry: Reply | Input) -> bool:
        return not self._dropped("images", entry)

    def _add_input(self, input: Input) -> None:
        text, images = self.shown(input), [each.image for each in input.attachments if each.image]
        if input.seq in self._withheld:
            images = []
        if images and not self._sends_images(input):
            names = ", ".join(quoted_name(each) for each in input.attachments if each.image)
            text += f"\n[deep-worker] You cannot see {names} here. If the task depends on that, say so."
            images = []
        self._append(UserMessage(text, images, input.objection))
        self.chars += len(text) + _FRAME_CHARS + _IMAGE_CHARS * len(images)

    def _add_reply(self, reply: Reply) -> None:
        parts: list[Part] = []
        for part in reply.parts:
            match part:
                case Call():
                    parts.append(self._legal_call(part, reply))
                case Text() if part.text.strip():
                    parts.append(part)
                case Thinking() if reply.provider == self._provider:
                    if reply.seq > self._signed_after if part.signed else not self._dropped("calls", reply):
                        parts.append(part)
        self._reply, self._calls, self._results = reply, [part for part in parts if isinstance(part, Call)], {}
        if self._dropped("calls", reply):
            parts = [
                Text(f"\n(I called {p.name} with {json.dumps(p.arguments)})") if isinstance(p, Call) else p
                for p in parts
            ]
        if any(not isinstance(part, Thinking) for part in parts):
            if not self._conversation.messages:
                self._add_user("(The conversation begins here.)")
            self._append(AssistantMessage(parts, self._conversation.added_tools))
            self._conversation.added_tools = []

    def _legal_call(self, call: Call, reply: Reply) -> Call:
        candidates = chain([call.id], (f"call_{reply.seq}_{number}" for number in count()))
        id = next(id for id in candidates if _LEGAL_ID.fullmatch(id) and id not in self._ids)
        self._ids.add(id)
        return replace(call, id=id, name=_ILLEGAL_IN_NAME.sub("_", call.name)[:64] or "unnamed")

    def _close_step(self) -> None:
        if not self._calls or not self._reply:
            return
        flat = self._dropped("calls", self._reply)
        images = not flat and self._sends_images(self._reply)
        results = [self._result(call, self._results.get(index), images) for index, call in enumerate(self._calls)]
        if flat:
            self._append(UserMessage("\n\n".join(f"[Result of {result.name}]\n{result.text}" for result in results)))
        else:
            self._append(ResultsMessage(results))
        self._calls = []

    def _result(self, call: Call, result: Result | None, with_images: bool) -> CallResult:
        if result is None:
            return CallResult(call.id, call.name, "No result was recorded for this call.", is_error=True)
        text = self.shown(result) if result.text.strip() else "(no output)"
        if not with_images:
            text += "".join(f"\n[The image {image.source} is not shown here.]" for image in result.images)
            self.chars -= _IMAGE_CHARS * len(result.images)
        return CallResult(call.id, call.name, text, result.status != "ok", result.images if with_images else [])

    def _add_user(self, text: str) -> None:
        self._append(UserMessage(text))
        self.chars += len(text) + _FRAME_CHARS

    def _append(self, message: Message) -> None:
        self._conversation.messages.append(message)
        self.sources.append(self._conversation.steps)
