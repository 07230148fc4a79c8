"""This module shows a thread's log as a list of messages, for `--history` and the HTTP API."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from deep_worker.config.paths import AgentDir, iso
from deep_worker.config.services import shown
from deep_worker.log.entries import Answer, Ask, Entry, Input, Reply, Result
from deep_worker.store.log import read_entries, read_inbox
from deep_worker.store.schema import reading

if TYPE_CHECKING:
    from deep_worker.client.answers import History, HistoryMessage


def history(agent: AgentDir, thread_id: str) -> History:
    """Return every message of the thread, followed by any input that is still queued."""
    with reading(agent) as db:
        entries = list(read_entries(db, thread_id))
        answerers = _answerers(entries)
        messages = [_message(entry, answerers.get(entry.seq, "")) for entry in _messages_in_order(entries)]
        messages += [_message(queued.input) | {"queued": True} for queued in read_inbox(db, thread_id)]
    return {"thread_id": thread_id, "agent": agent.name, "messages": messages}


def _messages_in_order(entries: Iterable[Entry]) -> Iterator[Input | Reply | Result]:
    """Yield the messages. Parallel calls are logged as they finish, so their results are sorted into call order."""
    messages = (entry for entry in entries if isinstance(entry, Input | Reply | Result))
    for _, run in groupby(messages, type):
        yield from sorted(run, key=lambda entry: entry.index if isinstance(entry, Result) else 0)


def _answerers(entries: Iterable[Entry]) -> dict[int, str]:
    """Return who settled each call that asked, by the `seq` of its result."""
    indexes: dict[str, int] = {}
    by_index: dict[int, str] = {}
    found = {}
    for entry in entries:
        match entry:
            case Reply():
                by_index = {}
            case Ask():
                indexes[entry.id] = entry.index
            case Answer() if entry.id in indexes:
                by_index[indexes[entry.id]] = entry.by
            case Result() if entry.index in by_index:
                found[entry.seq] = by_index[entry.index]
    return found


def _message(entry: Input | Reply | Result, answerer: str = "") -> HistoryMessage:
    message: HistoryMessage = {"role": "user", "content": entry.text, "timestamp": iso(entry.time)}
    if isinstance(entry, Result):
        message |= {"role": "tool", "name": entry.name, "status": entry.status}
        if answerer:
            message["answered_by"] = answerer
    elif isinstance(entry, Reply):
        message["role"] = "assistant"
        if entry.calls:
            message["tool_calls"] = [{"id": c.id, "name": shown(c.name), "arguments": c.arguments} for c in entry.calls]
    elif entry.source != "user":
        message["source"] = entry.source
    elif entry.attachments:
        message["attachments"] = entry.attached
    if isinstance(entry, Input) and entry.by:
        message["by"] = entry.by
    return message
