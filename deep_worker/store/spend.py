"""The `spend` table holds the cost of model calls. A cost is written in the same transaction as its log entry."""

from __future__ import annotations

import time
from collections.abc import Iterable
from sqlite3 import Connection
from typing import Any

from deep_worker.log.entries import Charge, Entry, Reply, as_dict

FIGURES = (
    "calls", "unpriced_calls", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "cost_usd"
)  # fmt: skip
_ADD = f"INSERT INTO spend VALUES (:thread_id, :day, :{', :'.join(FIGURES)}) ON CONFLICT DO UPDATE SET " + ", ".join(
    f"{name} = {name} + excluded.{name}" for name in FIGURES
)


def day_of(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(timestamp))


def record(db: Connection, root_id: str, entries: Iterable[Entry]) -> None:
    for entry in entries:
        if isinstance(entry, Reply | Charge) and entry.model:
            call = {"calls": 1, "unpriced_calls": entry.cost_usd is None, "cost_usd": entry.cost_usd or 0}
            db.execute(_ADD, {"thread_id": root_id, "day": day_of(entry.time), **call, **as_dict(entry.usage)})


def of_thread(db: Connection, root_id: str) -> float:
    return float(db.execute("SELECT total(cost_usd) FROM spend WHERE thread_id = ?", (root_id,)).fetchone()[0])


def of_today(db: Connection) -> float:
    return float(db.execute("SELECT total(cost_usd) FROM spend WHERE day = ?", (day_of(time.time()),)).fetchone()[0])


def rows(db: Connection, since_day: str = "") -> list[dict[str, Any]]:
    """Return a row for each thread and day. The title of a removed thread is None."""
    query = f"""
        SELECT thread_id, day, title, {", ".join(f"spend.{name}" for name in FIGURES)}
        FROM spend LEFT JOIN threads ON id = thread_id WHERE day >= ?
    """
    names = ("thread_id", "day", "title", *FIGURES)
    return [dict(zip(names, row, strict=True)) for row in db.execute(query, (since_day,))]
