"""The routes by which our own clients resume, summarise and fork threads."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from pathlib import Path

from starlette.requests import Request

from deep_worker.agent.workspaces import create_workspace
from deep_worker.client import answers
from deep_worker.config.paths import new_id
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Body, Routes
from deep_worker.daemon.routes.bodies import FromCaller
from deep_worker.errors import DeepWorkerError
from deep_worker.log.entries import Summary
from deep_worker.snapshots.upkeep import copy_to_fork
from deep_worker.store import log as sql
from deep_worker.store.fork import fork, subagents
from deep_worker.worktrees import forking, making, record

routes = Routes()


class Fork(Body):
    step: int | None = None
    before: int | None = None  # the `seq` of the first entry to leave out


@routes.post("/internal/threads/{id}/resume", Audience.SOCKET)
async def resume(host: Host, request: Request, body: FromCaller) -> answers.ResumedThread:
    dir, thread_id = await lookup.requested(host.agents, request)
    agent = await host.ensure(dir.name, caller := body.caller())
    state = await lookup.thread_state(host.agents, dir, thread_id)
    if resumed := await agent.inbox.resume(thread_id, caller):
        state.update({"status": "running", "reason": "", "code": ""})
    return {**state, "resumed": resumed}


@routes.post("/internal/threads/{id}/summarize", Audience.SOCKET)
async def summarize(host: Host, request: Request, body: FromCaller) -> answers.Summarized:
    dir, thread_id = await lookup.requested(host.agents, request)
    agent = await host.ensure(dir.name, body.caller())
    async with agent.threads.open(thread_id) as runner:
        before = runner.thread.latest(Summary)
        await runner.summarize()
        summary = runner.thread.latest(Summary)
    messages = summary.messages if summary and summary is not before else 0
    return {"thread_id": thread_id, "agent": dir.name, "messages": messages, "path": summary.path if summary else None}


@routes.post("/internal/threads/{id}/fork", Audience.DASHBOARD, role="operator")
async def fork_thread(host: Host, request: Request, body: Fork) -> answers.Forked:
    dir, thread_id = await lookup.requested(host.agents, request)
    overrides = await lookup.read(dir, lambda db: sql.read_settings(db, thread_id))
    if tree := record.nearest(dir, [*overrides.ancestors, thread_id]):
        making.require(tree)
    async with host.agents.locked(dir) as agent:
        settings = agent.settings.current(overrides)
        ids, below = defaultdict[str, str](new_id), await agent.store.run(lambda db: subagents(db, thread_id))
        # The records come first, so that whatever fails later, no thread exists without its source's files.
        copies = await asyncio.to_thread(forking.plan, dir, tree, thread_id, below, ids)
        try:
            row = await agent.store.run(lambda db: fork(db, dir, thread_id, body.step, body.before, ids))
        except DeepWorkerError:
            await asyncio.to_thread(forking.finish, dir, copies, (), False)
            raise
        forked = {row.id, *await agent.store.run(lambda db: subagents(db, row.id))}
        await asyncio.to_thread(forking.finish, dir, copies, forked, bool(settings.setup))
    folders = record.folder_of(dir, settings, thread_id), record.folder_of(dir, settings, row.id)
    await asyncio.to_thread(copy_to_fork, dir, thread_id, row.id, row.steps, *folders)
    files = Path(settings.workspace([*overrides.ancestors, thread_id][0]))
    if settings.workspace_per_thread and files.is_dir():
        await asyncio.to_thread(create_workspace, Path(settings.workspace(row.id)), files, host.home.root)
    return {"thread_id": row.id, "agent": dir.name, "steps": row.steps, "status": row.status}
