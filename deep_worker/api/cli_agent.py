"""The agent that `create_cli_agent` returns."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from sqlite3 import Connection
from typing import Any, Self
from weakref import WeakValueDictionary

from deep_worker.agent.agent import Agent
from deep_worker.agent.attachments import Wanted
from deep_worker.api.open_agent import CLOSED, OpenAgent
from deep_worker.api.turn import Callbacks, RunResult, TurnFollower
from deep_worker.errors import CapabilityError, NotFound, Refused
from deep_worker.log.events import Json
from deep_worker.store import log as sql
from deep_worker.store.reader import find_thread

Paths = Iterable[str | os.PathLike[str]]


class CliAgent:
    """Each call opens the agent and closes it again. Inside `async with`, it stays open between calls."""

    def __init__(self, name: str, build: Callable[[], Agent], callbacks: Callbacks) -> None:
        self.name = name
        self._build, self._callbacks = build, callbacks
        self._opened: WeakValueDictionary[asyncio.AbstractEventLoop, OpenAgent] = WeakValueDictionary()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._holders: list[asyncio.Task[None]] = []

    async def run(self, text: str, *, thread_id: str | None = None, attach: Paths = ()) -> RunResult:
        """Run a turn on a new thread, or on `thread_id`: an id, "latest" or "main". Cancelling interrupts it."""
        return await self._turn(_checked(text), thread_id or "new", lambda event: None, _files(attach))

    async def stream(
        self, text: str, *, thread_id: str | None = None, attach: Paths = ()
    ) -> AsyncGenerator[dict[str, Any], None]:
        """Run a turn and yield its events, the last of type "result". Closing the stream interrupts the turn."""
        queue: asyncio.Queue[Json | None] = asyncio.Queue()
        turn = asyncio.create_task(self._turn(_checked(text), thread_id or "new", queue.put_nowait, _files(attach)))
        turn.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while event := await queue.get():
                yield event
            yield {"type": "result", **turn.result()}
        finally:
            await _end(turn)

    async def resume(self, thread_id: str = "latest") -> RunResult:
        """Go on with a turn that crashed, paused, failed or was interrupted. A completed one gives its result."""
        return await self._turn(None, thread_id, lambda event: None)

    async def unfinished(self) -> list[str]:
        """Return the ids of the threads whose turn a crash cut short."""

        def read(db: Connection) -> list[str]:
            rows = [sql.read_row(db, id) for id in sql.threads_with_work(db)]
            return [row.id for row in rows if row and row.unfinished and not row.parent_id]

        async with self._use() as agent:
            return [id for id in await agent.store.run(read) if id not in self._turns]

    async def close(self) -> None:
        """Interrupt the turns under way, and let go of the agent. A later call opens it again."""
        opened = self._opened.get(asyncio.get_running_loop())
        try:
            if opened and opened.agent:
                await opened.agent.stop(CLOSED)
                for running in list(self._turns.values()):
                    async with running:
                        pass
        finally:
            while self._holders:
                await _end(self._holders.pop())

    async def __aenter__(self) -> Self:
        opened = asyncio.get_running_loop().create_future()

        async def hold() -> None:
            async with self._use():
                opened.set_result(None)
                await asyncio.Event().wait()

        # `asyncio.run` cancels all tasks at its end, so holding the agent in one closes it if nobody else does.
        self._holders.append(holder := asyncio.create_task(hold()))
        try:
            done, _ = await asyncio.wait([opened, holder], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        except BaseException:
            self._holders.remove(holder)
            await _end(holder)
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @asynccontextmanager
    async def _use(self) -> AsyncIterator[Agent]:
        async with self._opened.setdefault(asyncio.get_running_loop(), OpenAgent(self._build)).use() as agent:
            yield agent

    async def _turn(
        self, text: str | None, which: str, emit: Callable[[Json], None], files: Wanted | None = None
    ) -> RunResult:
        async with self._use() as agent:
            if problem := agent.settings.current().model_problem():  # no `dwcli setup` can reach this process
                raise CapabilityError(problem)
            if which in ("new", "main", "latest"):
                thread_id = await agent.inbox.pick_thread(which, None)
            else:
                _, thread_id = await asyncio.to_thread(find_thread, [agent.dir], which)
            async with self._turns.setdefault(thread_id, asyncio.Lock()), agent.threads.open(thread_id) as runner:
                if text is None and not runner.thread.row.last_seq:
                    raise NotFound(f"Agent {self.name} has no thread to resume. Start one with run().")
                return await TurnFollower(agent, runner, self._callbacks, emit).run(text, files)


async def _end(task: asyncio.Task[Any]) -> None:
    """Cancel a task, though not in the midst of its cleanup, and wait for it."""
    if not task.done():
        if not task.cancelling():
            task.cancel()
        await asyncio.wait([task])


def _files(attach: Paths) -> Wanted:
    if isinstance(attach, str | bytes) or not isinstance(attach, Iterable):
        raise TypeError("attach takes a list of paths, as in attach=[path].")
    return Wanted([os.path.abspath(os.path.expanduser(os.fsdecode(path))) for path in attach])


def _checked(text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"The task must be a str, not {type(text).__name__}.")
    if not text.strip():
        raise Refused("The message is empty. Say what the agent should do.")
    return text
