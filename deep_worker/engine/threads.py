"""An agent's open threads. A thread is in memory only while it works or someone is speaking to it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from sqlite3 import Connection

from deep_worker.engine.damage import fail_damaged
from deep_worker.engine.feed import Feeds
from deep_worker.engine.runner import Runner
from deep_worker.engine.runtime import RuntimeSource
from deep_worker.engine.thread import Observer, Recorder, Thread
from deep_worker.execution.jobs import Jobs
from deep_worker.log.state import Step
from deep_worker.snapshots.service import Snapshots
from deep_worker.store import log as sql
from deep_worker.store import summaries
from deep_worker.store.agent_log import AgentLog
from deep_worker.store.seals import Damaged
from deep_worker.store.writer import Store
from deep_worker.tools.base import CallContext


class Threads:
    def __init__(
        self,
        store: Store,
        log: AgentLog,
        feeds: Feeds,
        runtimes: RuntimeSource,
        observers: Sequence[Observer],
        jobs: Jobs,
        recorders: Sequence[Recorder],
        snapshots: Snapshots,
    ) -> None:
        self.runners: dict[str, Runner] = {}
        self._store, self._log, self._feeds, self._runtimes, self._observers = store, log, feeds, runtimes, observers
        self._jobs, self._recorders, self._snapshots = jobs, recorders, snapshots
        self._opening = asyncio.Lock()

    @asynccontextmanager
    async def open(self, thread_id: str) -> AsyncIterator[Runner]:
        """Yield the thread's one runner. The thread need not exist yet."""
        with self._store.in_use():
            runner = self.runners.get(thread_id) or await self._load(thread_id)
            runner.users += 1
            try:
                yield runner
            finally:
                self._release(runner)

    @asynccontextmanager
    async def frozen(self) -> AsyncIterator[set[str]]:
        """Yield the open threads' ids, and open no other meanwhile, so that the others may be changed in the store."""
        async with self._opening:
            yield set(self.runners)

    def call_site(self, context: CallContext) -> tuple[Thread, Step, int]:
        """Return the thread and the step of a running call, and its place in that step."""
        thread = self.runners[context.thread_id].thread
        assert thread.step
        return thread, thread.step, Step.index_of(context.key)

    async def stop_children(self, parent_id: str, reason: str) -> None:
        async def stop(child_id: str) -> None:
            with suppress(Damaged):  # opening has failed it
                async with self.open(child_id) as runner:
                    await runner.stop(reason)

        await asyncio.gather(*map(stop, await self._store.run(lambda db: sql.unfinished_children(db, parent_id))))

    def spawn(self, runner: Runner) -> asyncio.Task[None]:
        """Start the runner's task, and keep its thread open until that ends."""
        holding = ExitStack()
        holding.enter_context(self._store.in_use())
        holding.callback(self._release, runner)
        runner.users += 1
        task = asyncio.create_task(runner.drive(), name=f"thread {runner.thread.id}")
        task.add_done_callback(lambda _: holding.close())
        return task

    async def _load(self, thread_id: str) -> Runner:
        def load(db: Connection) -> sql.Loaded:
            summaries.settle(db, self._store.agent, thread_id)
            return sql.load(db, thread_id)

        def make(loaded: sql.Loaded) -> Thread:
            return Thread(
                loaded, self._store, self._log, self._feeds, self._observers, self._recorders, self._snapshots
            )

        async with self._opening:
            if thread_id not in self.runners:
                try:
                    thread = make(await self._store.run(load))
                except Damaged as damage:
                    await fail_damaged(self._store, thread_id, damage, make)
                    raise
                self.runners[thread_id] = Runner(thread, self._runtimes, self, self._jobs)
            return self.runners[thread_id]

    def _release(self, runner: Runner) -> None:
        runner.users -= 1
        if not runner.users:
            del self.runners[runner.thread.id]
