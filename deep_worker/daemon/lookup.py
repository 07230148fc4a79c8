"""Finding threads and approvals for the routes, and reading how a thread stands."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from sqlite3 import Connection
from typing import TypeVar

from starlette.requests import Request

from deep_worker.agent.registry import Registry
from deep_worker.config.paths import AgentDir
from deep_worker.errors import NotFound, Refused
from deep_worker.log import views
from deep_worker.log.events import Approval, Json, ThreadState
from deep_worker.store import log as sql
from deep_worker.store.fork import forks_among
from deep_worker.store.reader import check_prefix, collect, find_thread
from deep_worker.store.schema import StoreError, reading

THREAD_ID = re.compile(r"[0-9a-f]{12}")

T = TypeVar("T")
_Pending = tuple[Approval, list[str]]  # with the ancestors of its thread


async def read(dir: AgentDir, query: Callable[[Connection], T]) -> T:
    """Run a query on a read-only connection, off the event loop."""

    def work() -> T:
        with reading(dir) as db:
            return query(db)

    return await asyncio.to_thread(work)


async def locate(agents: Registry, prefix: str, name: str | None = None) -> tuple[AgentDir, str]:
    """Find the thread whose id starts with `prefix`, among those of the named agent or of all."""
    for agent in agents.running.values():
        if name in (None, agent.name) and prefix in agent.threads.runners:
            return agent.dir, prefix
    return await asyncio.to_thread(lambda: find_thread(agents.dirs(name or None), prefix))


async def requested(agents: Registry, request: Request) -> tuple[AgentDir, str]:
    """Find the thread that a request's `id` and `agent` name."""
    return await locate(agents, request.path_params["id"], request.query_params.get("agent"))


def stored_state(db: Connection, agent: str, thread_id: str) -> ThreadState | None:
    row = sql.read_row(db, thread_id)
    if not row:
        return None
    ids = sql.unfinished_children(db, thread_id) if row.unfinished else []
    children = [state for id in ids if (state := stored_state(db, agent, id))]
    below = [approval for child in children for approval in child["approvals"]]
    state = views.thread_state(agent, row, sql.latest_step(db, row), below, len(sql.read_inbox(db, thread_id)))
    if children and all(child["code"] == "parked" for child in children):  # then it waits for the same fault
        state.update({"reason": children[0]["reason"], "code": "parked"})
    return state


async def thread_state(agents: Registry, dir: AgentDir, thread_id: str) -> ThreadState:
    state = await read(dir, lambda db: stored_state(db, dir.name, thread_id))
    if not state:
        raise NotFound(f"Thread {thread_id} has no messages. See the threads with: dwcli list")
    runner = agents.running[dir.name].threads.runners.get(thread_id) if dir.name in agents.running else None
    if runner and (end := runner.unsaved_end):
        state.update({"status": end.status, "reason": end.reason, "code": end.code})
    elif runner and runner.trouble:
        state.update({"reason": runner.trouble, "code": "parked"})
    return state


async def with_forks_marked(agents: Registry, rows: list[Json]) -> list[Json]:
    """Add `is_fork` to rows that name an `agent` and a `thread_id`."""

    def forks(dir: AgentDir) -> list[str]:
        if not (ids := [row["thread_id"] for row in rows if row["agent"] == dir.name]):
            return []
        with reading(dir) as db:
            return forks_among(db, ids)

    found, _ = await asyncio.to_thread(lambda: collect(agents.dirs(None), forks))
    return [{**row, "is_fork": row["thread_id"] in found} for row in rows]


async def approvals(agents: Registry) -> list[Approval]:
    stored = await asyncio.to_thread(list, _of_stopped(agents, None))
    return [approval for approval, _ in [*_of_running(agents, None), *stored]]


async def find_approval(agents: Registry, prefix: str, name: str | None) -> Approval:
    """Find an approval by its own id, its thread's, or that of a thread above it."""
    prefix = check_prefix(prefix)

    def fitting(pending: Iterator[_Pending]) -> list[Approval]:
        return [a for a, above in pending if any(id.startswith(prefix) for id in (a["id"], a["thread_id"], *above))]

    found = fitting(_of_running(agents, name))
    if not (found and THREAD_ID.fullmatch(prefix)):  # a whole id cannot fit a second agent, so no database is read
        found += await asyncio.to_thread(fitting, _of_stopped(agents, name))
    if not found:
        raise NotFound(f"No approval {prefix} is pending; it may be answered already. See: dwcli approvals")
    if len(found) > 1:
        raise Refused(f"{prefix!r} fits several approvals: {', '.join(a['id'] for a in found)}. Name one.")
    return found[0]


def _of_running(agents: Registry, name: str | None) -> Iterator[_Pending]:
    for agent in agents.running.values():
        for runner in agent.threads.runners.values() if name in (None, agent.name) else ():
            for approval in views.approvals(agent.name, runner.thread.id, runner.thread.step):
                yield approval, runner.thread.settings.ancestors


def _of_stopped(agents: Registry, name: str | None) -> Iterator[_Pending]:
    for dir in agents.dirs(name):
        if dir.name not in agents.running:
            with suppress(StoreError), reading(dir) as db:
                for row in filter(None, (sql.read_row(db, id) for id in sorted(sql.threads_left_waiting(db)))):
                    for approval in views.approvals(dir.name, row.id, sql.latest_step(db, row)):
                        yield approval, sql.read_settings(db, row.id).ancestors
