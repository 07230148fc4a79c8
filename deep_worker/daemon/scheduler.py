"""Starting the runs of schedules: once for each due time, whatever crashes."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import defaultdict
from sqlite3 import Connection

from deep_worker import clock
from deep_worker.agent.agent import Agent
from deep_worker.agent.inbox import agent_is_stopped
from deep_worker.agent.registry import Registry
from deep_worker.config.paths import AgentDir, new_id
from deep_worker.daemon import schedule_times
from deep_worker.errors import Conflict, DeepWorkerError
from deep_worker.log.state import ThreadRow
from deep_worker.store import log as sql
from deep_worker.store import schedules as stored
from deep_worker.store.schedules import Run, Schedule
from deep_worker.store.seals import Damaged

MAX_SCHEDULES = 200  # of one agent
_RETRY_SECONDS = 30.0

logger = logging.getLogger(__name__)


class Scheduler:
    """Schedules live in files alone. In memory there is one timer for each running agent that has something due."""

    def __init__(self, agents: Registry) -> None:
        self._agents = agents
        self._editing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._timers: dict[str, asyncio.Task[None]] = {}
        self._looking: set[asyncio.Task[None]] = set()

    def clock(self) -> float:
        return time.time()

    async def add(self, dir: AgentDir, schedule: Schedule) -> Schedule:
        """Adding an id again changes nothing, so a client may repeat a request that got no answer."""
        async with self._editing[dir.name]:
            schedules = await asyncio.to_thread(stored.load, dir)
            if known := next((other for other in schedules if other.id == schedule.id), None):
                return known
            if len(schedules) >= MAX_SCHEDULES:
                raise Conflict(f"Agent {dir.name} has {MAX_SCHEDULES} schedules. Remove one with: dwcli schedule rm ID")
            try:
                await asyncio.to_thread(stored.save, dir, [*schedules, schedule])
            except OSError as error:
                raise DeepWorkerError(f"The schedule was not added. {_unsaved(dir, error)}") from None
        self.look_soon(dir.name)
        return schedule

    async def remove(self, dir: AgentDir, id: str) -> None:
        async with self._editing[dir.name]:
            await asyncio.to_thread(stored.remove, dir, id)

    async def pause(self, dir: AgentDir, id: str) -> None:
        async with self._editing[dir.name]:
            await asyncio.to_thread(stored.pause, dir, id)

    async def resume(self, dir: AgentDir, id: str) -> Schedule:
        """Pass over the times that came during the pause. A task that is due only once still gets its run."""
        async with self._editing[dir.name]:
            schedules = await asyncio.to_thread(stored.load, dir)
            schedule, now = stored.pick(schedules, id), self.clock()
            if schedule.paused and schedule.kind != "at" and (due := schedule.next) is not None and due <= now:
                schedule.next = schedule_times.following(schedule.kind, schedule.when, schedule.timezone, due, now)
            schedule.paused = False
            await asyncio.to_thread(stored.save, dir, schedules)
        self.look_soon(dir.name)
        return schedule

    async def run_now(self, dir: AgentDir, id: str, by: str = "") -> str:
        """Start one more run in the name of `by`, and return its thread's id. The due times and a pause stay."""
        async with self._editing[dir.name]:
            if (agent := self._agents.require_running(dir.name)).stopped:
                raise agent_is_stopped(dir.name)
            schedules = await asyncio.to_thread(stored.load, dir)
            schedule = stored.pick(schedules, id)
            before = schedule.last, schedule.skipped, schedule.problem
            if not (run := schedule.last) or run.handed_over:  # else the run that could not start is tried again
                if run and (problem := await _blocked_by(agent, run.thread_id)):
                    raise Conflict(f"No run was started. {problem}")
                run = Run(self.clock(), new_id(), by=by)
                schedule.last, schedule.skipped, schedule.problem = run, 0, ""
                await asyncio.to_thread(stored.save, dir, schedules)
            await self._hand_over(agent, schedule, schedules)
            if not run.handed_over:  # whoever is told of a failure must not get the run later
                problem = schedule.problem
                schedule.last, schedule.skipped, schedule.problem = before
                await asyncio.to_thread(stored.save, dir, schedules)
                raise Conflict(f"No run was started. {problem}")
            return run.thread_id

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
            wait: float | None = _RETRY_SECONDS
            try:
                wait = await self._start_due(agent)
                self._agents.schedule_trouble.pop(name, None)
            except (DeepWorkerError, OSError) as error:  # the file is as it was, so what is due stays due
                trouble = str(error) if isinstance(error, DeepWorkerError) else _unsaved(agent.dir, error)
                if self._agents.schedule_trouble.get(name) != trouble:
                    logger.error("The schedules of %s: %s", name, trouble)
                self._agents.schedule_trouble[name] = trouble
            finally:
                self._agents.feeds.activity.changed(agent=name)
                if wait is not None:
                    self._timers[name] = asyncio.create_task(self._look_at(name, time.time() + wait))

    async def _look_at(self, name: str, when: float) -> None:
        await clock.sleep_until(when)
        self.look_soon(name)

    async def _start_due(self, agent: Agent) -> float | None:
        """Start the runs that are due, and return the seconds until the next look, if one is needed."""
        schedules = await asyncio.to_thread(stored.load, agent.dir)
        live = [schedule for schedule in schedules if not schedule.paused]
        for schedule in live:
            await self._hand_over(agent, schedule, schedules)  # a run that a crash or a failure kept from starting
            if schedule.next is not None and schedule.next <= (now := self.clock()):
                await self._advance(agent, schedule, schedule.next, now)
                await asyncio.to_thread(stored.save, agent.dir, schedules)
                await self._hand_over(agent, schedule, schedules)
        waits = [schedule.next - self.clock() for schedule in live if schedule.next is not None]
        waits += [_RETRY_SECONDS for schedule in live if schedule.last and not schedule.last.handed_over]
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
        by = schedule.by if run.by is None else run.by
        try:
            await agent.inbox.start_scheduled(run.thread_id, schedule.task, schedule.overrides(), by)
        except DeepWorkerError as error:
            schedule.problem = str(error)
        else:
            run.handed_over, schedule.problem = True, ""
            agent.log.write("schedule_started", schedule=schedule.id, thread_id=run.thread_id)
        if not agent.stopped:  # or a memory-only agent's folder may be gone
            await asyncio.to_thread(stored.save, agent.dir, schedules)


def _unsaved(dir: AgentDir, error: OSError) -> str:
    return (
        f"Cannot write {dir.schedules}: {error.strerror}. Check that the disk has room and that the folder is writable."
    )


async def _blocked_by(agent: Agent, thread_id: str) -> str | None:
    """Say why no run may follow this one yet: it is unfinished, or the next would pause for the same cause."""

    def read(db: Connection) -> tuple[ThreadRow | None, bool, sql.ThreadSettings]:
        return sql.read_row(db, thread_id), bool(sql.read_inbox(db, thread_id)), sql.read_settings(db, thread_id)

    try:
        row, queued, overrides = await agent.store.run(read)
    except Damaged:  # it cannot go on unless it is open already, and must not hold back later runs
        return "The last run has not ended." if thread_id in agent.threads.runners else None
    if not row:
        return None
    if row.unfinished or queued:
        return f"The last run has not ended. {row.reason if row.unfinished else ''}".rstrip()
    settings = agent.settings.current(overrides)
    if row.code != "no_model" or not (problem := settings.model_problem(agent.name, thread_id)):
        return None
    return problem + " For later runs, remove the schedule and add it again." * bool(overrides.environment)
