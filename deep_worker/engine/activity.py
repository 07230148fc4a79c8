"""Word that something has changed in some agent, for those who show them all. With no watcher it costs nothing."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Watcher:
    """However many changes come before it looks, it sees them as one."""

    def __init__(self) -> None:
        self.anything = asyncio.Event()
        self.status = asyncio.Event()  # more than progress: what needs a person may differ now


class Activity:
    def __init__(self) -> None:
        self._watchers: set[Watcher] = set()

    @property
    def watched(self) -> bool:
        return bool(self._watchers)

    @contextmanager
    def watch(self) -> Iterator[Watcher]:
        self._watchers.add(watcher := Watcher())
        try:
            yield watcher
        finally:
            self._watchers.discard(watcher)

    def changed(self, status: bool = True) -> None:
        """Tell the watchers. `status` is false for mere progress, such as a step and its cost."""
        for watcher in self._watchers:
            watcher.anything.set()
            if status:
                watcher.status.set()
