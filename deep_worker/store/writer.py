"""A `Store` is an agent's only writing connection. It has a thread of its own, and is open only while it is in use."""

from __future__ import annotations

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import aiosqlite

from deep_worker.config.paths import AgentDir
from deep_worker.store.schema import explain, open_for_writing, transaction

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

_LINGER_SECONDS = 1.0  # an unused connection stays open this long, in case another turn follows


class _Database:
    """aiosqlite drives this in place of a sqlite3 connection, calling `execute` and `close` on the database thread.

    Each aiosqlite call is one hop to that thread. So that a whole transaction takes just one, `execute` takes a
    function as its parameter, and gives that function's result as the only row.
    """

    def __init__(self, agent: AgentDir) -> None:
        self._agent = agent
        self._db: sqlite3.Connection | None = None

    def execute(self, _sql: str, parameters: tuple[Work[Any]]) -> SimpleNamespace:
        # The file opens here because aiosqlite never closes what a cancelled connect opened, which would leak the lock.
        self._db = self._db or open_for_writing(self._agent)
        rows = [parameters[0](self._db)]
        return SimpleNamespace(fetchall=lambda: rows)

    def close(self) -> None:
        if self._db:
            self._db.close()


def _new_connection(agent: AgentDir) -> aiosqlite.Connection:
    """Create it in a daemon thread. Its own thread inherits that flag, so it cannot keep a program from exiting."""
    database, made = cast(sqlite3.Connection, _Database(agent)), []
    maker = threading.Thread(target=lambda: made.append(aiosqlite.Connection(lambda: database, 1)), daemon=True)
    maker.start()
    maker.join()
    return made[0]


class Store:
    def __init__(self, agent: AgentDir) -> None:
        self.agent = agent
        self._connection: aiosqlite.Connection | None = None
        self._changing = asyncio.Lock()
        self._users = 0
        self._timer: asyncio.TimerHandle | None = None
        self._closing: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return bool(self._users)

    async def write(self, work: Work[T]) -> T:
        """Run `work` as one durable transaction."""

        def in_transaction(db: sqlite3.Connection) -> T:
            with transaction(db):
                return work(db)

        return await self.run(in_transaction)

    async def run(self, work: Work[T]) -> T:
        """Run `work` on the database thread, in one hop. Calls run one at a time, in order."""
        with self.in_use():
            try:
                [result] = await (self._connection or await self._open()).execute_fetchall("", (work,))
                return cast(T, result)
            except (sqlite3.Error, OSError) as error:
                raise explain(self.agent, error) from error

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the connection, and with it the agent's lock, from closing."""
        self._users += 1
        if self._timer:
            self._timer.cancel()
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
                if self._timer:
                    self._timer.cancel()
                connection, self._connection = self._connection, None
                await connection.close()

    async def _open(self) -> aiosqlite.Connection:
        async with self._changing:
            if not self._connection:
                self._connection = await _new_connection(self.agent)
            return self._connection

    def _close_soon(self) -> None:
        self._closing = asyncio.create_task(self.close())
