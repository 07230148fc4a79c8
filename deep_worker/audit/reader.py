"""Reading the audit from the agents' databases, one entry at a time and with no daemon."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from sqlite3 import Connection
from typing import Any

from deep_worker.audit.rows import Row
from deep_worker.audit.trail import Trail
from deep_worker.config.paths import AgentDir, iso
from deep_worker.errors import DeepWorkerError
from deep_worker.log.entries import Answer, Entry, Input
from deep_worker.log.parts import as_dict
from deep_worker.log.state import ThreadRow
from deep_worker.safety.secrets import mask_value
from deep_worker.store import log as sql
from deep_worker.store.schema import reading
from deep_worker.store.seals import Damaged, naming

Complain = Callable[[str], None]


def read_audit(agents: Iterable[AgentDir], since: float, is_live: bool, complain: Complain) -> Iterator[dict[str, Any]]:
    """Yield the rows with their keys masked, thread by thread. `complain` hears of all that cannot be read."""
    for agent in agents:
        try:
            with reading(agent) as db:
                for (id,) in db.execute("SELECT id FROM threads ORDER BY created, id").fetchall():
                    for row in _thread(db, agent.name, id, since, is_live, complain):
                        if row.time >= since:
                            cost = row.cost_usd and round(row.cost_usd, 10)
                            yield mask_value(as_dict(row)) | {"time": iso(row.time), "cost_usd": cost}
        except DeepWorkerError as error:
            complain(str(error))


def _thread(db: Connection, agent: str, id: str, since: float, is_live: bool, complain: Complain) -> Iterator[Row]:
    trail = None
    try:
        with naming(id, "its log"):
            if not (thread := sql.read_row(db, id)):
                raise Damaged(id, "its record")
            if thread.updated >= since:
                trail = Trail(agent, thread, since, is_live)
                yield from _rows(db, trail)
    except Damaged as error:
        complain(str(error))
    yield from trail.finish() if trail else ()


def _rows(db: Connection, trail: Trail) -> Iterator[Row]:
    """Go on past an entry that is damaged or missing, and then raise Damaged."""
    thread, last, is_whole, is_copy = trail.thread, 0, True, None
    for stored in sql.stored(db, "thread_id = ? ORDER BY seq", thread.id):
        try:
            entry = sql.to_entry(stored)
        except Damaged:
            continue
        if entry.seq != last + 1:  # what is lost may have begun another step or turn
            yield from trail.forget_step()
            trail.askers, is_whole = [], False
        last = entry.seq
        # A fork's copies keep their times, so they are older than the fork. Any other thread begins with its first.
        is_copy = entry.time < thread.created if is_copy is None else is_copy and entry.time <= thread.created
        if not is_copy:
            yield from trail.add(entry, _who(db, thread, entry, stored[-1]))
    if not is_whole or last != thread.last_seq:
        raise Damaged(thread.id, "a part of its log")


def _who(db: Connection, thread: ThreadRow, entry: Entry, stored: str) -> str | None:
    if not isinstance(entry, Input | Answer):
        return None
    if isinstance(entry, Input):
        if entry.sender:
            return entry.source
        if entry.source == "parent":
            return _parents_asker(db, thread, entry.time)
        if (receipt := sql.read_receipt(db, f"schedule:{thread.id}")) and receipt.get("input_id") == entry.id:
            return f"schedule:{entry.by}" if entry.by else "schedule"
    return entry.by or ("owner" if "by" in json.loads(stored) else "user")  # format 1 did not record which user


def _parents_asker(db: Connection, child: ThreadRow, time: float) -> str | None:
    """Return who had asked for the parent's turn at that time."""
    try:
        if not (parent := sql.read_row(db, child.parent_id or "")):
            return None
        trail, inputs = Trail("", parent, 0, False), list[tuple[Entry, str]]()
        for stored in sql.stored(
            db, "thread_id = ? AND kind = 'input' AND time <= ? ORDER BY seq DESC", parent.id, time
        ):
            inputs.append((input := sql.to_entry(stored), stored[-1]))
            if isinstance(input, Input) and input.starts_turn:
                break
        for input, text in reversed(inputs):
            list(trail.add(input, _who(db, parent, input, text)))
    except Damaged:  # the parent is named when its own turn comes
        return None
    return ", ".join(trail.askers) or None
