"""The sender behind `--notify`. It tells the user's command that a turn has ended, or needs them, at least once."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from sqlite3 import Connection

from deep_worker import clock
from deep_worker.agent import notify_payload
from deep_worker.agent.notify_payload import News
from deep_worker.agent.settings import AgentSettings
from deep_worker.config.settings import Settings
from deep_worker.engine.thread import Thread
from deep_worker.errors import DeepWorkerError, Refused
from deep_worker.log.entries import Ask, Entry, TurnEnd
from deep_worker.log.events import Json
from deep_worker.safety.secrets import for_children
from deep_worker.store import notifications as stored
from deep_worker.store.agent_log import AgentLog
from deep_worker.store.schema import reading
from deep_worker.store.writer import Store, Work

TIMEOUT_SECONDS = 30
MAX_WAITING = 1000
FIRST_WAIT, LONGEST_WAIT, MAX_TRIES = 5.0, 3600.0, 34  # the wait doubles, so that the tries span a day
_STORE_RETRY_SECONDS = 30.0
_CLOSING_SECONDS = 3

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Waiting(stored.Notification):
    settings: Settings | None = None  # those at the event, in case config.json is broken at a try
    unstored: News | None = None  # a failure that the store could not take


class Notifier:
    """One agent's commands run one at a time, and never hold up its work.

    First tries go in order, and ahead of any retry: an event that the command always refuses must not delay the next.
    """

    def __init__(
        self, store: Store, agent_log: AgentLog, settings: AgentSettings, settings_of: Callable[[Thread], Settings]
    ) -> None:
        self._store, self._agent_log, self._settings, self._settings_of = store, agent_log, settings, settings_of
        self._waiting: dict[tuple[str, int], _Waiting] = {}
        self._unsaved: dict[tuple[str, int], _Waiting] = {}  # those whose rows lag behind memory
        self._save_after = 0.0
        self._recorded = False
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.Task[None] | None = None

    def record(self, thread: Thread, entry: Entry) -> Work[None] | None:
        """Return what to write in the entry's own transaction, so that no crash can come between the two."""
        if not _is_told(thread, entry) or not self._settings_of(thread).notify:
            return None
        self._recorded = True
        return partial(stored.add, thread_id=thread.id, seq=entry.seq)

    def observe(self, thread: Thread, entry: Entry) -> None:
        if not _is_told(thread, entry) or (entry.seq and not self._recorded):
            return
        waiting = _Waiting(thread.id, entry.seq, settings=self._settings_of(thread))
        if not entry.seq and isinstance(entry, TurnEnd):
            waiting.seq, waiting.unstored = -thread.row.last_seq, notify_payload.of_unstored(thread, entry)
        self._add(waiting)

    async def recover(self) -> None:
        """Go on with the notifications that a crash or a stop left."""

        def read() -> list[stored.Notification]:
            with reading(self._store.agent) as db:
                return stored.waiting(db)

        if self._store.agent.database.exists():
            for one in await asyncio.to_thread(read):
                if one.key not in self._waiting and one.key not in self._unsaved:
                    self._add(_Waiting(one.thread_id, one.seq, one.tries, one.due))
        if self._waiting:  # also those of the turns that were ended before the start
            self._start()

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

    def _add(self, waiting: _Waiting) -> None:
        self._waiting[waiting.key] = waiting
        if len(self._waiting) > MAX_WAITING:
            oldest = next(iter(self._waiting.values()))
            self._log(oldest, f"{MAX_WAITING} notifications are waiting, so the oldest is dropped.")
            self._forget(oldest)
        self._start()

    def _forget(self, waiting: _Waiting) -> None:
        self._waiting.pop(waiting.key, None)
        if not waiting.unstored:
            self._unsaved[waiting.key] = waiting

    def _start(self) -> None:
        self._task = self._task or asyncio.create_task(self._send_all())

    async def _start_at(self, when: float) -> None:
        await clock.sleep_until(when)
        self._start()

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
            times = [one.due for one in self._waiting.values()] + [self._save_after] * bool(self._unsaved)
            self._timer = asyncio.create_task(self._start_at(min(times))) if times else None
        finally:
            self._task = None

    async def _try(self, waiting: _Waiting) -> None:
        try:
            error = await self._send(waiting)
        except (OSError, DeepWorkerError) as failure:
            error = str(failure)
        except Exception as failure:  # it must not keep the others from going out
            logger.exception("A notification failed in thread %s", waiting.thread_id)
            error = f"{type(failure).__name__}: {failure}"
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
        self._forget(waiting)

    async def _send(self, waiting: _Waiting) -> str | None:
        def read(db: Connection) -> News | None:
            agent = self._store.agent.name
            return notify_payload.of_stored(db, agent, *waiting.key) if stored.holds(db, waiting) else None

        if not (news := waiting.unstored or await self._store.run(read)):
            return None  # its thread was removed
        try:
            settings = self._settings.current(news.overrides)  # so that a command that was mended gets it
        except Refused:
            if not waiting.settings:
                raise
            settings = waiting.settings
        return await self._run(settings, news.payload(settings, self._store.agent)) if settings.notify else None

    async def _save(self) -> None:
        """Bring the rows up to date. While the store refuses that, memory alone keeps a repeat from going out."""
        if not self._unsaved or time.time() < self._save_after:
            return
        changed = list(self._unsaved.values())
        put_off = [one for one in changed if one.key in self._waiting]
        done = [one for one in changed if one.key not in self._waiting]
        try:
            await self._store.write(lambda db: stored.settle(db, put_off, done))
        except DeepWorkerError:
            self._save_after = time.time() + _STORE_RETRY_SECONDS
            return
        for one in (*done, *(one for one in put_off if one.key in self._waiting)):
            self._unsaved.pop(one.key, None)

    def _log(self, waiting: _Waiting, error: str) -> None:
        self._agent_log.write("notify_failed", thread_id=waiting.thread_id, error=error)

    async def _run(self, settings: Settings, payload: Json) -> str | None:
        """Run the command, and return what went wrong, if anything did."""
        process = await asyncio.create_subprocess_shell(
            settings.notify,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            cwd=self._settings.config.home.root,  # in the workspace, it could pick up files that the model wrote
            env=for_children(settings),
            start_new_session=True,
        )
        try:
            await asyncio.wait_for(process.communicate(json.dumps(payload).encode() + b"\n"), TIMEOUT_SECONDS)
        except TimeoutError:
            return f"It was ended after {TIMEOUT_SECONDS} s."
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        return f"It exited with {process.returncode}. Its errors are in daemon.log." if process.returncode else None


def _is_told(thread: Thread, entry: Entry) -> bool:
    return isinstance(entry, Ask) or (
        isinstance(entry, TurnEnd) and not (thread.row.parent_id or thread.settings.ancestors)
    )
