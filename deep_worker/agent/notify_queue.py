"""The notifications that wait for one address, with their retries. Each goes out, or is counted as dropped."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from deep_worker import clock
from deep_worker.agent.notify_payload import News
from deep_worker.config.settings import Settings
from deep_worker.errors import DeepWorkerError
from deep_worker.safety.secrets import mask
from deep_worker.store import notifications as stored
from deep_worker.store import undelivered
from deep_worker.store.agent_log import AgentLog
from deep_worker.store.writer import Store

MAX_WAITING = 1000
FIRST_WAIT, LONGEST_WAIT, MAX_TRIES = 5.0, 3600.0, 34  # the wait doubles, so that the tries span a day
_STORE_RETRY_SECONDS = 30.0
_CLOSING_SECONDS = 3

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class Waiting(stored.Notification):
    settings: Settings | None = None  # those at the event, in case config.json is broken at a try
    unstored: News | None = None  # a failure that the store could not take


class Queue:
    """It makes one try at a time. `send` returns what went wrong, if anything did.

    First tries go in order, and ahead of any retry: an event that is always refused must not delay the next.
    """

    def __init__(self, store: Store, agent_log: AgentLog, send: Callable[[Waiting], Awaitable[str | None]]) -> None:
        self._store, self._agent_log, self._send = store, agent_log, send
        self._waiting: dict[tuple[str, int, str], Waiting] = {}
        self._unsaved: dict[tuple[str, int, str], Waiting] = {}  # those whose rows lag behind memory
        self._dropped: list[tuple[str, str]] = []  # the address and the cause of each that is not counted on disk yet
        self._save_after = 0.0
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.Task[None] | None = None

    def knows(self, notification: stored.Notification) -> bool:
        return notification.key in self._waiting or notification.key in self._unsaved

    async def close(self) -> None:
        """Give the notifications that are due a few seconds to go out. The rest stay stored."""
        if self._timer:
            self._timer.cancel()
        if task := self._task:
            await asyncio.wait([task], timeout=_CLOSING_SECONDS)
            task.cancel()
            await asyncio.wait([task])
        if self._timer:
            self._timer.cancel()
        await self._save()

    def add(self, waiting: Waiting) -> None:
        self._waiting[waiting.key] = waiting
        if len(self._waiting) > MAX_WAITING:
            oldest = next(iter(self._waiting.values()))
            self._log(oldest, f"{MAX_WAITING} notifications are waiting, so the oldest is dropped.")
            self._drop(oldest, f"More than {MAX_WAITING:,} were waiting.")
        self.start()

    def _drop(self, waiting: Waiting, cause: str) -> None:
        self._dropped.append((waiting.address, mask(cause)))
        self._forget(waiting)

    def _forget(self, waiting: Waiting) -> None:
        self._waiting.pop(waiting.key, None)
        if not waiting.unstored:
            self._unsaved[waiting.key] = waiting

    def start(self) -> None:
        self._task = self._task or asyncio.create_task(self._send_all())

    async def _start_at(self, when: float) -> None:
        await clock.sleep_until(when)
        self.start()

    async def _send_all(self) -> None:
        if self._timer:
            self._timer.cancel()
        try:
            while True:
                await self._save()
                now = time.time()
                due = (one for one in self._waiting.values() if one.due <= now)
                if not (waiting := min(due, key=lambda one: one.due, default=None)):
                    break
                await self._try(waiting)
            times = [one.due for one in self._waiting.values()] + [self._save_after] * bool(
                self._unsaved or self._dropped
            )
            self._timer = asyncio.create_task(self._start_at(min(times))) if times else None
        finally:
            self._task = None

    async def _try(self, waiting: Waiting) -> None:
        try:
            error = await self._send(waiting)
        except (OSError, DeepWorkerError) as failure:
            error = str(failure)
        except Exception as failure:  # it must not keep the others from going out
            logger.exception("A notification failed in thread %s", waiting.thread_id)
            error = f"{type(failure).__name__}: {failure}"
        if waiting.key not in self._waiting:  # a full queue has dropped it meanwhile
            return
        waiting.tries += 1
        if error and waiting.tries < MAX_TRIES:
            wait = min(FIRST_WAIT * 2 ** (waiting.tries - 1), LONGEST_WAIT)
            waiting.due = time.time() + wait
            self._log(waiting, f"{error} It is tried again in {wait:g} s.")
            if not waiting.unstored:
                self._unsaved[waiting.key] = waiting
            return
        if error:
            self._log(
                waiting, f"{error} It is dropped after {waiting.tries} {'try' if waiting.tries == 1 else 'tries'}."
            )
            self._drop(waiting, f"The last try failed: {error}")
        else:
            self._forget(waiting)

    async def _save(self) -> None:
        """Bring the rows up to date. While the store refuses that, memory alone keeps a repeat from going out."""
        if not (self._unsaved or self._dropped) or time.time() < self._save_after:
            return
        changed = list(self._unsaved.values())
        put_off = [one for one in changed if one.key in self._waiting]
        done = [one for one in changed if one.key not in self._waiting]
        try:
            if dropped := list(self._dropped):  # first, so that no crash can make a drop silent
                address, cause = dropped[-1]
                await asyncio.to_thread(undelivered.add, self._store.agent, address, len(dropped), cause)
                del self._dropped[: len(dropped)]
            await self._store.write(lambda db: stored.settle(db, put_off, done))
        except (OSError, DeepWorkerError):
            self._save_after = time.time() + _STORE_RETRY_SECONDS
            return
        for one in (*done, *(one for one in put_off if one.key in self._waiting)):
            self._unsaved.pop(one.key, None)

    def _log(self, waiting: Waiting, error: str) -> None:
        address = {"address": waiting.address} if waiting.address else {}
        self._agent_log.write("notify_failed", thread_id=waiting.thread_id, **address, error=error)
