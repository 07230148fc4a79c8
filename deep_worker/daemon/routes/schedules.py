"""The routes of `dwcli schedule`, and of the dashboard's page of schedules."""

from __future__ import annotations

import asyncio
from typing import Literal, cast

from pydantic import Field
from starlette.requests import Request

from deep_worker.agent.agent import Agent
from deep_worker.agent.commands.arguments import may_be_command
from deep_worker.client import answers
from deep_worker.config.paths import DEFAULT_AGENT, AgentDir, iso
from deep_worker.config.settings import describe
from deep_worker.daemon import schedule_times
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Body, Routes
from deep_worker.daemon.http.visitors import visitor_of
from deep_worker.daemon.lookup import THREAD_ID
from deep_worker.daemon.routes.bodies import FromCaller
from deep_worker.errors import Refused
from deep_worker.log.events import Json
from deep_worker.safety.secrets import learn, mask_value
from deep_worker.store import schedules as stored
from deep_worker.store.log import ThreadSettings
from deep_worker.store.schedules import Schedule

MAX_TASK_CHARS = 50_000

routes = Routes()


class Timed(Body):
    id: str = Field(pattern=f"^{THREAD_ID.pattern}$")
    task: str
    kind: Literal["every", "cron", "at"]
    when: str = Field(max_length=200)
    timezone: str = Field(max_length=200)


class Add(Timed, FromCaller):
    pass


class AddPlain(Timed):
    agent: str


@routes.post("/internal/agents/{name}/schedules", Audience.SOCKET)
async def add(host: Host, request: Request, body: Add) -> answers.ScheduleAdded:
    schedule = await _drafted(body, host.scheduler.clock())
    caller, name = body.caller(), request.path_params["name"]
    started = name not in host.agents.running
    agent = await host.ensure(name, caller)
    learn(host.agents.config.current(), caller.env)
    own = await agent.settings.for_thread(caller, ThreadSettings(), is_new=True)
    if caller.flags:  # a mistake is refused now, and not at night
        await agent.builder.check(agent.settings.current(own))
    if may_be_command(body.task):  # and so is a misspelt command
        await (await agent.inbox.catalog(body.id, caller)).expand(body.task)
    notes = [f"Agent {name} was stopped, and is now running."] if started and name != DEFAULT_AGENT else []
    return await _store(host, agent, schedule, own, notes)


@routes.post("/internal/schedules", Audience.DASHBOARD, role="operator")
async def add_plain(host: Host, request: Request, body: AddPlain) -> Json:
    """Add a schedule that runs with its agent's saved settings alone. A stopped agent stays stopped."""
    schedule = await _drafted(body, host.scheduler.clock())
    schedule.by = visitor_of(request.scope).name
    if may_be_command(body.task):  # a command's file can allow tools and choose a model
        raise Refused("This task reads as a /command. Begin it with a word, or add it with: dwcli schedule add")
    async with host.agents.locked(host.agents.find(body.agent)) as agent:
        learn(host.agents.config.current(), {})
        own = await agent.settings.for_thread(None, ThreadSettings(), is_new=True)
        added = await _store(host, agent, schedule, own, [])
    return {"id": added["id"], "agent": added["agent"], "notes": mask_value(added["notes"])}


async def _drafted(body: Timed, now: float) -> Schedule:
    if not body.task.strip():
        raise Refused("The task is empty. Say what the agent should do.")
    if len(body.task) > MAX_TASK_CHARS:
        raise Refused(f"A scheduled task has at most {MAX_TASK_CHARS:,} characters. Put it in a file, and name that.")
    zone = await asyncio.to_thread(schedule_times.zone_named, body.timezone)
    when, due = schedule_times.first(body.kind, body.when, zone, now)
    return Schedule(body.id, body.task, body.kind, when, zone, now, due)


async def _store(
    host: Host, agent: Agent, schedule: Schedule, own: ThreadSettings, notes: list[str]
) -> answers.ScheduleAdded:
    schedule.task, schedule.flags = mask_value(schedule.task), dict(own.flags)
    schedule.dir, schedule.environment = schedule.flags.pop("dir", None) or "", own.environment
    schedule = await host.scheduler.add(agent.dir, schedule)
    described = await asyncio.to_thread(stored.describe, agent.dir, schedule)
    return cast(answers.ScheduleAdded, described | {"notes": notes + _cautions(agent, schedule)})


def _cautions(agent: Agent, schedule: Schedule) -> list[str]:
    """Say what would surprise someone who now walks away."""
    settings = agent.settings.current(schedule.overrides())
    cautions = [problem] if (problem := settings.model_problem(agent.name)) else []
    if agent.dir.memory_only:
        cautions.append("The agent is memory-only, so this schedule ends when it stops.")
    if settings.plan:
        cautions.append("With --plan, each run waits until you accept its plan.")
    elif settings.confirm_shell and not (settings.sandbox or settings.skip_permissions or settings.unattended):
        cautions.append(
            "A run waits for your approval of a command that no rule allows, and later runs are skipped meanwhile. "
            "--unattended or --sandbox avoids that."
        )
    if schedule.kind != "at" and not settings.daily_budget:
        cautions.append(f"Nothing caps the total spend. Set a cap: deep-worker {agent.name} --restart --daily-budget 5")
    return cautions


@routes.get("/internal/schedules", Audience.DASHBOARD, role="viewer")
async def list_all(host: Host, request: Request) -> Json:
    """A schedule's flags are only named, since a value such as an address to notify may hold a secret."""
    found, problems = await asyncio.to_thread(lambda: stored.report(host.agents.dirs()))
    for row in found:
        named = dict.fromkeys(flag.split()[0] for flag in describe(row["flags"]))
        row |= {"flags": list(named), "active": row["agent"] in host.agents.running}
    return {"schedules": mask_value(found), "problems": problems}


@routes.post("/internal/schedules/{id}/remove", Audience.DASHBOARD, role="operator")
async def remove(host: Host, request: Request) -> answers.ScheduleId:
    dir, id = await _named(host, request)
    await host.scheduler.remove(dir, id)
    return {"id": id, "agent": dir.name}


@routes.post("/internal/schedules/{id}/pause", Audience.DASHBOARD, role="operator")
async def pause(host: Host, request: Request) -> answers.ScheduleId:
    dir, id = await _named(host, request)
    await host.scheduler.pause(dir, id)
    return {"id": id, "agent": dir.name}


@routes.post("/internal/schedules/{id}/resume", Audience.DASHBOARD, role="operator")
async def resume(host: Host, request: Request) -> answers.ScheduleResumed:
    dir, id = await _named(host, request)
    due = (await host.scheduler.resume(dir, id)).next
    next_run = None if due is None else iso(max(due, host.scheduler.clock()))
    return {"id": id, "agent": dir.name, "next_run": next_run, "active": dir.name in host.agents.running}


@routes.post("/internal/schedules/{id}/run", Audience.DASHBOARD, role="operator")
async def run_now(host: Host, request: Request) -> answers.ScheduleRun:
    dir, id = await _named(host, request)
    thread_id = await host.scheduler.run_now(dir, id, visitor_of(request.scope).name)
    return {"id": id, "agent": dir.name, "thread_id": thread_id}


async def _named(host: Host, request: Request) -> tuple[AgentDir, str]:
    return await asyncio.to_thread(lambda: stored.find(host.agents.dirs(), request.path_params["id"]))
