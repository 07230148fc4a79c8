"""Removal while the daemon runs: on each agent's database thread, so never in the middle of a summary."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from starlette.requests import Request

from deep_worker.config.paths import AgentDir
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Body, read_body, route
from deep_worker.errors import DeepWorkerError
from deep_worker.removal.threads import Removal, Report, connected, needs_writer


class Scope(Body):
    agent: str | None = None
    dry_run: bool = False


class Remove(Scope):
    thread: str


class Prune(Scope):
    cutoff: float


async def remove(host: Host, request: Request) -> Any:
    body = await read_body(request, Remove)
    dir, thread_id = await lookup.locate(host, body.thread, body.agent)
    report = Report(body.dry_run)
    await _in_agent(host, dir, report, lambda removal: removal.remove(thread_id))
    return report.data()


async def prune(host: Host, request: Request) -> Any:
    body = await read_body(request, Prune)
    report = Report(body.dry_run, body.cutoff)
    dirs = await asyncio.to_thread(lambda: host.home.agents(True) if body.agent is None else [host.find(body.agent)])
    for dir in dirs:
        try:
            await _in_agent(host, dir, report, lambda removal: removal.prune(body.cutoff))
        except DeepWorkerError as error:
            report.problems.append(str(error))
    return report.data()


async def _in_agent(host: Host, dir: AgentDir, report: Report, act: Callable[[Removal], None]) -> None:
    async with host.maintaining(dir) as threads, threads.frozen() as open_ids:

        def beside_the_writer() -> None:
            with connected(dir, report) as db:
                act(Removal(db, dir, report, open_ids))

        earlier = len(report.removed())
        try:
            if needs_writer(dir, report):
                await threads.store.run(lambda db: act(Removal(db, dir, report, open_ids)))
            else:
                await asyncio.to_thread(beside_the_writer)
        finally:
            if not report.dry_run:
                host.feeds.tell_gone(report.removed()[earlier:])


ROUTES = [route("POST", "/internal/remove", remove), route("POST", "/internal/prune", prune)]
