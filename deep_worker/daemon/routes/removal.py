"""The routes that remove threads, and the one that repairs them."""

from __future__ import annotations

import asyncio
from typing import TypedDict

from starlette.requests import Request

from deep_worker.client import answers
from deep_worker.config.paths import AgentDir
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Body, Routes
from deep_worker.daemon.pruning import in_steps
from deep_worker.daemon.recovery import logging_failure
from deep_worker.errors import DeepWorkerError
from deep_worker.removal.repair import keep_copy, mend_threads, rebuild
from deep_worker.removal.report import Report
from deep_worker.store.checking import examine

routes = Routes()


class Scope(Body):
    agent: str | None = None
    dry_run: bool = False


class Remove(Scope):
    thread: str
    drop_worktree: bool = False


class Prune(Scope):
    cutoff: float


class Repair(Body):
    agent: str


class Repaired(TypedDict):
    done: list[str]


@routes.post("/internal/remove", Audience.SOCKET)
async def remove(host: Host, request: Request, body: Remove) -> answers.Removed:
    dir, thread_id = await lookup.locate(host.agents, body.thread, body.agent)
    report = Report(body.dry_run)
    await in_steps(host.agents, dir, report, lambda removal: removal.removing(thread_id, body.drop_worktree))
    return report.data()


@routes.post("/internal/prune", Audience.SOCKET)
async def prune(host: Host, request: Request, body: Prune) -> answers.Removed:
    report = Report(body.dry_run, body.cutoff)
    dirs = await asyncio.to_thread(lambda: host.agents.dirs(body.agent))
    for dir in dirs:
        try:
            await in_steps(host.agents, dir, report, lambda removal: removal.pruning(body.cutoff))
        except DeepWorkerError as error:
            report.problems.append(str(error))
    return report.data()


@routes.post("/internal/repair", Audience.SOCKET)
async def repair(host: Host, request: Request, body: Repair) -> Repaired:
    dir = await asyncio.to_thread(host.agents.find, body.agent)
    found = await asyncio.to_thread(examine, dir)
    if found.file:
        return {"done": await _rebuild(host, dir)}
    if not found.threads:
        return {"done": []}
    kept = await asyncio.to_thread(keep_copy, dir)
    async with host.agents.locked(dir, with_settings=False) as agent, agent.threads.frozen() as open_ids:
        return {"done": [kept, *await agent.store.run(lambda db: mend_threads(db, found.threads, open_ids))]}


async def _rebuild(host: Host, dir: AgentDir) -> list[str]:
    """The file is replaced, so a running agent goes down as in a crash, and is then brought back."""
    agents = host.agents
    async with agents.lock(dir.name):
        if not (old := agents.running.get(dir.name)):
            return await asyncio.to_thread(rebuild, dir)
        await old.suspend()
        try:
            return await asyncio.to_thread(rebuild, dir)
        finally:
            agent = agents.running[dir.name] = agents.make(dir, old.settings.flags, old.settings.saved)
            with logging_failure(dir):
                await host.wake(agent)
