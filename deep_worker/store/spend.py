"""The `spend` table holds the cost of model calls. A cost is written in the same transaction as its log entry.

A capped call, or any paid request of a tool, also writes a trace before it is sent: a row of its own, with an estimate,
whose `day` goes on to name the call. The real cost replaces it. A trace counts like any other row, so a crash cannot
make a call free.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from sqlite3 import Connection
from typing import Any

from deep_worker.config.paths import new_id
from deep_worker.log.entries import Charge, Entry, Reply
from deep_worker.log.parts import Usage, as_dict
from deep_worker.log.text import clean_text, clean_value
from deep_worker.store.statements import Statement, execute

DICTATION = "dictation"  # stands for the thread where a dictation is for a new one, or for a schedule
FIGURES = (
    "calls", "unpriced_calls", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "cost_usd"
)  # fmt: skip
_ADD = f"INSERT INTO spend VALUES (?, ?{', ?' * len(FIGURES)}) ON CONFLICT DO UPDATE SET " + ", ".join(
    f"{name} = {name} + excluded.{name}" for name in FIGURES
)


def day_of(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(timestamp))


def record(db: Connection, root_id: str, entries: Iterable[Entry]) -> None:
    execute(db, recording(root_id, entries))


def recording(root_id: str, entries: Iterable[Entry]) -> Iterator[Statement]:
    for entry in entries:
        if isinstance(entry, Reply | Charge) and entry.model:
            yield _adding(root_id, day_of(entry.time), entry)


def _adding(root_id: str, day: str, entry: Reply | Charge) -> Statement:
    call = {"calls": 1, "unpriced_calls": entry.cost_usd is None, "cost_usd": entry.cost_usd or 0}
    figures = call | as_dict(entry.usage)
    return _ADD, [root_id, day, *(figures[name] for name in FIGURES)]


def trace_key(thread_id: str, model: str) -> str:
    return f"{day_of(time.time())} {thread_id} {new_id()} {clean_text(model)}"


def add_trace(db: Connection, root_id: str, key: str, estimate: Charge) -> None:
    db.execute(*_adding(root_id, key, estimate))


def drop_trace(db: Connection, root_id: str, key: str) -> None:
    db.execute("DELETE FROM spend WHERE thread_id = ? AND day = ?", (root_id, key))


def traces(db: Connection, root_id: str, thread_id: str) -> dict[str, Charge]:
    """Return the charge for each trace that a thread has left, by its key."""
    query = """
        SELECT day, input_tokens, output_tokens, CASE WHEN NOT unpriced_calls THEN cost_usd END
        FROM spend WHERE thread_id = ? AND instr(day, ?)
    """
    return {
        key: Charge("crash", key.split(" ", 3)[3], Usage(read, written), cost)
        for key, read, written, cost in db.execute(query, (root_id, f" {thread_id} "))
    }


def of_thread(db: Connection, root_id: str, but_traces: Sequence[str] = ()) -> float:
    return _total(db, "thread_id = ?", [root_id], but_traces)


def of_today(db: Connection, but_traces: Sequence[str] = ()) -> float:
    today = day_of(time.time())
    return _total(db, "day BETWEEN ? AND ?", [today, f"{today}~"], but_traces)


def _total(db: Connection, where: str, values: list[str], but_traces: Sequence[str]) -> float:
    query = f"SELECT total(cost_usd) FROM spend WHERE {where} AND day NOT IN (SELECT value FROM json_each(?))"
    return float(db.execute(query, [*values, json.dumps(list(but_traces))]).fetchone()[0])


def restore(db: Connection, saved: Iterable[dict[str, Any]]) -> None:
    """Add rows in the form that `rows` gives, as for another database."""
    db.executemany(_ADD, [[row[name] for name in ("thread_id", "day", *FIGURES)] for row in saved])


def rows(db: Connection, since_day: str = "") -> list[dict[str, Any]]:
    """Return a row for each thread and day, and for each trace. The title of a removed thread is None."""
    query = f"""
        SELECT thread_id, substr(day, 1, 10), CASE thread_id WHEN ? THEN 'Dictation' ELSE title END,
            {", ".join(f"spend.{name}" for name in FIGURES)}
        FROM spend LEFT JOIN threads ON id = thread_id WHERE day >= ?
    """
    names = ("thread_id", "day", "title", *FIGURES)
    return [dict(zip(names, map(clean_value, row), strict=True)) for row in db.execute(query, (DICTATION, since_day))]
