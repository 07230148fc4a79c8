"""Turning log entries into the events and states that clients see."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import cast

from deep_worker.config.paths import iso
from deep_worker.config.services import shown
from deep_worker.log.entries import Answer, Ask, Entry, Input, Parked, Reply, Result, TurnEnd
from deep_worker.log.events import Approval, ChildEvent, Event, Intent, Json, ThreadState
from deep_worker.log.parts import Call
from deep_worker.log.state import Step, ThreadRow, Turn


def to_event(entry: Entry, reply: Reply | None, agent: str, thread_id: str) -> Event:
    """Return the event of a stored entry. `reply` is the latest one up to it, which asks and turn ends refer to."""
    data = {name: value for name, value in entry.data().items() if name not in entry.not_shown}
    data.pop("audit", None)
    match entry:
        case Input():
            data["attachments"] = entry.attached
        case Reply():
            calls = [{"id": call.id, **_intent(call)} for call in entry.calls]
            data |= {"text": entry.text, "thinking": entry.thinking, "calls": calls}
        case Result():
            data["images"] = [image.source for image in entry.images]
        case Ask() if reply:
            data |= _approval(entry, reply.calls[entry.index], agent, thread_id)
        case TurnEnd():
            data |= {"text": reply.text if reply and entry.totals.get("steps") else "", "tool_result": None}
            data |= {"memory_diff": ""} | Turn().totals() | entry.totals  # an imported turn has none
            data |= _output(entry.output)
    return cast(Event, {"type": entry.kind, "seq": entry.seq, "time": iso(entry.time), **data})


def without(event: Event, *names: str) -> Event:
    """Return the event without the fields that would place it in the follower's own log."""
    return cast(Event, {name: value for name, value in event.items() if name not in names})


def for_ancestors(entry: Entry, reply: Reply | None, agent: str, row: ThreadRow) -> Event | None:
    """Return what the followers of a parent thread are told about an entry of its sub-agent."""
    if isinstance(entry, Ask | Answer | Parked):
        return without(to_event(entry, reply, agent, row.id), "seq")
    if not isinstance(entry, Input | Reply | TurnEnd):
        return None
    return ChildEvent(
        type="child",
        thread_id=row.id,
        parent_id=row.parent_id or "",
        title=row.title,
        status=row.status,
        steps=row.turn.steps,
        calls=[_intent(call) for call in entry.calls] if isinstance(entry, Reply) else [],
    )


def approvals(agent: str, thread_id: str, step: Step | None) -> list[Approval]:
    """Return the approvals and questions that the step waits for."""
    return [_approval(ask, step.calls[ask.index], agent, thread_id) for ask in step.open_asks()] if step else []


def thread_state(
    agent: str, row: ThreadRow, step: Step | None, below: Sequence[Approval] = (), queued: int = 0
) -> ThreadState:
    """Return how the thread's latest turn stands. `below` is what its sub-agents wait for."""
    pending = [*approvals(agent, row.id, step), *below]
    state: Json = {name: getattr(row, name) for name in ("parent_id", "title", "reason", "code")}
    state |= {"status": "waiting" if below else row.status, "text": step.reply.text if step else ""}
    state |= {
        "tool_result": None,
        "verification": None,
        "memory_diff": "",
        **row.turn.totals(),
        "changes": row.turn.changes,
        "files_changed": row.turn.files_changed,
        "cursor": row.last_seq,
        "queued": queued,
    }
    state |= {"approval": next(iter(pending), None), "approvals": pending}
    state |= _output(row.turn.output)
    return cast(ThreadState, {"thread_id": row.id, "agent": agent, **state})


def _output(output: str) -> Json:
    """A validated answer is also the turn's text, so that no client meets the code fence that it came in."""
    return {"output": json.loads(output), "text": output} if output else {"output": None}


def _intent(call: Call) -> Intent:
    return Intent(name=shown(call.name), arguments=call.arguments)


def _approval(ask: Ask, call: Call, agent: str, thread_id: str) -> Approval:
    arguments = call.arguments if ask.arguments is None else ask.arguments
    return Approval(
        id=ask.id,
        agent=agent,
        thread_id=thread_id,
        tool=shown(call.name),
        arguments={"question": ask.asked, "options": ask.options} if ask.asked else arguments,
        reason=ask.reason,
        preview=ask.preview,
        question=ask.question,
        always=ask.always,
        similar=ask.similar,
    )
