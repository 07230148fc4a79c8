"""This module runs the embedding model: it embeds an agent's messages, and adds search by meaning to a search."""

from __future__ import annotations

import asyncio
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet

from deep_worker.errors import CapabilityError
from deep_worker.providers.semantic_search import MIN_SIMILARITY, ExtraMissing, load_embedder, passages
from deep_worker.search import ranking, vectors
from deep_worker.search.vectors import Position
from deep_worker.store.writer import Store

if TYPE_CHECKING:
    from deep_worker.providers.embeddings import Embedder

_WAIT_SECONDS = 3.0  # how long one search waits for the model to load and for new messages to be embedded
_RETRY_SECONDS = 60  # how long a failure to load a model is remembered
_BATCH_PASSAGES = 12


# All agents in a process share this state, because a model is large and embedding keeps a core busy.
_worker = ThreadPoolExecutor(1, "embedding")  # its thread starts with the first job
_loads: dict[str, tuple[float, Future[Embedder]]] = {}  # by model name, with the time that each load began
_batch_locks: WeakKeyDictionary[Store, asyncio.Lock] = WeakKeyDictionary()  # so that no batch is embedded twice
_told_to_install: WeakSet[object] = WeakSet()  # the audiences that know that the `semantic` extra is missing


def is_off(model: str) -> bool:
    return model.lower() in ("off", "false", "no", "none", "0")


async def embedder_of(model: str) -> Embedder:
    """Return the model, loading it only once. The load outlives a cancellation. This may raise CapabilityError."""
    started, load = _loads.get(model, (0.0, None))
    if not load or (load.done() and load.exception() and time.monotonic() - started > _RETRY_SECONDS):
        load = Future()
        load.set_running_or_notify_cancel()
        _loads[model] = time.monotonic(), load
        # The load gets a daemon thread, so that a stalled download blocks neither the worker nor the program's exit.
        threading.Thread(target=_load, args=(model, load), name="embedding model", daemon=True).start()
    return load.result() if load.done() else await asyncio.wrap_future(load)


def _load(model: str, load: Future[Embedder]) -> None:
    try:
        load.set_result(load_embedder(model))
    except CapabilityError as error:
        load.set_exception(error)


async def index_some(store: Store, embedder: Embedder) -> bool:
    """Embed the next few passages, and return whether there were any. This may raise StoreError."""
    if not store.agent.database.exists():
        return False
    async with _batch_locks.setdefault(store, asyncio.Lock()):
        with store.in_use():
            return await _index_batch(store, embedder)


async def _index_batch(store: Store, embedder: Embedder) -> bool:
    start, texts = await store.run(lambda db: vectors.pending(db, embedder.fingerprint))
    if not texts:
        return False
    todo = [(Position(id, at), part) for id, text in texts for at, part in passages(text) if (id, at) >= start]
    end = todo[_BATCH_PASSAGES][0] if len(todo) > _BATCH_PASSAGES else Position(texts[-1][0] + 1, 0)
    made = await asyncio.get_running_loop().run_in_executor(
        _worker, lambda: [(place, embedder.embed(part)) for place, part in todo[:_BATCH_PASSAGES]]
    )
    await store.write(lambda db: vectors.save(db, embedder.fingerprint, made, end))
    return True


class Search:
    """This runs one query against one or more agents. `notes` tell the user where only words could be searched.

    `audience` is any object that stands for who reads the notes. Each is told only once that the extra is missing.
    """

    def __init__(self, text: str, audience: object) -> None:
        ranking.check_query(text)
        self._text, self._audience = text, audience
        self._deadline = asyncio.get_running_loop().time() + _WAIT_SECONDS
        self._queries: dict[str, vectors.Query] = {}
        self.notes: list[str] = []
        self.behind: list[str] = []  # the agents whose messages are not all embedded yet

    async def of(self, store: Store, model: str, limit: int, width: int = 200, asker: str = "") -> list[ranking.Hit]:
        wanted = not is_off(model) and not ranking.is_literal(self._text) and store.agent.database.exists()
        query = await self._query(store, model) if wanted else None
        return await ranking.search(store, self._text, limit, width, asker, query)

    async def _query(self, store: Store, model: str) -> vectors.Query | None:
        embedder = None
        try:
            async with asyncio.timeout_at(self._deadline):
                embedder = await embedder_of(model)
                while await index_some(store, embedder):
                    pass
        except CapabilityError as error:
            if not isinstance(error, ExtraMissing) or self._audience not in _told_to_install:
                self._note(f"Searched by words alone. {error}")
            if isinstance(error, ExtraMissing):
                _told_to_install.add(self._audience)
            return None
        except TimeoutError:
            if not embedder:
                self.behind.append(store.agent.name)
                self._note(f"Searched by words alone: the model {model} is still downloading or loading. Try again.")
                return None
            # An earlier agent may have used up the time, so check whether this one really has messages left to embed.
            if (await store.run(partial(vectors.pending, model=embedder.fingerprint)))[1]:
                self.behind.append(store.agent.name)
                self._note("Search by meaning is catching up. Until it has, newer messages are found by words alone.")
        assert embedder
        if model not in self._queries:
            asked = await asyncio.to_thread(embedder.embed, self._text)  # the shared worker may have a long queue
            self._queries[model] = vectors.Query(
                embedder.fingerprint, partial(embedder.similarities, asked), MIN_SIMILARITY
            )
        return self._queries[model]

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
