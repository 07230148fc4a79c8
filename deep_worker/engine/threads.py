"""An agent's open threads. A thread is in memory only while it works or is being spoken to."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager
from sqlite3 import Connection
from weakref import WeakValueDictionary

from deep_worker.config.paths import AgentDir
from deep_worker.engine.feed import Feed
from deep_worker.engine.runner import Runner
from deep_worker.engine.runtime import Runtime, RuntimeSource
from deep_worker.engine.thread import Thread, Watcher
from deep_worker.errors import DeepWorkerError
from deep_worker.search import semantic
from deep_worker.search.index import index_behind
from deep_worker.store import log as sql
from deep_worker.store import summaries
from deep_worker.store.agent_log import AgentLog
from deep_worker.store.writer import Store

_IDLE_SECONDS = 0.5
_EMBED_SECONDS = 1.0  # between looks at the log of an agent that works


class Feeds:
    """Feeds by thread id. One lives as long as its thread is open or followed, across agent restarts."""

    def __init__(self) -> None:
        self._feeds: WeakValueDictionary[str, Feed] = WeakValueDictionary()

    def of(self, thread_id: str) -> Feed:
        return self._feeds.setdefault(thread_id, Feed())

    def tell_gone(self, thread_ids: Iterable[str]) -> None:
        """Let go of those who follow threads that were erased."""
        for thread_id in thread_ids:
            if feed := self._feeds.get(thread_id):
                feed.announce({"type": "gone"})

    def all(self) -> list[Feed]:
        return list(self._feeds.values())


class Threads:
    def __init__(self, agent: AgentDir, runtimes: RuntimeSource, feeds: Feeds, watcher: Watcher) -> None:
        self.store = Store(agent)
        self.agent_log = AgentLog(agent.log)
        self.runners: dict[str, Runner] = {}
        self._runtimes, self._feeds, self._watcher = runtimes, feeds, watcher
        self._opening = asyncio.Lock()
        self._indexing: asyncio.Task[None] | None = None
        self._embedding: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def open(self, thread_id: str) -> AsyncIterator[Runner]:
        """The thread's one runner. The thread need not exist yet."""
        with self.store.in_use():
            runner = self.runners.get(thread_id) or await self._load(thread_id)
            runner.users += 1
            try:
                yield runner
            finally:
                self._release(runner)

    @asynccontextmanager
    async def frozen(self) -> AsyncIterator[set[str]]:
        """No thread opens meanwhile, so all but the ids yielded may be changed in the store directly."""
        async with self._opening:
            yield set(self.runners)

    async def stop_children(self, parent_id: str, reason: str) -> None:
        async def stop(child_id: str) -> None:
            async with self.open(child_id) as runner:
                await runner.stop(reason)

        await asyncio.gather(*map(stop, await self.store.run(lambda db: sql.unfinished_children(db, parent_id))))

    async def close(self) -> None:
        if tasks := [task for task in (self._indexing, self._embedding) if task]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self._indexing = self._embedding = None
        await self.agent_log.flush()
        await self.store.close()

    async def _load(self, thread_id: str) -> Runner:
        def load(db: Connection) -> sql.Loaded:
            summaries.settle(db, self.store.agent, thread_id)
            return sql.load(db, thread_id)

        async with self._opening:
            if thread_id not in self.runners:
                loaded = await self.store.run(load)
                thread = Thread(loaded, self.store, self.agent_log, self._feeds.of, self._watcher)
                self.runners[thread_id] = Runner(thread, self._runtime, self)
            return self.runners[thread_id]

    async def _runtime(self, thread: Thread) -> Runtime:
        runtime = await self._runtimes(thread)
        model = runtime.settings.semantic_model
        if runtime.settings.history_memory and not semantic.is_off(model) and not self._embedding:
            self._embedding = asyncio.create_task(self._embed_while_working(model))
        return runtime

    def spawn(self, runner: Runner) -> asyncio.Task[None]:
        holding = ExitStack()
        holding.enter_context(self.store.in_use())
        holding.callback(self._release, runner)
        runner.users += 1
        task = asyncio.create_task(runner.drive(), name=f"thread {runner.thread.id}")
        task.add_done_callback(lambda _: holding.close())
        return task

    def _release(self, runner: Runner) -> None:
        runner.users -= 1
        if not runner.users:
            del self.runners[runner.thread.id]
            if not self.runners:
                self._indexing = self._indexing or asyncio.create_task(self._index_when_idle())

    async def _index_when_idle(self) -> None:
        try:
            await asyncio.sleep(_IDLE_SECONDS)
            if not self.runners:
                await index_behind(self.store)
        except DeepWorkerError as error:  # the next search catches up, and reports it
            self.agent_log.write("index_failed", error=str(error))
        finally:
            self._indexing = None

    async def _embed_while_working(self, model: str) -> None:
        """Not only when idle: a long turn is the one that needs what was summarised away."""
        try:
            embedder, working = await semantic.embedder_of(model), True
            while working or self.runners:
                await asyncio.sleep(_EMBED_SECONDS)
                working = bool(self.runners)
                while await semantic.index_some(self.store, embedder):
                    pass
        except DeepWorkerError:  # the next search reports it
            await asyncio.sleep(_EMBED_SECONDS)  # or every step would try again
        finally:
            self._embedding = None
