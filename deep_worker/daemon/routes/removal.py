"""The routes that remove threads. Removal runs on the agent's database thread, so never during a summary."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from starlette.requests import Request

from deep_worker.client import answers
from deep_worker.config.paths import AgentDir
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Body, Routes
from deep_worker.errors import DeepWorkerError
from deep_worker.removal.threads import Removal, Report, connected, needs_writer

routes = Routes()


class Scope(Body):
    agent: str | None = None
    dry_run: bool = False


class Remove(Scope):
    thread: str


class Prune(Scope):
    cutoff: float


@routes.post("/internal/remove", Audience.SOCKET)
async def remove(host: Host, request: Request, body: Remove) -> answers.Removed:
    dir, thread_id = await lookup.locate(host.agents, body.thread, body.agent)
    report = Report(body.dry_run)
    await _in_agent(host, dir, report, lambda removal: removal.remove(thread_id))
    return report.data()


@routes.post("/internal/prune", Audience.SOCKET)
async def prune(host: Host, request: Request, body: Prune) -> answers.Removed:
    report = Report(body.dry_run, body.cutoff)
    dirs = await asyncio.to_thread(lambda: host.agents.dirs(body.agent))
    for dir in dirs:
        try:
            await _in_agent(host, dir, report, lambda removal: removal.prune(body.cutoff))
        except DeepWorkerError as error:
            report.problems.append(str(error))
    return report.data()


async def _in_agent(host: Host, dir: AgentDir, report: Report, act: Callable[[Removal], None]) -> None:
    async with host.agents.locked(dir, with_settings=False) as agent, agent.threads.frozen() as open_ids:

        def on_another_connection() -> None:
            with connected(dir, report) as db:
                act(Removal(db, dir, report, open_ids))

        earlier = len(report.removed())
        try:
            if needs_writer(dir, report):
                await agent.store.run(lambda db: act(Removal(db, dir, report, open_ids)))
            else:
                await asyncio.to_thread(on_another_connection)
        finally:
            if not report.dry_run:
                host.agents.feeds.tell_gone(report.removed()[earlier:])
