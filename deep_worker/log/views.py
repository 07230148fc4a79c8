"""Log entries as clients see them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from deep_worker.config.paths import iso
from deep_worker.config.services import shown
from deep_worker.log.entries import (
    Answer,
    Ask,
    Entry,
    Input,
    Offload,
    Prompt,
    Reply,
    Summary,
    Toolset,
    TurnEnd,
    as_dict,
)
from deep_worker.log.state import Step, ThreadRow

Event = dict[str, Any]


def to_event(entry: Entry, reply: Reply | None, thread_id: str) -> Event:
    """`reply` is the latest one at or before the entry, which asks and turn ends refer to."""
    data: Event
    match entry:
        case Reply():
            data = {
                "step": entry.step,
                "text": entry.text,
                "thinking": entry.thinking,
                "calls": [
                    {"id": call.id, "name": shown(call.name), "arguments": call.arguments} for call in entry.calls
                ],
                "provider": entry.provider,
                "model": entry.model,
                "stop": entry.stop,
                "usage": as_dict(entry.usage),
                "cost_usd": entry.cost_usd,
                "duration_ms": entry.duration_ms,
            }
        case Ask() if reply:
            call = reply.calls[entry.index]
            data = entry.data() | {"tool": shown(call.name), "arguments": call.arguments, "thread_id": thread_id}
        case TurnEnd():
            text = reply.text if reply and entry.totals.get("steps") else ""
            data = {
                "status": entry.status,
                "reason": entry.reason,
                "code": entry.code,
                "text": text,
                "tool_result": None,
                **entry.totals,
            }
        case Summary():
            data = {"text": entry.text, "messages": entry.messages, "path": entry.path, "todos": entry.todos}
        case Offload():
            data = {"target": entry.target, "path": entry.path}
        case Prompt() | Toolset():
            data = {}
        case _:
            data = entry.data()
            if "images" in data:
                data["images"] = [image["source"] for image in data["images"]]
    return {"type": entry.kind, "seq": entry.seq, "time": iso(entry.time), **data}


def for_ancestors(entry: Entry, reply: Reply | None, row: ThreadRow) -> Event | None:
    """What those who follow a parent are told of its sub-agent's entry. It is in no log of theirs, so has no seq."""
    if isinstance(entry, Ask | Answer):
        return {name: value for name, value in to_event(entry, reply, row.id).items() if name != "seq"}
    if not isinstance(entry, Input | Reply | TurnEnd):
        return None
    calls = entry.calls if isinstance(entry, Reply) else []
    return {
        "type": "child",
        "thread_id": row.id,
        "parent_id": row.parent_id,
        "title": row.title,
        "status": row.status,
        "steps": row.turn.steps,
        "calls": [{"name": shown(call.name), "arguments": call.arguments} for call in calls],
    }


def approvals(agent: str, thread_id: str, step: Step | None) -> list[Event]:
    """What the step waits for."""
    return (
        [
            {
                "id": ask.id,
                "agent": agent,
                "thread_id": thread_id,
                "tool": shown(step.calls[ask.index].name),
                "arguments": step.calls[ask.index].arguments,
                "reason": ask.reason,
                "preview": ask.preview,
                "question": ask.question,
                "always": ask.always,
            }
            for ask in step.open_asks()
        ]
        if step
        else []
    )


def outcome(agent: str, row: ThreadRow, step: Step | None, below: Sequence[Event] = ()) -> Event:
    """How the thread's latest turn stands. `below` is what its sub-agents wait for."""
    pending = [*approvals(agent, row.id, step), *below]
    return {
        "thread_id": row.id,
        "agent": agent,
        "parent_id": row.parent_id,
        "title": row.title,
        "status": "waiting" if below else row.status,
        "reason": row.reason,
        "code": row.code,
        "text": step.reply.text if step else "",
        "tool_result": None,
        **row.turn.totals(),
        "cursor": row.last_seq,
        "approval": next(iter(pending), None),
        "approvals": pending,
    }
