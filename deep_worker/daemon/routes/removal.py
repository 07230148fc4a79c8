"""The routes that remove threads, and the one that repairs them."""

from __future__ import annotations

import asyncio

from starlette.requests import Request

from deep_worker.client import answers
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Body, Routes
from deep_worker.daemon.pruning import in_steps
from deep_worker.errors import DeepWorkerError
from deep_worker.removal.threads import Report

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
    await in_steps(host.agents, dir, report, lambda removal: removal.removing(thread_id))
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
