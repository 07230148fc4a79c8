"""Finding threads and approvals for the routes, and reading how a thread stands."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from sqlite3 import Connection
from typing import TypeVar

from deep_worker.config.paths import AgentDir
from deep_worker.daemon.host import Host
from deep_worker.errors import NotFound, Refused
from deep_worker.log import views
from deep_worker.log.views import Event
from deep_worker.store import log as sql
from deep_worker.store.reader import check_prefix, find_thread
from deep_worker.store.schema import StoreError, reading

T = TypeVar("T")


async def read(dir: AgentDir, query: Callable[[Connection], T]) -> T:
    """Read beside the writer, off the event loop."""

    def work() -> T:
        with reading(dir) as db:
            return query(db)

    return await asyncio.to_thread(work)


async def locate(host: Host, prefix: str, agent: str | None = None) -> tuple[AgentDir, str]:
    for candidate in host.running.values():
        if agent in (None, candidate.name) and prefix in candidate.threads.runners:
            return candidate.dir, prefix
    return await asyncio.to_thread(
        lambda: find_thread([host.find(agent)] if agent else host.home.agents(with_memory_only=True), prefix)
    )


def stored_outcome(db: Connection, agent: str, thread_id: str) -> Event | None:
    row = sql.read_row(db, thread_id)
    if not row:
        return None
    children = (stored_outcome(db, agent, child) for child in sql.unfinished_children(db, thread_id))
    below = [approval for child in children if child for approval in child["approvals"]] if row.unfinished else []
    return views.outcome(agent, row, sql.latest_step(db, row), below) | {"queued": len(sql.read_inbox(db, thread_id))}


async def outcome(host: Host, dir: AgentDir, thread_id: str) -> Event:
    found = await read(dir, lambda db: stored_outcome(db, dir.name, thread_id))
    if not found:
        raise NotFound(f"Thread {thread_id} has no messages. See the threads with: dwcli list")
    runner = host.running[dir.name].threads.runners.get(thread_id) if dir.name in host.running else None
    if runner and (end := runner.unsaved_end):
        found |= {"status": end.status, "reason": end.reason, "code": end.code}
    return found


async def approvals(host: Host) -> list[Event]:
    return [approval for approval, _ in await _pending(host)]


async def _pending(host: Host) -> list[tuple[Event, list[str]]]:
    """All that waits for the user, each with its thread's ancestors. A running agent has them in memory."""

    def of_stopped_agents() -> Iterator[tuple[Event, list[str]]]:
        for dir in host.home.agents():
            if dir.name not in host.running:
                with suppress(StoreError), reading(dir) as db:
                    for row in filter(None, (sql.read_row(db, id) for id in sorted(sql.threads_left_waiting(db)))):
                        for approval in views.approvals(dir.name, row.id, sql.latest_step(db, row)):
                            yield approval, sql.read_settings(db, row.id).ancestors

    stored = await asyncio.to_thread(list, of_stopped_agents())
    return [
        (approval, runner.thread.settings.ancestors)
        for agent in host.running.values()
        for runner in agent.threads.runners.values()
        for approval in views.approvals(agent.name, runner.thread.id, runner.thread.step)
    ] + stored


async def find_approval(host: Host, prefix: str) -> Event:
    """By its own id, its thread's, or that of a thread above."""
    prefix = check_prefix(prefix)
    found = [
        approval
        for approval, ancestors in await _pending(host)
        if any(id.startswith(prefix) for id in (approval["id"], approval["thread_id"], *ancestors))
    ]
    if not found:
        raise NotFound(f"No approval {prefix} is pending; it may be answered already. See: dwcli approvals")
    if len(found) > 1:
        raise Refused(f"{prefix!r} fits several approvals: {', '.join(a['id'] for a in found)}. Name one.")
    return found[0]
