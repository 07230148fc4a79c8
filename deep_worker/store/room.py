"""Measuring what takes the room in a state folder. It needs no daemon."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR
from typing import Any

from deep_worker.config.paths import AgentDir, Home
from deep_worker.log.text import clean_text
from deep_worker.store.packs import LENGTH
from deep_worker.store.reader import collect
from deep_worker.store.schema import reading

PARTS = ("database", "spill", "summaries", "snapshots", "logs", "damaged", "other")
_THREADS = f"SELECT id, title, (SELECT total({LENGTH}) FROM entries WHERE thread_id = threads.id) FROM threads"


def size_of(path: Path) -> int:
    """Return the bytes in a file or below a folder. Links are not followed, and what vanishes counts as nothing."""
    size, todo = 0, [str(path)]
    while todo:
        with suppress(OSError):
            if S_ISDIR((stat := os.lstat(name := todo.pop())).st_mode):
                todo += (os.path.join(name, inner) for inner in os.listdir(name))
            else:
                size += stat.st_size
    return size


def report(home: Home, agents: list[AgentDir]) -> dict[str, Any]:
    """Report bytes by agent and by thread, the largest first. `shared` is what belongs to no agent."""
    rows = sorted(map(_of_agent, agents), key=lambda row: -row["total"])
    threads, problems = collect(agents, _of_threads)
    owned = {agent.path for agent in home.agents()}
    shared = sum(size_of(path) for path in home.root.glob("*") if path not in owned)
    shared -= sum(size_of(agent.path) for agent in agents if agent.memory_only)
    return {
        "total": shared + sum(row["total"] for row in rows),
        "shared": shared,
        "agents": rows,
        "threads": sorted(threads, key=lambda row: -row["total"]),
        "problems": problems,
    }


def _of_agent(agent: AgentDir) -> dict[str, Any]:
    sizes = dict.fromkeys(PARTS, 0)
    for path in agent.path.glob("*"):
        if path.name.startswith(agent.database.name):
            part = "database"
        elif path.name.startswith(agent.log.name) or path == agent.mcp_logs:
            part = "logs"
        else:
            part = path.name if path.name in PARTS else "other"
        sizes[part] += size_of(path)
    return {"agent": agent.name, **sizes, "total": sum(sizes.values())}


def _of_threads(agent: AgentDir) -> list[dict[str, Any]]:
    with reading(agent) as db:
        found = db.execute(_THREADS).fetchall()
    rows = []
    for id, title, log in found:
        files = size_of(agent.spill(id)) + size_of(agent.summary(id)) if str(id).isalnum() else 0
        names = {"thread_id": clean_text(str(id)), "agent": agent.name, "title": clean_text(str(title))}
        rows.append(names | {"log": int(log), "files": files, "total": int(log) + files})
    return rows
