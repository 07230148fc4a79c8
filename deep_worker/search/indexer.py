"""The `Indexer` keeps an agent's search indexes up to date, and its log packed, in the background."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from itertools import count

from deep_worker.errors import DeepWorkerError
from deep_worker.store.agent_log import AgentLog
from deep_worker.store.writer import Store

_IDLE_SECONDS = 0.5  # how long the log must be unchanged before its words are indexed
_EMBED_SECONDS = 1.0  # how long new entries collect before they are embedded
_LAST_BATCHES = 8  # that are packed on closing, so that a stop stays quick


class Indexer:
    """This observes committed entries, and has a task only while there is something to index.

    It may fall behind or fail without harm, because a search first indexes whatever is missing.
    """

    def __init__(self, store: Store, agent_log: AgentLog, is_idle: Callable[[], bool]) -> None:
        self._store, self._agent_log, self._is_idle = store, agent_log, is_idle
        self._new_words = self._unpacked = False
        self._embed_with: str | None = None  # the model's name, while new entries wait for it
        self._indexing: asyncio.Task[None] | None = None
        self._embedding: asyncio.Task[None] | None = None

    def touched(self, semantic_model: str | None) -> None:
        """Note that an entry was committed. It is also embedded if a model is named."""
        self._new_words = self._unpacked = True
        if not self._indexing or self._indexing.done():
            self._indexing = asyncio.create_task(self._index_when_idle(), name="word index")
        if not semantic_model:
            return
        from deep_worker.search import semantic

        if not semantic.is_off(semantic_model):
            self._embed_with = semantic_model
            if not self._embedding or self._embedding.done():
                self._embedding = asyncio.create_task(self._embed_while_working(), name="embedding")

    async def close(self) -> None:
        """Cancel the background work. A later `touched` starts it again."""
        if tasks := [task for task in (self._indexing, self._embedding) if task]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if self._unpacked:  # an agent that stops right after each job is never idle
            await self._pack(range(_LAST_BATCHES))
            self._unpacked = False

    async def _pack(self, batches: Iterable[int]) -> None:
        """Pack until nothing is left, or the agent works again."""
        from deep_worker.store.packer import pack_some

        try:
            for _ in batches:
                if not self._is_idle():
                    return
                if not await self._store.run(pack_some):
                    break
        except DeepWorkerError as error:
            self._agent_log.write("pack_failed", error=str(error))
        self._unpacked = self._new_words

    async def _index_when_idle(self) -> None:
        """Words are indexed on the database thread, where they would delay the commits of a working agent."""
        while self._new_words:
            self._new_words = False
            await asyncio.sleep(_IDLE_SECONDS)
            self._new_words = self._new_words or not self._is_idle()
            if not self._new_words:
                from deep_worker.search.index import index_behind

                try:
                    await index_behind(self._store)
                except DeepWorkerError as error:
                    self._agent_log.write("index_failed", error=str(error))
                await self._pack(count())

    async def _embed_while_working(self) -> None:
        """Embedding does not wait for the turn to end, because a long turn searches for what compaction removed."""
        from deep_worker.search import semantic

        while model := self._embed_with:
            self._embed_with = None
            try:
                embedder = await semantic.embedder_of(model)
                await asyncio.sleep(_EMBED_SECONDS)
                while await semantic.index_some(self._store, embedder):
                    pass
            except DeepWorkerError:  # the next search reports it
                await asyncio.sleep(_EMBED_SECONDS)  # without this pause, every step would try again
