"""This module adds up spending by agent, day and thread. It needs no daemon."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any

from deep_worker.config.paths import AgentDir
from deep_worker.store import spend
from deep_worker.store.reader import collect
from deep_worker.store.schema import reading

Row = dict[str, Any]


def report(agents: Iterable[AgentDir], days: int) -> dict[str, Any]:
    """Report the last `days` days, today included, or all days for 0. `problems` names the unreadable databases."""
    since = spend.day_of(max(time.time() - (days - 1) * 86400, 0)) if days else ""

    def read(agent: AgentDir) -> list[Row]:
        with reading(agent) as db:
            return [row | {"agent": agent.name} for row in spend.rows(db, since)]

    rows, problems = collect(agents, read)
    return {
        "total": _sum(rows),
        "agents": sorted(_grouped(rows, "agent"), key=_costliest_first),
        "days": sorted(_grouped(rows, "day", "agent"), key=lambda row: (row["day"], row["agent"])),
        "threads": sorted(_grouped(rows, "thread_id", "agent", "title"), key=_costliest_first),
        "problems": problems,
    }


def _grouped(rows: list[Row], *names: str) -> list[Row]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in names), []).append(row)
    return [dict(zip(names, key, strict=True)) | _sum(group) for key, group in groups.items()]


def _sum(rows: list[Row]) -> Row:
    total = {name: sum(row[name] for row in rows) for name in spend.FIGURES}
    hits = total["cache_read_tokens"] / total["input_tokens"] if total["input_tokens"] else 0
    return total | {"cost_usd": round(total["cost_usd"], 8), "cache_hit_rate": round(hits, 4)}


def _costliest_first(row: Row) -> tuple[float, int]:
    return -row["cost_usd"], -row["input_tokens"]
