"""The routes by which the dashboard reads a thread's model and caps, changes them, and lets the thread go on."""

from __future__ import annotations

from pydantic import Field
from starlette.requests import Request

from deep_worker.agent.settings import Caller
from deep_worker.config.options import money
from deep_worker.config.paths import AgentDir
from deep_worker.config.settings import Flags, Settings
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Body, Routes
from deep_worker.daemon.routes.model_choice import model_flags, offered
from deep_worker.engine.ledger import higher_cap, reached
from deep_worker.errors import Conflict
from deep_worker.log.events import Json
from deep_worker.safety.secrets import mask
from deep_worker.store import log as sql
from deep_worker.store import spend

routes = Routes()


class ModelName(Body):
    model: str


class Overrides(Body):
    model: str | None = None
    budget: float | None = Field(None, gt=0, lt=1e9)
    daily_budget: float | None = Field(None, gt=0, lt=1e9)
    max_steps: int | None = Field(None, ge=1, lt=10**9)


@routes.get("/internal/threads/{id}/caps", Audience.DASHBOARD, role="viewer")
async def get_caps(host: Host, request: Request) -> Json:
    """Get each cap in USD, what has been spent under it, and a higher one to suggest."""
    dir, thread_id, settings = await _top_thread(host, request)
    spent, today = await _spent(dir, thread_id)
    caps = {"budget": (settings.budget, spent), "daily_budget": (settings.daily_budget, today)}
    return {
        name: {"cap": cap, "spent": usd, "reached": reached(usd, cap), "suggested": higher_cap(usd, cap)}
        for name, (cap, usd) in caps.items()
    }


@routes.get("/internal/threads/{id}/models", Audience.DASHBOARD, role="operator")
async def get_models(host: Host, request: Request) -> Json:
    _, _, settings = await _top_thread(host, request)
    names = await offered(settings, host.home)
    return {"provider": settings.provider, "model": mask(settings.model or ""), "models": [*map(mask, names)]}


@routes.post("/internal/threads/{id}/model", Audience.DASHBOARD, role="operator")
async def switch_model(host: Host, request: Request, body: ModelName) -> Json:
    """Switch the model, and start nothing. A turn under way gets it at its next step."""
    dir, thread_id, settings = await _top_thread(host, request)
    caller = Caller(settings.dir, {}, model_flags(body.model, settings))
    await host.agents.require_running(dir.name).inbox.configure(thread_id, caller)
    return {"model": mask(body.model.strip())}


@routes.post("/internal/threads/{id}/go-on", Audience.DASHBOARD, role="operator")
async def go_on(host: Host, request: Request, body: Overrides) -> Json:
    """Resume a thread of a running agent. A browser has no environment to start a stopped one with."""
    dir, thread_id, settings = await _top_thread(host, request)
    agent = host.agents.require_running(dir.name)
    flags: Flags = body.model_dump(exclude={"model"}, exclude_none=True)
    flags |= model_flags(body.model, settings) if body.model is not None else {}
    spent, today = await _spent(dir, thread_id)
    if reached(spent, body.budget or settings.budget):
        raise Conflict(f"This thread has spent {money(spent)}, so it would pause again. Raise its budget above that.")
    if reached(today, body.daily_budget or settings.daily_budget):
        raise Conflict(f"This agent has spent {money(today)} today. Raise the daily budget above that.")
    return {"resumed": await agent.inbox.resume(thread_id, Caller(settings.dir, {}, flags) if flags else None)}


async def _top_thread(host: Host, request: Request) -> tuple[AgentDir, str, Settings]:
    """Find the thread that the user started, since a sub-agent takes its model and caps from that."""
    dir, thread_id = await lookup.requested(host.agents, request)
    await lookup.thread_state(host.agents, dir, thread_id)  # a thread with no message has no settings yet
    top = [*(await lookup.read(dir, lambda db: sql.read_settings(db, thread_id))).ancestors, thread_id][0]
    overrides = await lookup.read(dir, lambda db: sql.read_settings(db, top))
    return dir, top, host.agents.load(dir).settings.current(overrides)


async def _spent(dir: AgentDir, thread_id: str) -> tuple[float, float]:
    return await lookup.read(dir, lambda db: (spend.of_thread(db, thread_id), spend.of_today(db)))
