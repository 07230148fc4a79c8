"""Listing and finding threads across agents. It needs no daemon, and imports little."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from deep_worker.config.paths import AgentDir, iso
from deep_worker.errors import NotFound, Refused
from deep_worker.store.schema import StoreError, reading

MIN_PREFIX = 4


def list_threads(agents: Iterable[AgentDir]) -> tuple[list[dict[str, Any]], list[str]]:
    """The threads, newest first with sub-agents under their parents, and a message for each unreadable database."""
    found: list[Any] = []
    problems = []
    for agent in agents:
        try:
            with reading(agent) as db:
                query = "SELECT updated, created, id, parent_id, title, status, reason, steps, messages FROM threads"
                found += [(*row, agent.name) for row in db.execute(query)]
        except StoreError as error:
            problems.append(str(error))
    found.sort(reverse=True)
    under: dict[str | None, list[dict[str, Any]]] = {}
    for updated, created, id, parent_id, title, status, reason, steps, messages, name in found:
        under.setdefault(parent_id, []).append(
            {
                "thread_id": id,
                "agent": name,
                "parent_id": parent_id,
                "title": title,
                "status": status,
                "reason": reason,
                "created": iso(created),
                "updated": iso(updated),
                "steps": steps,
                "messages": messages,
            }
        )
    return _family(under, None), problems


def _family(under: dict[str | None, list[dict[str, Any]]], parent_id: str | None) -> list[dict[str, Any]]:
    rows = []
    for row in under.get(parent_id, []):
        below = _family(under, row["thread_id"]) if row["thread_id"] in under else []
        if row["status"] == "running" and any(child["status"] == "waiting" for child in below):
            row["status"] = "waiting"
        rows += [row, *below]
    return rows


def check_prefix(prefix: str) -> str:
    prefix = prefix.strip().lower()
    if len(prefix) < MIN_PREFIX or not prefix.isprintable():
        raise Refused(f"{prefix!r} is too short or no id. Give at least its first {MIN_PREFIX} characters.")
    return prefix


def find_thread(agents: Sequence[AgentDir], prefix: str) -> tuple[AgentDir, str]:
    """The one thread whose id starts with `prefix`."""
    prefix = check_prefix(prefix)
    matches, problems = [], []
    for agent in agents:
        try:
            with reading(agent) as db:
                rows = db.execute("SELECT id FROM threads WHERE id >= ? AND id < ?", (prefix, prefix + "~"))
                matches += [(agent, id) for (id,) in rows]
        except StoreError as error:
            problems.append(str(error))
    if not matches:
        whose = f" of {agents[0].name}" if len(agents) == 1 else ""
        raise NotFound(" ".join([f"No thread{whose} starts with {prefix!r}. See them with: dwcli list", *problems]))
    if len(matches) > 1:
        listed = ", ".join(f"{id} ({agent.name})" for agent, id in matches[:10])
        raise Refused(f"{prefix!r} fits several threads: {listed}. Give more of the id.")
    return matches[0]
