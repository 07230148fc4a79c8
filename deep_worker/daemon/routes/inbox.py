"""The routes of the dashboard's inbox: what needs a person, what finished unwatched, and dismissing either."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from sqlite3 import Connection

from pydantic import Field
from starlette.requests import Request

from deep_worker.config.options import money
from deep_worker.config.paths import iso
from deep_worker.daemon import lookup
from deep_worker.daemon.attention import Group
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Body, Routes, number
from deep_worker.engine.ledger import reached
from deep_worker.errors import Conflict, DeepWorkerError
from deep_worker.log.events import Json
from deep_worker.safety.secrets import mask
from deep_worker.store import attention, spend
from deep_worker.store import log as sql
from deep_worker.store.attention import Matter
from deep_worker.worktrees.record import folder_of

_PAGE = 20

routes = Routes()


class Dismissal(Body):
    """Either one item, by `agent` and `key`, or all that are `finished` or all that are not."""

    until: float  # the `time` of the newest that was on show, so that what has come since stays
    agent: str | None = None
    key: str | None = None
    finished: bool | None = None


class DailyBudget(Body):
    usd: float = Field(gt=0, le=1_000_000)


@routes.get("/internal/inbox", Audience.DASHBOARD, role="viewer")
async def get_inbox(host: Host, request: Request) -> Json:
    """List every approval and question, oldest first, then the newest `limit` troubles and finished turns.

    `count` is all that needs a person, with a schedule's like-ended runs as one. `finished` only awaits a review.
    """
    limit = number(request, "limit") or _PAGE

    def listing() -> Json:
        groups = sorted(host.attention.groups(), key=lambda group: group.matters[0].time, reverse=True)
        asks, agents, stuck, finished = (
            [group for group in groups if group.matters[0].kind in kinds]
            for kinds in (("approval", "question"), ("agent",), ("stuck",), ("finished",))
        )
        shown = [*reversed(asks), *[*agents, *stuck][:limit], *finished[:limit]]
        return {"items": list(map(_item, shown)), "count": len(groups) - len(finished), "finished": len(finished)}

    return await asyncio.to_thread(listing)


@routes.get("/internal/agents/{name}/inbox/{key}", Audience.DASHBOARD, role="viewer")
async def get_runs(host: Host, request: Request) -> Json:
    """List the newest `limit` runs that one item stands for."""
    groups = await asyncio.to_thread(host.attention.groups, request.path_params["name"])
    runs = next((group.matters for group in groups if group.key == request.path_params["key"]), [])
    return {"runs": list(map(_described, runs[: number(request, "limit") or _PAGE])), "total": len(runs)}


@routes.post("/internal/inbox/dismiss", Audience.DASHBOARD, role="operator")
async def dismiss(host: Host, request: Request, body: Dismissal) -> Json:
    def is_meant(group: Group, matter: Matter) -> bool:
        named = group.key == body.key if body.key else (matter.kind == "finished") == body.finished
        return named and matter.time <= body.until

    return {"dismissed": await asyncio.to_thread(host.attention.dismiss, body.agent, is_meant)}


@routes.post("/internal/agents/{name}/daily-budget", Audience.DASHBOARD, role="operator")
async def set_daily_budget(host: Host, request: Request, body: DailyBudget) -> Json:
    """Raise the agent's own cap, which also binds its schedules' later runs."""
    dir = host.agents.find(request.path_params["name"])
    if reached(today := await lookup.read(dir, spend.of_today), body.usd):
        raise Conflict(f"This agent has spent {money(today)} today. Raise the daily budget above that.")
    await host.change_flags(dir, {"daily_budget": body.usd})
    return {"daily_budget": body.usd}


@routes.get("/internal/threads/{id}/outcome", Audience.DASHBOARD, role="viewer")
async def get_outcome(host: Host, request: Request) -> Json:
    """Get how the latest turn stands, with the thread's folder and step limit."""
    dir, thread_id = await lookup.requested(host.agents, request)

    def surroundings(db: Connection) -> Json:
        overrides = sql.read_settings(db, thread_id)
        settings, root_id = host.agents.load(dir).settings.current(overrides), [*overrides.ancestors, thread_id][0]
        return {
            "dir": folder_of(dir, settings, root_id),
            "max_steps": settings.max_steps,
        }

    review: Json = {**await lookup.thread_state(host.agents, dir, thread_id), "approval": None, "approvals": []}
    with suppress(DeepWorkerError):  # damaged settings must not hide the answer
        review |= await lookup.read(dir, surroundings)
    return review


@routes.get("/internal/threads/{id}/answers/{ask}", Audience.DASHBOARD, role="viewer")
async def get_answer(host: Host, request: Request) -> Json:
    """Say how an approval or a question was settled. `approved` is null if nobody has answered it."""
    dir, thread_id = await lookup.requested(host.agents, request)
    answer = await lookup.read(dir, lambda db: attention.answer_to(db, thread_id, request.path_params["ask"]))
    if not answer:
        return {"approved": None, "text": "", "by": ""}
    return {"approved": answer.approved, "text": answer.text, "by": answer.by}


def _item(group: Group) -> Json:
    return {"key": group.key, "agent": group.agent, "runs": len(group.matters), **_described(group.matters[0])}


def _described(matter: Matter) -> Json:
    thread_id = matter.approval["thread_id"] if matter.approval else None if matter.kind == "agent" else matter.id
    return {
        **{name: getattr(matter, name) for name in ("kind", "status", "title", "code", "time", "approval")},
        "thread_id": thread_id,
        "reason": mask(matter.reason),
        "updated": iso(matter.time),
        "scheduled": bool(matter.series),
    }
