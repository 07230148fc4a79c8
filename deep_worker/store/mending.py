"""Rewriting one damaged thread from what can still be read of it.

Every entry keeps its number. A call with no result gets one that says that its outcome is unknown, since the lost
entry may be the one that said that it had started. So no call runs again, and nothing goes on until the user says so.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from sqlite3 import Connection
from typing import TypeVar

from deep_worker.config.paths import new_id
from deep_worker.log.entries import Answer, Ask, Entry, Input, Notice, Repair, Reply, Result, Started, TurnEnd
from deep_worker.log.state import Step, ThreadRow
from deep_worker.store import log as sql
from deep_worker.store.seals import FAULTS, Damaged, is_sealed

T = TypeVar("T")

_UNKNOWN = (
    "The record of this call was damaged, so its outcome is unknown: it may have had all, some or none of its effect. "
    "It was not run again. Check the present state before you repeat it."
)
_LOST = "An entry was lost here, because its stored form was damaged."
_LOST_MESSAGE = f"{_LOST} If it held calls, they may have run. Check the present state before you repeat anything."
_MOST_LOST = 100_000  # entries of one thread
_LOOKAHEAD = 1000  # entries; more than one step has


def mend(db: Connection, thread_id: str, settings_lost: bool = False) -> str:
    """Mend a thread inside the caller's transaction, and say what it lost."""
    old = _or_none(lambda: sql.read_row(db, thread_id))
    stored = _read_log(db, thread_id, old.last_seq if old else 0)
    queue, dropped = _read_queue(db, thread_id)
    settings = _or_none(lambda: sql.read_settings(db, thread_id))
    if settings_lost and settings == sql.ThreadSettings():
        settings = None
    parent_id = old.parent_id if old else next(reversed(settings.ancestors), None) if settings else None
    losses = [f"{lost} of its {len(stored)} entries"] if (lost := stored.count(None)) else []
    losses += [f"{dropped} of its queued messages"] if dropped else []
    losses += [] if settings else ["its own launch flags, such as rules or a budget, which you must give again"]
    report = f"It lost {' and '.join(losses)}." if losses else "It lost no message."

    entries, step = _fill_gaps(stored)
    row = ThreadRow(thread_id, parent_id)
    for entry in entries:
        row.add(entry)
    ending: list[Entry] = [_unknown(step, index) for index in step.open_calls()] if step else []
    if lost:  # signed reasoning is void after any change before it
        ending.append(Repair("thinking", "The thread was repaired."))
    for queued in queue:  # it was written for a history and for settings that may have changed
        queued.input.starts_turn = False
        ending.append(queued.input)
    if queue or (old.unfinished or old.code == "damaged" if old else row.unfinished):
        reason = f"This thread was damaged and has been repaired. {report} Go on with: dwcli resume {thread_id}"
        ending.append(TurnEnd("paused", reason, "repaired", row.turn.totals()))
    else:
        if old and old.status != row.status and old.status != "running" and old.status != "waiting":
            ending.append(TurnEnd(old.status, old.reason, old.code, row.turn.totals()))
        ending.append(Notice(f"This thread was damaged and has been repaired. {report}"))
    for entry in ending:
        entry.seq, entry.time = row.last_seq + 1, time.time()
        row.add(entry)
    if old:
        row.title, row.created, row.steps, row.cost_usd = old.title, old.created, old.steps, old.cost_usd

    sql.save_settings(db, thread_id, settings or _settings_anew(db, thread_id, parent_id))
    for table in ("entries", "inbox", "vectors"):
        db.execute(f"DELETE FROM {table} WHERE thread_id = ?", (thread_id,))
    sql.append(db, row, entries + ending)
    return report


def is_thread(db: Connection, id: object) -> bool:
    """Tell a thread from an id that damage has made up, under which nothing can be read."""
    if not isinstance(id, str) or not id.isascii():
        return False
    return bool(_or_none(lambda: sql.read_row(db, id)) or any(_read_log(db, id, 0)) or _read_queue(db, id)[0])


def return_settings(db: Connection, wrong_id: object) -> None:
    """Give settings that are stored under a damaged id back to the thread that their checksum fits."""
    lacking = db.execute("SELECT id FROM threads EXCEPT SELECT thread_id FROM thread_settings").fetchall()
    for stored_id, flags, *others in db.execute("SELECT * FROM thread_settings").fetchall():
        for (id,) in lacking if stored_id == wrong_id else ():
            with suppress(*FAULTS):
                if is_sealed(flags, id, *others):
                    db.execute("INSERT INTO thread_settings VALUES (?, ?, ?, ?, ?)", (id, flags, *others))


def _or_none(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except Damaged:
        return None


def _read_log(db: Connection, thread_id: str, last_seq: int) -> list[Entry | None]:
    """Return the log, with None for each entry that is damaged or missing."""
    found: dict[int, Entry | None] = {}
    for stored in sql.stored(db, "thread_id = ?", thread_id):
        with suppress(Damaged):
            entry = sql.to_entry(stored)
            found[entry.seq] = entry
    # In format 1 a damaged number has no checksum to give it away.
    last = max(seq for seq in (0, last_seq, *found) if isinstance(seq, int) and seq <= len(found) + _MOST_LOST)
    return [found.get(seq) for seq in range(1, last + 1)]


def _read_queue(db: Connection, thread_id: str) -> tuple[list[sql.Queued], int]:
    rows = db.execute("SELECT steer, data FROM inbox WHERE thread_id = ? ORDER BY id", (thread_id,)).fetchall()
    queue = []
    for steer, data in rows:
        with suppress(*FAULTS):
            queue.append(sql.to_queued(thread_id, steer, data))
    return queue, len(rows) - len(queue)


def _settings_anew(db: Connection, thread_id: str, parent_id: str | None) -> sql.ThreadSettings:
    """A sub-agent takes its parent's settings. Any other thread keeps its folder, if that still names one."""
    if parent_id:
        above = _or_none(lambda: sql.read_settings(db, parent_id)) or sql.ThreadSettings()
        return sql.ThreadSettings(above.flags, above.environment, [*above.ancestors, parent_id], [*above.kinds, ""])
    found = db.execute("SELECT flags FROM thread_settings WHERE thread_id = ?", (thread_id,)).fetchone()
    folder = found and sql.folder_in(found[0])
    return sql.ThreadSettings({"dir": folder} if folder and os.path.isdir(folder) else {})


def _fill_gaps(stored: list[Entry | None]) -> tuple[list[Entry], Step | None]:
    """Return a whole log, and its last step. An entry that belongs to a lost reply becomes a note."""
    entries: list[Entry] = []
    step, at = None, next((entry.time for entry in stored if entry), time.time())
    for seq, found in enumerate(stored, 1):
        if found is None:
            entry = _stand_in(step, stored[seq : seq + _LOOKAHEAD])
        else:
            entry, at = found if _fits(step, found) else _orphan(step, found), found.time
        entry.seq, entry.time = seq, at
        entries.append(entry)
        if isinstance(entry, Reply | Input):
            step = Step(entry) if isinstance(entry, Reply) else None
        elif step:
            step.add(entry)
    return entries, step


def _stand_in(step: Step | None, following: list[Entry | None]) -> Entry:
    if not step or not step.open_calls():
        return _note(_LOST_MESSAGE)
    same_step = takewhile(lambda entry: entry and not isinstance(entry, Reply | Input | TurnEnd), following)
    answered = {entry.index for entry in same_step if isinstance(entry, Result)}
    return next((_unknown(step, index) for index in step.open_calls() if index not in answered), Notice(_LOST))


def _fits(step: Step | None, entry: Entry) -> bool:
    if isinstance(entry, Answer):
        return step is not None and any(ask.id == entry.id for ask in step.asks.values())
    return not isinstance(entry, Started | Ask | Result) or (step is not None and entry.index in step.open_calls())


def _orphan(step: Step | None, entry: Entry) -> Entry:
    if not isinstance(entry, Result):
        return Notice(f"An entry of the kind {entry.kind} belonged to a lost one.")
    # The output is left out, since a tool's words must not reach the model as the runtime's own.
    text = f"A call of {entry.name}, whose request was lost, ended with the status {entry.status}."
    return Notice(text) if step and step.open_calls() else _note(text)


def _unknown(step: Step, index: int) -> Result:
    return Result(index, step.calls[index].name, "unknown", _UNKNOWN)


def _note(text: str) -> Input:
    return Input(new_id(), f"[deep-worker] {text}", source="system", starts_turn=False)
