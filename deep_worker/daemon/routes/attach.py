"""The routes of an attached client: what a thread works with, and changing that."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from sqlite3 import Connection
from typing import Any

from starlette.requests import Request

from deep_worker.agent.agent import Agent, Caller
from deep_worker.config.paths import DEFAULT_AGENT
from deep_worker.config.settings import Settings, overlay, restore_environment
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import read_body, route
from deep_worker.daemon.routes.internal import Open
from deep_worker.errors import DeepWorkerError
from deep_worker.models.prices import model_facts
from deep_worker.store import log as sql
from deep_worker.store import spend

_WINDOW_SECONDS = 1.0  # a slow server must not hold up an attach for a figure in the status bar


async def open_thread(host: Host, request: Request) -> Any:
    return await _describe(*await _target(host, request))


async def configure(host: Host, request: Request) -> Any:
    agent, thread_id, caller = await _target(host, request)
    await agent.configure(thread_id, caller)
    return await _describe(agent, thread_id, caller)


async def make_main(host: Host, request: Request) -> Any:
    agent, thread_id, caller = await _target(host, request)
    await agent.configure(thread_id, caller)
    if not (await _own(agent, thread_id, caller)).ancestors:  # a sub-agent may be watched, but gets no mail
        await agent.make_main(thread_id, caller)
    return await _describe(agent, thread_id, caller)


async def equipment(host: Host, request: Request) -> Any:
    """The skills, MCP servers and background jobs of a thread."""
    agent, thread_id, caller = await _target(host, request)
    own = await _own(agent, thread_id, caller)
    described = await agent.equipment.describe(agent.settings(thread_id, own), agent.environment(thread_id, own))
    return described | {"jobs": await agent.jobs.list(thread_id)}


async def _target(host: Host, request: Request) -> tuple[Agent, str, Caller]:
    body = await read_body(request, Open)
    caller = body.caller()
    agent = await host.ensure(request.path_params["name"], caller)
    return agent, await agent.pick_thread(await body.which(host, agent.name), caller), caller


async def _own(agent: Agent, thread_id: str, caller: Caller) -> sql.ThreadSettings:
    return agent.own_settings(await lookup.read(agent.dir, lambda db: sql.read_settings(db, thread_id)), caller)


async def _describe(agent: Agent, thread_id: str, caller: Caller) -> dict[str, Any]:
    own, config = await _own(agent, thread_id, caller), agent.config.current()
    settings = agent.settings(thread_id, own)
    if settings.model_problem() and (agent.recovered or agent.name == DEFAULT_AGENT):
        # A message from this caller would bring its key along.
        env = restore_environment(caller.env, own.environment or agent.env)
        settings = Settings(overlay(agent.flags, own.flags), {**env, **caller.env}, config)
    window = settings.context_limit
    if not window and not settings.model_problem():
        with suppress(TimeoutError, DeepWorkerError):
            window = (await asyncio.wait_for(model_facts(settings, config), _WINDOW_SECONDS)).window
    return {
        "agent": agent.name,
        "thread_id": thread_id,
        "problem": settings.model_problem(),
        "window": window,
        **{name: getattr(settings, name) for name in ("dir", "provider", "model", "skip_permissions", "sandbox")},
        **await lookup.read(agent.dir, lambda db: _figures(db, thread_id)),
    }


def _figures(db: Connection, thread_id: str) -> dict[str, Any]:
    row = sql.read_row(db, thread_id)
    reply = sql.reply_before(db, thread_id, row.last_seq) if row else None
    return {
        "title": row.title if row else "",
        "context_tokens": reply.usage.input_tokens + reply.usage.output_tokens if reply else 0,
        "cost_usd": row.cost_usd if row and row.parent_id else spend.of_thread(db, thread_id),
    }


ROUTES = [
    route("POST", "/internal/agents/{name}/open", open_thread),
    route("POST", "/internal/agents/{name}/configure", configure),
    route("POST", "/internal/agents/{name}/main", make_main),
    route("POST", "/internal/agents/{name}/equipment", equipment),
]
