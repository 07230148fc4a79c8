"""Starting, stopping and reconfiguring the daemon's agents."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from deep_worker import clock
from deep_worker.agent import launch
from deep_worker.agent.agent import STOPPED, Agent
from deep_worker.agent.environments import Environments, saved_part
from deep_worker.agent.registry import Registry
from deep_worker.agent.settings import Caller
from deep_worker.client import answers
from deep_worker.config.hosts import lacks_folder
from deep_worker.config.paths import (
    DEFAULT_AGENT,
    AgentDir,
    Home,
    check_agent_name,
    make_private_dir,
    unknown_agent,
    unlock,
)
from deep_worker.config.settings import ENVIRONMENT_ID, Flags, Settings, merge
from deep_worker.daemon import erasure
from deep_worker.daemon.attention import Attention
from deep_worker.daemon.scheduler import Scheduler
from deep_worker.errors import Conflict, DeepWorkerError
from deep_worker.store import metadata

_WAKE_RETRY_SECONDS = 10.0


class Host:
    def __init__(self, home: Home, environments: Environments) -> None:
        self.home, self.agents = home, Registry(home, environments)
        self.scheduler = Scheduler(self.agents)
        self.attention = Attention(self.agents)
        self.closing = False
        self._waking: set[asyncio.Task[None]] = set()

    async def start(
        self, name: str, caller: Caller, restart: bool = False, clean: bool = False, in_passing: bool = False
    ) -> answers.AgentStarted:
        """Start an agent. One that a command starts `in_passing`, to speak to it, keeps its own environment."""
        agents = self.agents
        async with agents.lock(check_agent_name(name)):
            if self.closing:
                raise Conflict("The daemon is shutting down. Run the command again.")
            old = agents.running.get(name)
            if old and not restart:
                if clean:
                    raise Conflict(f"Agent {name} is running. Stop it before --clean, or add --restart.")
                await agents.environments.offer(caller.env, old.settings.current().env)
                launch.refuse_different(old.settings, caller)
                return await self.report(old.dir, "running", launch.unused_key(old.settings.current(), caller))
            plan = await asyncio.to_thread(self.plan, name, caller, restart)
            saved = plan.earlier if in_passing and ENVIRONMENT_ID in plan.earlier else None
            if not saved:
                await agents.environments.keep(plan.env)
            agent = agents.make(self.home.agent(name, plan.memory_only), plan.flags, saved or saved_part(plan.env))
            await agents.environments.offer(caller.env, agent.settings.current().env)
            await agent.builder.check(agent.settings.current())
            if clean:
                from deep_worker.worktrees.removing import require_merged

                await asyncio.to_thread(require_merged, agent.dir)
            interrupted = await self._stop(old, "The agent was restarted.", for_good=False) if old else []
            if clean:
                await erasure.erase_history(agent.dir, agents.feeds)
            report = await self._run(agent, "restarted" if old else "started")
            warnings = [*launch.cautions(agent.settings, caller), *report["warnings"]]
            return {**report, "dropped": plan.dropped, "warnings": warnings, "interrupted": interrupted}

    async def start_as_saved(self, name: str) -> answers.AgentStarted:
        """Start an agent with exactly its saved settings and its kept environment. No caller adds anything."""
        dir = self.agents.find(name)
        async with self.agents.lock(name):
            if self.closing:
                raise Conflict("The daemon is shutting down. Start it again with: dwcli web")
            if name in self.agents.running:
                return await self.report(dir, "running")
            saved = await asyncio.to_thread(metadata.load, dir)
            if not saved or "dir" not in saved.flags:
                raise Conflict(f"Agent {name} has no saved settings. Start it in its folder with: deep-worker {name}")
            agent = self.agents.make(dir, saved.flags, saved.environment)
            await agent.builder.check(agent.settings.current())
            return await self._run(agent, "started")

    async def _run(self, agent: Agent, outcome: str) -> answers.AgentStarted:
        await agent.end_leftover_turns()
        await asyncio.to_thread(_claim, agent)
        self.agents.running[agent.name] = agent
        agent.log.write("agent_started", dir=agent.settings.flags["dir"])
        notes, warnings = await agent.builder.prepare()
        await self.wake(agent)
        await agent.log.flush()
        return {**await self.report(agent.dir, outcome, notes), "warnings": warnings}

    async def ensure(self, name: str, caller: Caller) -> Agent:
        """Return the running agent. A stopped one starts with its saved settings, and `default` is created."""
        if name not in self.agents.running:
            if name != DEFAULT_AGENT:
                self.agents.find(name)
            cwd = lacks_folder(caller.env, caller.cwd) and caller.flags.get("dir")
            await self.start(name, Caller(cwd or caller.cwd, caller.env, {}), in_passing=name != DEFAULT_AGENT)
        return self.agents.running[name]

    async def wake(self, agent: Agent) -> None:
        if agent.dir.schedules.exists():
            self.scheduler.look_soon(agent.name)
        try:
            await self._take_up_work(agent)
        except DeepWorkerError:
            self._waking.add(task := asyncio.create_task(self._wake_later(agent)))
            task.add_done_callback(self._waking.discard)
            raise

    async def _wake_later(self, agent: Agent) -> None:
        """Take up the agent's unfinished turns and queued mail once its store can be used again."""
        while not agent.stopped:
            await clock.sleep_until(time.time() + _WAKE_RETRY_SECONDS)
            async with self.agents.lock(agent.name):
                with suppress(DeepWorkerError):
                    if not agent.stopped:
                        await self._take_up_work(agent)
                        return

    async def _take_up_work(self, agent: Agent) -> None:
        try:
            await agent.wake()
        except DeepWorkerError as error:
            self.agents.unwoken[agent.name] = str(error)
            raise
        self.agents.unwoken.pop(agent.name, None)

    async def stop(self, name: str) -> answers.AgentStopped:
        dir = self.agents.find(name)
        async with self.agents.lock(name):
            if agent := self.agents.running.get(name):
                return {"was_running": True, "interrupted": await self._stop(agent, STOPPED)}
            await asyncio.to_thread(metadata.mark_stopped, dir)  # an earlier stop may not have been saved
            return {"was_running": False, "interrupted": []}

    async def stop_all(self) -> list[str]:
        """Stop every agent that can be stopped, and only then raise for those that could not."""
        self.closing = True
        names = list(self.agents.running)
        reports = dict(zip(names, await asyncio.gather(*map(self.stop, names), return_exceptions=True), strict=True))
        if failed := [f"Agent {name}: {error}" for name, error in reports.items() if isinstance(error, BaseException)]:
            raise DeepWorkerError(" ".join(["The daemon ends, but not every stop is complete.", *failed]))
        return [id for report in reports.values() if isinstance(report, dict) for id in report["interrupted"]]

    async def suspend_all(self) -> None:
        """Leave every agent for the next daemon to bring back."""
        self.closing = True
        await asyncio.gather(*(agent.suspend() for agent in self.agents.running.values()))

    async def change_flags(
        self, dir: AgentDir, given: Flags, combine: Callable[[Flags, Flags], Flags] = merge
    ) -> Agent:
        """Change and save an agent's settings without a restart. Its turns get them at their next step."""
        async with self.agents.locked(dir) as agent:
            flags = combine(agent.settings.flags, given)
            agent.toolbox.turn_ending(Settings(flags, agent.settings.saved, self.agents.config.current()))
            await asyncio.to_thread(
                metadata.save, dir, agent.settings.metadata(not agent.stopped)._replace(flags=flags)
            )
            agent.settings.flags = flags
            return agent

    def plan(self, name: str, caller: Caller, restart: bool) -> launch.Launch:
        launch.refuse_twin(name, {*self.agents.running, *(path.name for path in self.home.root.iterdir())})
        old = self.agents.running.get(name)
        saved = metadata.load(old.dir if old else self.home.agent(name))
        if restart and not saved:
            raise unknown_agent(name, [dir.name for dir in self.agents.dirs()])
        return launch.plan(self.home.agent(name), caller, saved, restart, self.agents.config.current())

    async def report(self, dir: AgentDir, outcome: str, notes: Sequence[str] = ()) -> answers.AgentStarted:
        status = await asyncio.to_thread(self.agents.status, dir)
        return {
            "agent": status,
            "outcome": outcome,
            "dropped": [],
            "notes": [*notes],
            "warnings": [],
            "interrupted": [],
        }

    async def _stop(self, agent: Agent, reason: str, for_good: bool = True) -> list[str]:
        lasting = for_good and not agent.dir.memory_only
        if lasting:
            with suppress(DeepWorkerError):  # saved first, so that the work stays stopped after a crash in the middle
                await asyncio.to_thread(_save_stop, agent)
        agent.log.write("agent_stopped")
        try:
            interrupted = await agent.stop(reason)
            del self.agents.running[agent.name]
            self.agents.schedule_trouble.pop(agent.name, None)
        finally:
            await agent.end_processes()
        if agent.dir.memory_only:
            await erasure.erase_scratch(agent.dir, self.agents.feeds)
        if lasting:
            with suppress(metadata.Unreadable):  # then no daemon can start it
                await asyncio.to_thread(metadata.mark_stopped, agent.dir)  # raises if it still cannot be saved
        return interrupted


def _save_stop(agent: Agent) -> None:
    if agent.dir.path.exists():  # a folder that the user removed is not made again
        try:
            metadata.save(agent.dir, agent.settings.metadata(running=False))
        except OSError:
            metadata.mark_stopped(agent.dir)


def _claim(agent: Agent) -> None:
    """Mark the agent as the daemon's, unless a Python program has it open."""
    make_private_dir(agent.dir.path)
    lock = agent.dir.try_lock()
    if lock is None:
        raise Conflict(f"Another process is using agent {agent.name}. Wait for it to finish, or use another name.")
    try:
        metadata.save(agent.dir, agent.settings.metadata(running=True))
    finally:
        unlock(lock)
