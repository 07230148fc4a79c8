"""The routes of an attached client: what a thread works with, and changing that."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection

from starlette.requests import Request

from deep_worker.agent.agent import Agent
from deep_worker.agent.settings import Caller
from deep_worker.client import answers
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Routes
from deep_worker.daemon.routes.bodies import Open
from deep_worker.errors import DeepWorkerError
from deep_worker.models.facts import model_facts
from deep_worker.store import log as sql
from deep_worker.store import spend

_WINDOW_SECONDS = 1.0  # a slow server must not hold up an attach for a figure in the status bar

routes = Routes()


@routes.post("/internal/agents/{name}/open", Audience.SOCKET)
async def open_thread(host: Host, request: Request, body: Open) -> answers.OpenedThread:
    return await _describe(*await target(host, request, body))


@routes.post("/internal/agents/{name}/configure", Audience.SOCKET)
async def configure(host: Host, request: Request, body: Open) -> answers.OpenedThread:
    agent, thread_id, caller = await target(host, request, body)
    await agent.inbox.configure(thread_id, caller)
    return await _describe(agent, thread_id, caller)


@routes.post("/internal/agents/{name}/main", Audience.SOCKET)
async def make_main(host: Host, request: Request, body: Open) -> answers.OpenedThread:
    agent, thread_id, caller = await target(host, request, body)
    await agent.inbox.configure(thread_id, caller)
    if not (await overrides_for(agent, thread_id, caller)).ancestors:  # a sub-agent may be watched, but gets no mail
        await agent.inbox.make_main(thread_id, caller)
    return await _describe(agent, thread_id, caller)


@routes.post("/internal/agents/{name}/resources", Audience.SOCKET)
async def resources(host: Host, request: Request, body: Open) -> answers.ThreadResources:
    """List the skills, MCP servers and background jobs of a thread."""
    agent, thread_id, caller = await target(host, request, body)
    settings = agent.settings.current(await overrides_for(agent, thread_id, caller))
    sources, hub = await agent.builder.sources(settings, Path(settings.dir)), await agent.toolbox.hub(settings)
    return {
        "skills": [{"name": s.name, "description": s.description, "path": str(s.path)} for s in sources.skills],
        "warnings": sources.warnings,
        "mcp": hub.status() if hub else [],
        "jobs": await agent.jobs.list(thread_id),
    }


async def target(host: Host, request: Request, body: Open) -> tuple[Agent, str, Caller]:
    agent = await host.ensure(request.path_params["name"], caller := body.caller())
    return agent, await agent.inbox.pick_thread(await body.which(host.agents, agent.name), caller), caller


async def overrides_for(agent: Agent, thread_id: str, caller: Caller) -> sql.ThreadSettings:
    stored, row = await lookup.read(
        agent.dir, lambda db: (sql.read_settings(db, thread_id), sql.read_row(db, thread_id))
    )
    return await agent.settings.for_thread(caller, stored, is_new=not row)


async def _describe(agent: Agent, thread_id: str, caller: Caller) -> answers.OpenedThread:
    overrides = await overrides_for(agent, thread_id, caller)
    settings = agent.settings.current(overrides)
    window = settings.context_limit
    if not window and not settings.model_problem():
        with suppress(TimeoutError, DeepWorkerError):
            facts = model_facts(settings, settings.config, load=False)
            window = (await asyncio.wait_for(facts, _WINDOW_SECONDS)).window

    def figures(db: Connection) -> tuple[str, int, float]:
        row = sql.read_row(db, thread_id)
        reply = sql.reply_before(db, thread_id, row.last_seq) if row else None
        cost = row.cost_usd if row and row.parent_id else spend.of_thread(db, thread_id)
        return row.title if row else "", reply.usage.input_tokens + reply.usage.output_tokens if reply else 0, cost

    title, tokens, cost = await lookup.read(agent.dir, figures)
    return {
        "agent": agent.name,
        "thread_id": thread_id,
        "title": title,
        "dir": settings.dir,
        "provider": settings.provider,
        "model": settings.model,
        "problem": settings.model_problem(agent.name, thread_id),
        "skip_permissions": settings.skip_permissions,
        "plan": settings.plan,
        "sandbox": settings.sandbox,
        "window": window,
        "context_tokens": tokens,
        "cost_usd": cost,
    }
