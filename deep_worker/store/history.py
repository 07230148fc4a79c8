"""A thread as a list of messages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from deep_worker.config.paths import AgentDir, iso
from deep_worker.config.services import shown
from deep_worker.log.entries import Entry, Input, Reply, Result
from deep_worker.store.log import read_entries, read_inbox
from deep_worker.store.schema import reading


def history(agent: AgentDir, thread_id: str) -> dict[str, Any]:
    """Every message, then any input that is still queued."""
    with reading(agent) as db:
        messages = [message for entry in _in_call_order(read_entries(db, thread_id)) if (message := _message(entry))]
        messages += [_message(queued.input) | {"queued": True} for queued in read_inbox(db, thread_id)]
    return {"thread_id": thread_id, "agent": agent.name, "messages": messages}


def _in_call_order(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Calls that overlap are stored as they finish."""
    messages = (entry for entry in entries if isinstance(entry, Input | Reply | Result))
    for _, run in groupby(messages, type):
        yield from sorted(run, key=lambda entry: entry.index if isinstance(entry, Result) else 0)


def _message(entry: Entry) -> dict[str, Any]:
    match entry:
        case Input():
            role, extra = "user", dict[str, Any]({"source": entry.source} if entry.source != "user" else {})
        case Reply():
            calls = [{"id": call.id, "name": shown(call.name), "arguments": call.arguments} for call in entry.calls]
            role, extra = "assistant", {"tool_calls": calls} if calls else {}
        case Result():
            role, extra = "tool", {"name": entry.name, "status": entry.status}
        case _:
            return {}
    return {"role": role, "content": entry.text, "timestamp": iso(entry.time), **extra}
