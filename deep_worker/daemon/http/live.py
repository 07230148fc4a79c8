"""The one stream that all tabs of a browser share: word of every change, and the events of the threads on show."""

from __future__ import annotations

import asyncio
import json
import secrets
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress

from deep_worker.engine.activity import Activity, Watcher
from deep_worker.errors import DeepWorkerError, Refused
from deep_worker.log.events import Event, Json

MAX_FOLLOWS = 200  # of one stream
# The least time after one word of a change until the next, by what has changed.
STATUS_SECONDS = 0.25
PROGRESS_SECONDS = 2.0
# Word also comes this often unprompted. It shows that the daemon lives, and covers what changes behind its back, such
# as config.json, the free space or the date.
HEARTBEAT_SECONDS = 30.0


async def changes(watcher: Watcher) -> AsyncIterator[Json]:
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(watcher.anything.wait(), HEARTBEAT_SECONDS)
        status = watcher.status.is_set() or not watcher.anything.is_set()
        watcher.anything.clear()
        watcher.status.clear()
        yield {"type": "changed", "status": status}
        await asyncio.sleep(STATUS_SECONDS)
        with suppress(TimeoutError):
            await asyncio.wait_for(watcher.status.wait(), PROGRESS_SECONDS - STATUS_SECONDS)


class LiveStream:
    def __init__(self, session_id: str | None) -> None:
        self.id, self.session_id = secrets.token_urlsafe(12), session_id
        self._follows: dict[str, asyncio.Task[None]] = {}
        self._out: asyncio.Queue[Json] = asyncio.Queue(1)  # so a slow reader holds its sources back, and no pile grows

    async def run(self, activity: Activity, streams: dict[str, LiveStream]) -> AsyncIterator[bytes]:
        """Yield the server-sent events. Meanwhile the stream is among `streams`."""
        with activity.watch() as watcher:
            streams[self.id] = self
            telling = asyncio.create_task(self._tell(watcher))
            try:
                message: Json = {"type": "open", "stream": self.id}
                while True:
                    yield f"data: {json.dumps(message)}\n\n".encode()
                    message = await self._out.get()
            finally:
                del streams[self.id]
                for task in (telling, *self._follows.values()):
                    task.cancel()

    def follow(self, key: str, batches: AsyncGenerator[list[Event]]) -> None:
        """Pass a thread's events on, under the key that the tab has chosen."""
        self.unfollow(key)
        if len(self._follows) >= MAX_FOLLOWS:
            raise Refused(f"This browser follows {MAX_FOLLOWS} threads. Close some of its tabs.")
        self._follows[key] = asyncio.create_task(self._pass_on(key, batches))

    def unfollow(self, key: str) -> None:
        if task := self._follows.pop(key, None):
            task.cancel()

    async def _tell(self, watcher: Watcher) -> None:
        async for message in changes(watcher):
            await self._out.put(message)

    async def _pass_on(self, key: str, batches: AsyncGenerator[list[Event]]) -> None:
        with suppress(DeepWorkerError):  # the page learns the cause when it asks how the thread stands
            async with aclosing(batches):
                async for events in batches:
                    await self._out.put({"type": "events", "key": key, "events": events})
        await self._out.put({"type": "ended", "key": key})
        del self._follows[key]
