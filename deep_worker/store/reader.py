"""This module lists and finds threads across agents. It needs no daemon, and imports little so that it loads fast."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, TypeVar

from deep_worker.config.paths import AgentDir, iso
from deep_worker.errors import DeepWorkerError, NotFound, Refused
from deep_worker.store.schema import reading
from deep_worker.store.seals import FAULTS, Damaged, is_sealed, unseal

T = TypeVar("T")
MIN_PREFIX = 4
_STATUSES = ("running", "waiting", "completed", "paused", "interrupted", "failed")


def collect(agents: Iterable[AgentDir], read: Callable[[AgentDir], Iterable[T]]) -> tuple[list[T], list[str]]:
    """Return what `read` gives for all the agents, and an error message for each agent whose files are unreadable."""
    found: list[T] = []
    problems = []
    for agent in agents:
        try:
            found += list(read(agent))
        except DeepWorkerError as error:
            problems.append(str(error))
    return found, problems


def _select(agent: AgentDir, query: str, *parameters: str) -> list[Any]:
    with reading(agent) as db:
        return db.execute(query, parameters).fetchall()


def list_threads(agents: Iterable[AgentDir]) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the threads, newest first with sub-agents under their parents, and an error for all that is unreadable."""
    damage: list[str] = []

    def read(agent: AgentDir) -> list[dict[str, Any]]:
        return [_listed(agent, stored, damage) for stored in _select(agent, "SELECT * FROM threads")]

    rows, problems = collect(agents, read)
    under: dict[str | None, list[dict[str, Any]]] = {}
    for row in sorted(rows, key=itemgetter("updated", "created", "thread_id"), reverse=True):
        row["created"], row["updated"] = iso(row["created"]), iso(row["updated"])
        under.setdefault(row["parent_id"], []).append(row)
    return _depth_first(under, None), problems + damage


def _listed(agent: AgentDir, stored: Sequence[Any], damage: list[str]) -> dict[str, Any]:
    """Return a thread's line. One whose record is damaged is listed as failed, and named in `damage`."""
    id, parent_id, title, status, reason, _, created, updated, steps, messages, *_, turn = stored
    try:
        if not is_sealed(turn, *stored[:-1]):  # format 1, unless the damage is in the checksum's name
            unseal(turn)
            (id + title + reason).encode(), iso(created), iso(updated), _STATUSES.index(status)
    except (*FAULTS, OSError):
        damage.append(reason := str(Damaged(id, "its record")))
        id, parent_id, title, status = ascii(str(id))[1:-1], None, "(damaged)", "failed"
        created = updated = steps = messages = 0
    return {
        "thread_id": id, "agent": agent.name, "parent_id": parent_id, "title": title, "status": status,
        "reason": reason, "created": created, "updated": updated, "steps": steps, "messages": messages,
    }  # fmt: skip


def _depth_first(under: dict[str | None, list[dict[str, Any]]], parent_id: str | None) -> list[dict[str, Any]]:
    rows = []
    for row in under.get(parent_id, []):
        below = _depth_first(under, row["thread_id"]) if row["thread_id"] in under else []
        if row["status"] == "running" and any(child["status"] == "waiting" for child in below):
            row["status"] = "waiting"
        rows += [row, *below]
    return rows


def check_prefix(prefix: str) -> str:
    prefix = prefix.strip().lower()
    if len(prefix) < MIN_PREFIX or not prefix.isprintable():
        raise Refused(f"{prefix!r} is too short or is not an id. Give at least {MIN_PREFIX} characters of the id.")
    return prefix


def find_thread(agents: Sequence[AgentDir], prefix: str) -> tuple[AgentDir, str]:
    """Return the agent and the id of the only thread whose id starts with `prefix`."""
    prefix = check_prefix(prefix)
    query = "SELECT id FROM threads WHERE id >= ? AND id < ?"
    matches, problems = collect(agents, lambda a: [(a, id) for (id,) in _select(a, query, prefix, prefix + "~")])
    if not matches:
        whose = f" of {agents[0].name}" if len(agents) == 1 else ""
        raise NotFound(" ".join([f"No thread{whose} starts with {prefix!r}. See them with: dwcli list", *problems]))
    if len(matches) > 1:
        listed = ", ".join(f"{id} ({agent.name})" for agent, id in matches[:10])
        raise Refused(f"{prefix!r} fits several threads: {listed}. Give more of the id.")
    return matches[0]
