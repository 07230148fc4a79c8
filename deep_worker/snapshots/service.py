"""An agent's snapshots, for the event loop. They hold no file or descriptor once it has been idle for a while."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from deep_worker.config.paths import AgentDir
from deep_worker.log.audit import Audit, TouchedFile, touched
from deep_worker.pacing import paced
from deep_worker.snapshots import store

if TYPE_CHECKING:
    from deep_worker.snapshots.recorder import Recorder
    from deep_worker.snapshots.windows import Window

T = TypeVar("T")
_MAX_HELD = 256
LINGER_SECONDS = 600  # after that, the next command first looks at every file again


class Snapshots:
    def __init__(self, agent: AgentDir, state: Path) -> None:
        self._agent, self._state = agent, os.fsencode(state)
        self._recorder: Recorder | None = None
        self.missed: list[tuple[Window, str]] = []  # see Recorder
        self._touched: dict[str, list[TouchedFile]] = {}
        self._turn = asyncio.Lock()  # callers wait here, so that they hold no thread
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[object]] = set()

    @property
    def exist(self) -> bool:
        return bool(self.missed) or store.exists(self._agent)

    def hold_touched(self, tag: str, files: list[TouchedFile]) -> None:
        """Keep what a closed window changed, for the entry that tells of its end. Some have none, so old ones go."""
        self._touched[tag] = files
        if len(self._touched) > _MAX_HELD:
            del self._touched[next(iter(self._touched))]

    def take_touched(self, *tags: str) -> Audit:
        """Return what these windows changed, or nothing if none was recorded."""
        held = [self._touched.pop(tag) for tag in tags if tag in self._touched]
        return touched([file for files in held for file in files]) if held else Audit()

    async def run(self, work: Callable[[Recorder], T]) -> T:
        """Run blocking work on the recorder. It goes on to its end even if the caller is cancelled."""
        return await asyncio.shield(self.start(work))

    def start(self, work: Callable[[Recorder], T]) -> asyncio.Task[T]:
        """Queue work behind all that was started earlier."""
        from deep_worker.snapshots.recorder import Recorder

        def locked() -> T:
            with store.lock_of(self._agent), store.explained(self._agent):
                if self._recorder and not store.exists(self._agent):  # the user has deleted the folder
                    self._close()
                self._recorder = self._recorder or Recorder(self._agent, self._state, self.missed)
                self._recorder.store_gaps()
                return work(self._recorder)

        async def in_turn() -> T:
            async with self._turn:
                try:
                    return await paced(locked, f"snapshots of {self._agent.name}")
                finally:
                    self._set_timer(LINGER_SECONDS)

        return self._keep(asyncio.create_task(in_turn()))

    async def release(self, only_if_idle: bool = False) -> None:
        async with self._turn:
            self._set_timer(None)
            if self._recorder and not (only_if_idle and self._recorder.windows):
                await asyncio.to_thread(self._close)

    def _close(self) -> None:
        with store.lock_of(self._agent):
            if self._recorder:
                self._recorder.close()
            self._recorder = None

    def _set_timer(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        if seconds:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(seconds, lambda: self._keep(loop.create_task(self.release(True))))

    def _keep(self, task: asyncio.Task[T]) -> asyncio.Task[T]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
