"""These queries read and write a thread's log, its row of running totals, and its queue of input."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from sqlite3 import Connection
from typing import Any, cast

from deep_worker.config.settings import Flags
from deep_worker.log.entries import Entry, Input, Reply, parse_entry
from deep_worker.log.events import Receipt
from deep_worker.log.parts import Usage, as_dict
from deep_worker.log.state import Step, ThreadRow, Turn
from deep_worker.store.packs import Unpacker
from deep_worker.store.seals import FAULTS, Damaged, naming, seal, unseal
from deep_worker.store.statements import Statement, execute

_COLUMNS = ThreadRow.__slots__
_ADD_ENTRY = "INSERT INTO entries (thread_id, kind, seq, time, data) VALUES (?, ?, ?, ?, ?)"
_SAVE_ROW = f"INSERT OR REPLACE INTO threads ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"

dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@dataclass(slots=True)
class Queued:
    input: Input
    steer: bool  # if true, the input enters the log before the next step rather than after the turn


@dataclass(slots=True)
class ThreadSettings:
    flags: Flags = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    ancestors: list[str] = field(default_factory=list)  # for a sub-agent, the thread ids from the root to its parent
    kinds: list[str] = field(default_factory=list)  # the sub-agent kind at each level below the root, or "" for none


@dataclass(slots=True)
class Loaded:
    """This is all that is needed to run a thread. It holds the entries in the model's context, not the whole log."""

    row: ThreadRow
    entries: list[Entry]
    inbox: list[Queued]
    settings: ThreadSettings


def load(db: Connection, thread_id: str) -> Loaded:
    row = read_row(db, thread_id) or ThreadRow(thread_id)
    with naming(thread_id, "its log"):
        latest = db.execute(
            "SELECT id, max(seq) FROM entries INDEXED BY setup_by_thread"
            " WHERE thread_id = ? AND kind IN ('prompt', 'toolset', 'model') AND seq < ? GROUP BY kind ORDER BY 2",
            (thread_id, row.context_start),
        ).fetchall()
        setup = [found for id, _ in latest for found in stored(db, "id = ?", id)]
        recent = list(read_entries(db, thread_id, after=row.context_start - 1))
        if len(recent) != row.last_seq - row.context_start + 1:  # a missing `started` would let its call run again
            raise Damaged(thread_id, "a part of its log")
    entries = [*map(to_entry, setup), *recent]
    return Loaded(row, entries, read_inbox(db, thread_id), read_settings(db, thread_id))


def append(db: Connection, row: ThreadRow, entries: Sequence[Entry]) -> None:
    """Add entries that are already numbered, and save `row`, which must already count them."""
    execute(db, appending(row, entries))


def appending(row: ThreadRow, entries: Sequence[Entry]) -> Iterator[Statement]:
    for entry in entries:
        place = row.id, entry.kind, entry.seq, entry.time
        yield _ADD_ENTRY, (*place, seal(dumps(entry.data()), *place))
    values = as_dict(row)
    turn = as_dict(values.pop("turn")) | {"usage": as_dict(row.turn.usage)}
    values["turn"] = seal(dumps(turn), *values.values())
    yield _SAVE_ROW, [values[name] for name in _COLUMNS]


def read_row(db: Connection, thread_id: str) -> ThreadRow | None:
    with naming(thread_id, "its record"):
        found = db.execute(f"SELECT {', '.join(_COLUMNS)} FROM threads WHERE id = ?", (thread_id,)).fetchone()
        if not found:
            return None
        values = dict(zip(_COLUMNS, found, strict=True))
        turn: Any = unseal(values.pop("turn"), *values.values())
        return ThreadRow(**values, turn=Turn(**turn | {"usage": Usage(**turn["usage"])}))


def stored(db: Connection, where: str, *parameters: object) -> Iterator[tuple[Any, ...]]:
    """Yield the thread, kind, seq, time and JSON text of the entries that fit `where`, for `to_entry` to check."""
    unpacker = Unpacker(db)
    query = f"SELECT id, thread_id, kind, seq, time, data FROM entries WHERE {where}"
    for id, *columns, data in db.execute(query, parameters):
        yield *columns, unpacker.text(id, data)


def read_entries(db: Connection, thread_id: str, after: int = 0, limit: int = -1) -> Iterator[Entry]:
    with naming(thread_id, "its log"):
        found = stored(db, "thread_id = ? AND seq > ? ORDER BY seq LIMIT ?", thread_id, after, limit)
        yield from map(to_entry, found)


def latest_prompt(db: Connection, thread_id: str) -> Input | None:
    """Return the input that began the latest turn."""
    with naming(thread_id, "its log"):
        found = stored(db, "thread_id = ? AND kind = 'input' ORDER BY seq DESC", thread_id)
        return next((input for input in map(to_entry, found) if isinstance(input, Input) and input.starts_turn), None)


def reply_before(db: Connection, thread_id: str, seq: int) -> Reply | None:
    """Return the latest reply at or before `seq`."""
    found = stored(db, "thread_id = ? AND seq <= ? AND kind = 'reply' ORDER BY seq DESC LIMIT 1", thread_id, seq)
    return next((entry for entry in map(to_entry, found) if isinstance(entry, Reply)), None)


def latest_step(db: Connection, row: ThreadRow) -> Step | None:
    """Return the last step of the latest turn."""
    reply = reply_before(db, row.id, row.turn.reply_seq)
    return last_step(read_entries(db, row.id, after=reply.seq - 1)) if reply else None


def last_step(entries: Iterable[Entry]) -> Step | None:
    step = None
    for entry in entries:
        if isinstance(entry, Reply):
            step = Step(entry)
        elif step:
            step.add(entry)
    return step


def enqueue(db: Connection, thread_id: str, queued: Queued) -> None:
    data = seal(dumps(queued.input.data() | {"time": queued.input.time}), thread_id, queued.steer)
    db.execute("INSERT INTO inbox (thread_id, steer, data) VALUES (?, ?, ?)", (thread_id, queued.steer, data))


def dequeue(db: Connection, thread_id: str, input_id: str) -> None:
    db.execute("DELETE FROM inbox WHERE thread_id = ? AND json_extract(data, '$.id') = ?", (thread_id, input_id))


def read_inbox(db: Connection, thread_id: str) -> list[Queued]:
    with naming(thread_id, "its queue"):
        rows = db.execute("SELECT steer, data FROM inbox WHERE thread_id = ? ORDER BY id", (thread_id,))
        return [to_queued(thread_id, steer, data) for steer, data in rows]


def to_queued(thread_id: str, steer: int, data: str) -> Queued:
    return Queued(Input.parse(unseal(data, thread_id, steer)), bool(steer))


def read_settings(db: Connection, thread_id: str) -> ThreadSettings:
    query = "SELECT flags, environment, ancestors, kinds FROM thread_settings WHERE thread_id = ?"
    with naming(thread_id, "its settings"):
        if not (found := db.execute(query, (thread_id,)).fetchone()):
            return ThreadSettings()
        flags, *others = found
        return ThreadSettings(unseal(flags, thread_id, *others), *map(json.loads, others))


def save_settings(db: Connection, thread_id: str, settings: ThreadSettings) -> None:
    # `json.dumps` escapes to ASCII, which is needed because a path may hold bytes that are not valid UTF-8.
    flags, *others = map(json.dumps, as_dict(settings).values())
    db.execute(
        "INSERT OR REPLACE INTO thread_settings VALUES (?, ?, ?, ?, ?)",
        (thread_id, seal(flags, thread_id, *others), *others),
    )


def read_receipt(db: Connection, key: str) -> Receipt | None:
    if not (found := db.execute("SELECT thread_id, answer FROM receipts WHERE key = ?", (key,)).fetchone()):
        return None
    with naming(found[0], "the receipt of a message"):
        return cast(Receipt, unseal(found[1]))


def save_receipt(db: Connection, key: str, answer: dict[str, Any]) -> None:
    db.execute("INSERT INTO receipts VALUES (?, ?, ?)", (key, answer["thread_id"], seal(dumps(answer))))


def main_thread(db: Connection, folder: str, fresh_id: str) -> str:
    """Return the id of the folder's main thread. If there is none yet, reserve `fresh_id` for it."""
    db.execute("INSERT OR IGNORE INTO mains VALUES (?, ?)", (json.dumps(folder), fresh_id))
    return find_main(db, folder) or fresh_id


def set_main(db: Connection, folder: str, thread_id: str) -> None:
    db.execute("INSERT OR REPLACE INTO mains VALUES (?, ?)", (json.dumps(folder), thread_id))


def find_main(db: Connection, folder: str) -> str | None:
    found = db.execute("SELECT thread_id FROM mains WHERE folder = ?", (json.dumps(folder),)).fetchone()
    return str(found[0]) if found else None


def latest_thread(db: Connection, folder: str = "") -> str | None:
    """Return the top-level thread that was active last, among those of `folder` if one is given."""
    rows = db.execute(
        "SELECT id, flags FROM threads LEFT JOIN thread_settings ON thread_id = id"
        " WHERE parent_id IS NULL ORDER BY updated DESC"
    )
    return next((id for id, flags in rows if not folder or folder_in(flags) == folder), None)


def folder_in(flags: object) -> str | None:
    """Return the folder that a thread's stored flags name, even if the rest of them is damaged."""
    with suppress(*FAULTS):
        return str(json.JSONDecoder().raw_decode(str(flags).partition('"dir": ')[2])[0])
    return None


def is_readable(db: Connection, thread_id: str) -> bool:
    """Tell whether a thread's record, settings, queue and latest step can be read, as a view of many threads needs."""
    try:
        if row := read_row(db, thread_id):
            latest_step(db, row)
        read_settings(db, thread_id), read_inbox(db, thread_id)
    except Damaged:
        return False
    return True


def threads_with_work(db: Connection) -> list[str]:
    query = "SELECT id FROM threads WHERE status IN ('running', 'waiting') UNION SELECT thread_id FROM inbox"
    return [id for (id,) in db.execute(query)]


def unfinished_children(db: Connection, parent_id: str) -> list[str]:
    query = "SELECT id FROM threads WHERE parent_id = ? AND status IN ('running', 'waiting') ORDER BY created, id"
    return [id for (id,) in db.execute(query, (parent_id,)).fetchall() if is_readable(db, id)]


def threads_left_waiting(db: Connection) -> set[str]:
    """Return the threads that only wait for the user. Stopping the agent does not interrupt them."""
    rows = db.execute("SELECT parent_id, id, status FROM threads WHERE status IN ('running', 'waiting')")
    return {id for id in only_waiting(rows) if is_readable(db, id)}


def only_waiting(threads: Iterable[tuple[str | None, str, str]]) -> set[str]:
    """Given (parent, id, status) of each unfinished thread, return the ids in the trees where nothing is working."""

    def waiting(thread_id: str, status: str) -> set[str]:
        if status == "waiting":
            return {thread_id}
        families = [waiting(*child) for child in unfinished.get(thread_id, [])]
        return {thread_id}.union(*families) if families and all(families) else set()

    unfinished: dict[str | None, list[tuple[str, str]]] = {}
    for parent, id, status in threads:
        unfinished.setdefault(parent, []).append((id, status))
    return {id for root in unfinished.get(None, []) for id in waiting(*root)}


def threads_paused_for(db: Connection, code: str) -> list[str]:
    query = "SELECT id FROM threads WHERE status = 'paused' AND code = ? AND parent_id IS NULL"
    return [id for (id,) in db.execute(query, (code,)).fetchall() if is_readable(db, id)]


def to_entry(found: Sequence[Any]) -> Entry:
    thread_id, kind, seq, time, data = found
    try:
        return parse_entry(kind, seq, time, unseal(data, thread_id, kind, seq, time))
    except FAULTS as error:
        raise Damaged(thread_id, f"entry {seq!a}") from error


def turn_starts(db: Connection, thread_id: str) -> list[int]:
    """Return, for each turn, how many steps came before it."""
    with naming(thread_id, "its log"):
        inputs = map(to_entry, stored(db, "thread_id = ? AND kind = 'input' ORDER BY seq", thread_id))
        starts = [input.seq for input in inputs if isinstance(input, Input) and input.starts_turn]
        return [reply.step if (reply := reply_before(db, thread_id, seq)) else 0 for seq in starts]
