"""An agent: its parts put together, and its life from start to stop."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial

from deep_worker.agent.changes import Changes
from deep_worker.agent.diagnostics import log_entry
from deep_worker.agent.environments import Environments
from deep_worker.agent.inbox import Inbox
from deep_worker.agent.notifier import Notifier
from deep_worker.agent.runtime_builder import RuntimeBuilder
from deep_worker.agent.settings import agent_settings
from deep_worker.agent.telemetry.tracer import Tracer
from deep_worker.agent.toolbox import Toolbox
from deep_worker.agent.tools.mail import Mailer
from deep_worker.config.file import Env
from deep_worker.config.in_force import ConfigFile
from deep_worker.config.paths import AgentDir
from deep_worker.config.settings import Flags, Settings, overlay
from deep_worker.config.turn_ending import TurnEndingTool
from deep_worker.engine.feed import Feeds
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.snapshots import close_window
from deep_worker.engine.thread import Thread, agent_tag
from deep_worker.engine.threads import Threads
from deep_worker.errors import DeepWorkerError, Refused
from deep_worker.execution.executors import end_tagged
from deep_worker.execution.jobs import Jobs
from deep_worker.log.entries import Entry
from deep_worker.search.indexer import Indexer
from deep_worker.snapshots.service import Snapshots
from deep_worker.store import log as sql
from deep_worker.store.agent_log import AgentLog
from deep_worker.store.schema import reading
from deep_worker.store.seals import Damaged
from deep_worker.store.writer import Store
from deep_worker.tools.base import Tool

STOPPED = "The agent was stopped."


class Agent:
    def __init__(
        self,
        dir: AgentDir,
        flags: Flags,
        saved: Env,
        config: ConfigFile,
        environments: Environments,
        feeds: Feeds,
        mailer: Mailer | None = None,
        tools: Sequence[Tool] = (),
        turn_ending: Sequence[TurnEndingTool] = (),
    ) -> None:
        self.name, self.dir, self.settings = dir.name, dir, agent_settings(dir, flags, saved, config, environments)
        self.store, self.log = Store(dir), AgentLog(dir.log)
        self.notifier = Notifier(
            self.store, self.log, self.settings, self._last_known_settings, lambda id: self.threads.open(id)
        )
        self._indexer = Indexer(self.store, self.log, lambda: not self.threads.runners)
        self._tracer = Tracer(self.settings, self.log, self._open_thread)
        observers = (log_entry, self.notifier.observe, self._index, self._tracer.observe)
        self.snapshots = Snapshots(dir, config.home.root)
        self.jobs: Jobs = Jobs(dir, self._job_ended, partial(close_window, self.snapshots))
        self.threads: Threads = Threads(
            self.store, self.log, feeds, self._runtime, observers, self.jobs, [self.notifier.record], self.snapshots
        )
        self.changes = Changes(self.store, self.threads, self.snapshots)
        self.toolbox = Toolbox(
            self.settings.config.home, self.store, self.log, self.threads, self.jobs, mailer, tools, turn_ending
        )
        self.builder = RuntimeBuilder(self.settings, self.toolbox, self.log)
        self.inbox: Inbox = Inbox(self.settings, self.store, self.threads, self.builder, self.toolbox)

    @property
    def stopped(self) -> bool:
        return self.inbox.closed

    async def wake(self) -> None:
        """Go on with the notifications, the turns, the queued input and the jobs that a crash or a stop left."""
        await self.notifier.recover()
        await self.changes.recover()
        for thread_id in await asyncio.to_thread(self._threads_with_work, waiting=True):
            with suppress(Damaged):  # opening has failed that thread, and the others go on
                async with self.threads.open(thread_id) as runner:
                    await runner.wake()
        await self.jobs.recover()

    async def end_leftover_turns(self) -> None:
        """End the turns and the jobs that are still unfinished although the agent was stopped on purpose."""
        for thread_id in await asyncio.to_thread(self._threads_with_work, waiting=False):
            with suppress(Damaged):
                async with self.threads.open(thread_id) as runner:
                    await runner.stop(STOPPED)
        await self.jobs.close(stop=True)
        await self.release()

    async def stop(self, reason: str) -> list[str]:
        """Interrupt every turn but those that only wait for the user. Returns the threads that were at work."""
        await self.inbox.close()
        async with AsyncExitStack() as held:
            runners = [await held.enter_async_context(self.threads.open(id)) for id in list(self.threads.runners)]
            await asyncio.gather(*(runner.suspend() for runner in runners))
            waiting: set[str] = set()
            if runners and not self.dir.memory_only:
                with suppress(DeepWorkerError):  # a broken store must not keep the agent from stopping
                    waiting = await self.store.run(sql.threads_left_waiting)
            ending = [runner for runner in runners if runner.thread.id not in waiting]
            at_work = [r.thread.id for r in ending if r.thread.row.unfinished and not r.thread.row.parent_id]
            await asyncio.gather(*(runner.stop(reason) for runner in ending), return_exceptions=True)
        await self._close(end_jobs=True)
        return at_work

    async def suspend(self) -> None:
        """Leave every turn as it stands, for the next process to recover."""
        self.inbox.closed = True
        await asyncio.gather(*(runner.suspend() for runner in list(self.threads.runners.values())))
        await self._close(end_jobs=False)

    async def end_processes(self) -> None:
        """End what its commands left running in the background."""
        await end_tagged(agent_tag(self.dir))

    async def release(self) -> None:
        """Close its files, unless they are in use. They open again on demand."""
        await self.notifier.close()
        await self._indexer.close()
        await self._tracer.close()
        await self.snapshots.release()
        await self.log.flush()
        await self.store.close()

    async def _close(self, end_jobs: bool) -> None:
        await self.jobs.close(stop=end_jobs)
        await self.toolbox.close()
        await self.release()

    def _threads_with_work(self, waiting: bool) -> list[str]:
        if not self.dir.database.exists():
            return []
        with reading(self.dir) as db:
            spared = set() if waiting else sql.threads_left_waiting(db)
            return [id for id in sql.threads_with_work(db) if id not in spared]

    async def _runtime(self, thread: Thread) -> Runtime:
        return await self.builder.runtime(thread)

    def _open_thread(self, thread_id: str) -> Thread | None:
        runner = self.threads.runners.get(thread_id)
        return runner.thread if runner else None

    async def _job_ended(self, thread_id: str, job_id: str, text: str) -> None:
        tags = [job.tag for job in await self.jobs.of_thread(thread_id) if job.id == job_id]
        await self.inbox.job_ended(thread_id, job_id, text, self.snapshots.take_touched(*tags))

    def _index(self, thread: Thread, entry: Entry) -> None:
        runtime = self.builder.cached(thread)
        self._indexer.touched(runtime.settings.semantic_model if runtime and runtime.settings.history_memory else None)

    def _last_known_settings(self, thread: Thread) -> Settings:
        try:
            return self.settings.current(thread.settings)
        except Refused:  # config.json is broken, and the user may need to be notified of just that
            runtime = self.builder.cached(thread)
            return runtime.settings if runtime else Settings(overlay(self.settings.flags, thread.settings.flags))
