"""The agents of one state folder: starting, stopping and bringing them back."""

from __future__ import annotations

import asyncio
import logging
import os
import shutil
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from deep_worker.agent import launch
from deep_worker.agent.agent import Agent, Caller
from deep_worker.config.file import ConfigFile, Env
from deep_worker.config.paths import DEFAULT_AGENT, AgentDir, Home, check_agent_name, make_private_dir, unknown_agent
from deep_worker.config.settings import Flags, Settings, merge, restore_environment, saved_environment
from deep_worker.daemon.mail import HostPost
from deep_worker.daemon.scheduler import Scheduler
from deep_worker.engine.threads import Feeds, Threads
from deep_worker.errors import Conflict, DeepWorkerError, Refused
from deep_worker.safety.secrets import learn
from deep_worker.store import log as sql
from deep_worker.store import metadata
from deep_worker.store.metadata import Metadata
from deep_worker.store.reader import list_threads
from deep_worker.store.schema import reading

STOPPED = "The agent was stopped."

logger = logging.getLogger(__name__)


class Host:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.config = ConfigFile(home)
        self.feeds = Feeds()
        self.running: dict[str, Agent] = {}
        self.post = HostPost(self)
        self.scheduler = Scheduler(self)
        self.closing = False
        self._changing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def recover(self) -> None:
        """Bring back every agent that was not stopped on purpose, with its unfinished turns."""
        with suppress(Refused):  # a bad config.json is reported to whoever uses it
            learn(self.config.current(), os.environ)
        # All are in place before any works, as the first thing that one does may be to mail another.
        for dir in await asyncio.to_thread(self.home.agents, True):
            with _logging_failure(dir):
                await self._bring_back(dir)
        for agent in list(self.running.values()):
            with _logging_failure(agent.dir):
                await self._wake(agent)

    async def start(self, name: str, caller: Caller, restart: bool = False, clean: bool = False) -> dict[str, Any]:
        async with self._changing[check_agent_name(name).lower()]:
            if self.closing:
                raise Conflict("The daemon is shutting down. Run the command again.")
            old = self.running.get(name)
            if old and not restart:
                if clean:
                    raise Conflict(f"Agent {name} is running. Stop it before --clean, or add --restart.")
                launch.refuse_different(old, caller)
                return _report(self.describe(old.dir), "running") | {"notes": launch.unheeded(old.settings(), caller)}
            plan = await asyncio.to_thread(self.plan, name, caller, old, restart)
            agent = self._make(self.home.agent(name, plan.memory_only), plan.flags, plan.env)
            await agent.check()
            interrupted = await self._stop(old, "The agent was restarted.", for_good=False) if old else []
            if clean:
                await self._tell_gone(agent.dir)
                await asyncio.to_thread(_erase_history, agent.dir)
            await self._settle(agent)
            await asyncio.to_thread(_claim, agent.dir, Metadata(plan.flags, saved_environment(plan.env), True))
            self.running[name] = agent
            agent.threads.agent_log.write("agent_started", dir=plan.flags["dir"])
            notes, warnings = await agent.equipment.prepare(agent.settings(), agent.env)
            await self._wake(agent)
            await agent.threads.agent_log.flush()
            report = _report(self.describe(agent.dir), "restarted" if old else "started")
            warnings = plan.warnings + warnings
            return report | {"dropped": plan.dropped, "notes": notes, "warnings": warnings, "interrupted": interrupted}

    async def ensure(self, name: str, caller: Caller) -> Agent:
        """The running agent. A stopped one starts with its saved settings, and `default` is created."""
        if name not in self.running:
            if name != DEFAULT_AGENT:
                self.find(name)
            await self.start(name, Caller(caller.cwd, caller.env, {}))
        return self.running[name]

    async def stop(self, name: str) -> dict[str, Any]:
        async with self._changing[self.find(name).name.lower()]:
            agent = self.running.get(name)
            return {
                "was_running": bool(agent),
                "interrupted": await self._stop(agent, STOPPED) if agent else [],
            }

    @asynccontextmanager
    async def maintaining(self, dir: AgentDir) -> AsyncIterator[Threads]:
        """An agent's store and threads, whether it runs or not. It neither starts nor stops meanwhile."""
        async with self._changing[dir.name.lower()]:
            agent = self.running.get(dir.name) or Agent(dir, {}, {}, self.config, self.feeds)
            try:
                yield agent.threads
            finally:
                await agent.threads.close()

    @asynccontextmanager
    async def holding(self, dir: AgentDir) -> AsyncIterator[Agent]:
        """As `maintaining`, with the agent's settings."""
        async with self._changing[dir.name.lower()]:
            agent = self.agent(dir)
            try:
                yield agent
            finally:
                if agent.stopped:
                    await agent.threads.close()

    async def change_flags(
        self, dir: AgentDir, given: Flags, combine: Callable[[Flags, Flags], Flags] = merge
    ) -> Agent:
        """Change and save an agent's settings without a restart. Its turns get them at their next step."""
        async with self.holding(dir) as agent:
            flags = combine(agent.flags, given)
            agent.equipment.declarations(Settings(flags, agent.env, self.config.current()))
            await asyncio.to_thread(
                metadata.save, dir, Metadata(flags, saved_environment(agent.env), not agent.stopped)
            )
            agent.flags = flags
            return agent

    async def stop_all(self) -> list[str]:
        self.closing = True
        reports = await asyncio.gather(*map(self.stop, list(self.running)), return_exceptions=True)
        return [id for report in reports if isinstance(report, dict) for id in report["interrupted"]]

    async def suspend_all(self) -> None:
        """Leave every agent for the next daemon to bring back."""
        self.closing = True
        await asyncio.gather(*(agent.suspend() for agent in self.running.values()))

    async def config_changed(self) -> list[str]:
        """Go on with the turns that lacked a key or a model, and now have it."""
        resumed = []
        for agent in list(self.running.values()):
            with _logging_failure(agent.dir):
                for thread_id, own in await asyncio.to_thread(_lacking_a_model, agent.dir):
                    if not agent.settings(thread_id, own).model_problem() and await agent.resume(thread_id):
                        resumed.append(thread_id)
        return resumed

    def find(self, name: str) -> AgentDir:
        if agent := self.running.get(name):
            return agent.dir
        known = self.home.agents(with_memory_only=True)
        for dir in known:
            if dir.name == name:
                return dir
        raise unknown_agent(name, [dir.name for dir in known])

    def agent(self, dir: AgentDir) -> Agent:
        """The running agent, or a stopped one with its saved settings."""
        if agent := self.running.get(dir.name):
            return agent
        saved = metadata.load(dir) or Metadata({}, {}, False)
        agent = self._make(dir, saved.flags, saved.environment)
        agent.stopped = True
        return agent

    def describe_all(self) -> list[dict[str, Any]]:
        return [self.describe(dir) for dir in self.home.agents(with_memory_only=True)]

    def describe(self, dir: AgentDir) -> dict[str, Any]:
        agent = self.running.get(dir.name)
        rows = [runner.thread.row for runner in list(agent.threads.runners.values())] if agent else []
        held = sql.only_waiting((row.parent_id, row.id, row.status) for row in rows if row.unfinished)
        working = sum(row.status == "running" and row.id not in held for row in rows)
        waiting = sum(row.status == "waiting" for row in rows)
        state = "stopped" if not agent else "waiting" if waiting else "working" if working else "idle"
        described = {
            "name": dir.name,
            "state": state,
            "working": working,
            "waiting": waiting,
            "memory_only": dir.memory_only,
        }
        try:
            settings = self.agent(dir).settings()
        except DeepWorkerError as error:
            return described | {"dir": None, "provider": None, "model": None, "problem": str(error)}
        return described | {"dir": settings.dir, "provider": settings.provider, "model": settings.model}

    def plan(self, name: str, caller: Caller, old: Agent | None, restart: bool) -> launch.Launch:
        names = {*self.running, *(path.name for path in self.home.root.iterdir())}
        if twin := next((other for other in names if other != name and other.lower() == name.lower()), None):
            raise Refused(f"{name!r} differs from the agent {twin!r} only in letter case. Use that name, or another.")
        stored = self.home.agent(name)
        saved = metadata.load(old.dir if old else stored)
        if restart and not saved:
            raise unknown_agent(name, [dir.name for dir in self.home.agents(with_memory_only=True)])
        is_stored = stored.metadata.exists() or stored.database.exists()
        return launch.plan(name, caller, saved, is_stored, restart, self.config.current())

    def _make(self, dir: AgentDir, flags: Flags, env: Env) -> Agent:
        return Agent(dir, flags, env, self.config, self.feeds, self.post)

    async def _bring_back(self, dir: AgentDir) -> None:
        if dir.memory_only:
            await self._erase_scratch(self._make(dir, {}, {}))
            return
        saved = metadata.load(dir) or Metadata({}, {}, False)
        agent = self._make(dir, saved.flags, restore_environment(os.environ, saved.environment))
        agent.recovered = True
        if saved.running:
            self.running[agent.name] = agent
            await agent.equipment.end_leftovers()
        else:
            await self._settle(agent)

    async def _stop(self, agent: Agent, reason: str, for_good: bool = True) -> list[str]:
        # Saved first: after a crash in mid-stop, the work must stay stopped.
        saved = Metadata(agent.flags, saved_environment(agent.env), running=not for_good)
        try:
            await asyncio.to_thread(metadata.save, agent.dir, saved)
        except OSError as error:
            logger.error("Agent %s stops, but that could not be saved: %s", agent.name, error)
        agent.threads.agent_log.write("agent_stopped")
        interrupted = await agent.stop(reason)
        del self.running[agent.name]
        await (self._erase_scratch(agent) if agent.dir.memory_only else agent.end_processes())
        return interrupted

    async def _wake(self, agent: Agent) -> None:
        if agent.dir.schedules.exists():
            self.scheduler.look_soon(agent.name)
        for thread_id in await asyncio.to_thread(_with_work, agent.dir):
            async with agent.threads.open(thread_id) as runner:
                await runner.wake()
        await agent.jobs.recover()

    async def _settle(self, agent: Agent) -> None:
        """End the turns that a stopped agent left unfinished: they were stopped on purpose."""
        for thread_id in await asyncio.to_thread(_with_work, agent.dir, waiting=False):
            async with agent.threads.open(thread_id) as runner:
                await runner.stop(STOPPED)
        await agent.threads.close()

    async def _erase_scratch(self, agent: Agent) -> None:
        await agent.end_processes()
        await self._tell_gone(agent.dir)
        await asyncio.to_thread(shutil.rmtree, agent.dir.path, ignore_errors=True)

    async def _tell_gone(self, dir: AgentDir) -> None:
        rows, _ = await asyncio.to_thread(list_threads, [dir])
        self.feeds.tell_gone(row["thread_id"] for row in rows)


@contextmanager
def _logging_failure(dir: AgentDir) -> Iterator[None]:
    """One agent's trouble must not keep the others down."""
    try:
        yield
    except DeepWorkerError as error:
        logger.error("Agent %s: %s", dir.name, error)


def _report(agent: dict[str, Any], outcome: str) -> dict[str, Any]:
    return {"agent": agent, "outcome": outcome, "dropped": [], "notes": [], "warnings": [], "interrupted": []}


def _with_work(dir: AgentDir, waiting: bool = True) -> list[str]:
    if not dir.database.exists():
        return []
    with reading(dir) as db:
        spared = set() if waiting else sql.threads_left_waiting(db)
        return [id for id in sql.threads_with_work(db) if id not in spared]


def _lacking_a_model(dir: AgentDir) -> list[tuple[str, sql.ThreadSettings]]:
    with reading(dir) as db:
        return [(id, sql.read_settings(db, id)) for id in sql.threads_paused_for(db, "no_model")]


def _erase_history(dir: AgentDir) -> None:
    """Remove the threads. The settings, the schedules, the memory file and the skills stay."""
    if not dir.path.exists():
        return
    lock = dir.try_lock()
    if lock is None:
        raise Conflict(f"Another process is using agent {dir.name}. Wait for it to finish.")
    try:
        for name in ("spill", "summaries"):
            shutil.rmtree(dir.path / name, ignore_errors=True)
        for suffix in ("-wal", "-shm", ""):
            dir.database.with_name(dir.database.name + suffix).unlink(missing_ok=True)
    finally:
        os.close(lock)


def _claim(dir: AgentDir, saved: Metadata) -> None:
    """Mark the agent as the daemon's, unless a Python program has it open."""
    make_private_dir(dir.path)
    lock = dir.try_lock()
    if lock is None:
        raise Conflict(f"Another process is using agent {dir.name}. Wait for it to finish, or use another name.")
    try:
        metadata.save(dir, saved)
    finally:
        os.close(lock)
