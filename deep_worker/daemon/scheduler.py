"""Starting the runs of schedules: once for each due time, whatever crashes."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from sqlite3 import Connection

from deep_worker.agent.agent import Agent
from deep_worker.agent.registry import Registry
from deep_worker.config.paths import AgentDir, new_id
from deep_worker.daemon import schedule_times
from deep_worker.errors import Conflict, DeepWorkerError
from deep_worker.store import log as sql
from deep_worker.store import schedules as stored
from deep_worker.store import spend
from deep_worker.store.schedules import Run, Schedule

MAX_SCHEDULES = 200  # of one agent
_LONGEST_SLEEP = 30.0  # timers stand still while the machine sleeps, and do not follow a clock that is set

logger = logging.getLogger(__name__)


class Scheduler:
    """Schedules live in files alone. In memory there is one timer for each running agent that has something due."""

    def __init__(self, agents: Registry, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self._agents = agents
        self._editing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._looking: set[asyncio.Task[None]] = set()

    async def add(self, dir: AgentDir, schedule: Schedule) -> Schedule:
        """Adding an id again changes nothing, so a client may repeat a request that got no answer."""
        async with self._editing[dir.name]:
            schedules = await asyncio.to_thread(stored.load, dir)
            if known := next((other for other in schedules if other.id == schedule.id), None):
                return known
            if len(schedules) >= MAX_SCHEDULES:
                raise Conflict(f"Agent {dir.name} has {MAX_SCHEDULES} schedules. Remove one with: dwcli schedule rm ID")
            await asyncio.to_thread(stored.save, dir, [*schedules, schedule])
        self.look_soon(dir.name)
        return schedule

    async def remove(self, dir: AgentDir, id: str) -> None:
        async with self._editing[dir.name]:
            await asyncio.to_thread(stored.remove, dir, id)

    def look_soon(self, name: str) -> None:
        task = asyncio.create_task(self.look(name))
        self._looking.add(task)
        task.add_done_callback(self._looking.discard)

    async def look(self, name: str) -> None:
        """Start what is due for an agent, and set its timer."""
        async with self._editing[name]:
            if timer := self._timers.pop(name, None):
                timer.cancel()
            agent = self._agents.running.get(name)
            if not agent or agent.stopped:
                return
            try:
                wait = await self._start_due(agent)
            except (DeepWorkerError, OSError) as error:
                logger.error("The schedules of %s: %s", name, error)
                wait = _LONGEST_SLEEP
            if wait is not None:
                loop = asyncio.get_running_loop()
                self._timers[name] = loop.call_later(min(wait, _LONGEST_SLEEP), self.look_soon, name)

    async def _start_due(self, agent: Agent) -> float | None:
        """Start the runs that are due, and return the seconds until the next look, if one is needed."""
        schedules = await asyncio.to_thread(stored.load, agent.dir)
        for schedule in schedules:
            await self._hand_over(agent, schedule, schedules)  # a run that a crash or a failure kept from starting
            if schedule.next is not None and schedule.next <= (now := self.clock()):
                await self._advance(agent, schedule, schedule.next, now)
                await asyncio.to_thread(stored.save, agent.dir, schedules)
                await self._hand_over(agent, schedule, schedules)
        waits = [schedule.next - self.clock() for schedule in schedules if schedule.next is not None]
        waits += [_LONGEST_SLEEP for schedule in schedules if schedule.last and not schedule.last.handed_over]
        return min(waits, default=None)

    async def _advance(self, agent: Agent, schedule: Schedule, due: float, now: float) -> None:
        """Move on to the next due time, and record a new run unless the last one blocks it."""
        schedule.next = schedule_times.following(schedule.kind, schedule.when, schedule.timezone, due, now)
        if schedule.last and not schedule.last.handed_over:
            schedule.skipped += 1
        elif schedule.last and (problem := await _blocked_by(agent, schedule.last.thread_id)):
            schedule.skipped, schedule.problem = schedule.skipped + 1, problem
            agent.log.write("schedule_skipped", schedule=schedule.id, reason=problem)
        else:
            schedule.last, schedule.skipped, schedule.problem = Run(due, new_id()), 0, ""

    async def _hand_over(self, agent: Agent, schedule: Schedule, schedules: list[Schedule]) -> None:
        if not (run := schedule.last) or run.handed_over:
            return
        try:
            await agent.inbox.start_scheduled(run.thread_id, schedule.task, overrides_of(schedule))
        except DeepWorkerError as error:
            schedule.problem = str(error)
        else:
            run.handed_over, schedule.problem = True, ""
            agent.log.write("schedule_started", schedule=schedule.id, thread_id=run.thread_id)
        if not agent.stopped:  # or a memory-only agent's folder may be gone
            await asyncio.to_thread(stored.save, agent.dir, schedules)


def overrides_of(schedule: Schedule) -> sql.ThreadSettings:
    """Only the schedules of the default agent have a folder and an environment of their own."""
    return sql.ThreadSettings({"dir": schedule.dir} if schedule.dir else {}, schedule.environment)


async def _blocked_by(agent: Agent, thread_id: str) -> str | None:
    """Say why no run may follow this one yet: it is unfinished, or the next would pause for the same cause."""

    def read(db: Connection) -> tuple[str, str, sql.ThreadSettings, float]:
        row = sql.read_row(db, thread_id)
        status = "running" if row and (row.unfinished or sql.read_inbox(db, thread_id)) else row and row.status
        return status or "", row.code if row else "", sql.read_settings(db, thread_id), spend.of_today(db)

    status, code, overrides, spent = await agent.store.run(read)
    settings = agent.settings.current(overrides)
    if status == "running":
        return "The last run has not ended."
    if code == "daily_budget" and settings.daily_budget and round(spent, 9) >= settings.daily_budget:
        return "Today's budget is spent."
    if code != "no_model" or not (problem := settings.model_problem(agent.name, thread_id)):
        return None
    return problem + " For later runs, remove the schedule and add it again." * bool(overrides.environment)
