"""An agent's one writing connection, open only while it has work."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import aiosqlite

from deep_worker.config.paths import AgentDir
from deep_worker.store.schema import explain, open_for_writing, transaction

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

_LINGER_SECONDS = 1.0  # spares back-to-back turns a reopening


class _Connection(aiosqlite.Connection):
    async def call(self, work: Work[T]) -> T:
        """Run many statements in one hop to the database thread; the public methods hop for each."""
        result: T = await self._execute(work, self._conn)  # type: ignore[no-untyped-call]
        return result


class Store:
    def __init__(self, agent: AgentDir) -> None:
        self.agent = agent
        self._connection: _Connection | None = None
        self._changing = asyncio.Lock()
        self._users = 0
        self._timer: asyncio.TimerHandle | None = None
        self._closing: asyncio.Task[None] | None = None

    async def write(self, work: Work[T]) -> T:
        """Run `work` as one durable transaction."""

        def in_transaction(db: sqlite3.Connection) -> T:
            with transaction(db):
                return work(db)

        return await self.run(in_transaction)

    async def run(self, work: Work[T]) -> T:
        """Run `work` on the database thread, where nothing else is under way."""
        with self.in_use():
            try:
                return await (self._connection or await self._open()).call(work)
            except (sqlite3.Error, OSError) as error:
                raise explain(self.agent, error) from error

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the connection, and with it the agent's lock, from closing."""
        self._users += 1
        self._cancel_timer()
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self._timer = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._close_soon)

    async def close(self) -> None:
        """Close now, unless the store is in use. It reopens on demand."""
        async with self._changing:
            if self._connection and not self._users:
                self._cancel_timer()
                connection, self._connection = self._connection, None
                await connection.close()

    async def _open(self) -> _Connection:
        async with self._changing:
            if not self._connection:
                connection = _Connection(lambda: open_for_writing(self.agent), 64)
                connection._thread.daemon = True  # a program that leaves an agent open must still exit
                await connection
                self._connection = connection
            return self._connection

    def _close_soon(self) -> None:
        self._closing = asyncio.create_task(self.close())

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
