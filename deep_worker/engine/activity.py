"""Word that something has changed in some agent, for those who show them all. With no watcher it costs nothing."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Watcher:
    """However many changes come before it looks, it sees them as one."""

    def __init__(self, agents: frozenset[str] | None) -> None:
        self.agents = agents  # those that it may hear of, if not all
        self.anything = asyncio.Event()
        self.status = asyncio.Event()  # more than progress: what needs a person may differ now


class Activity:
    def __init__(self) -> None:
        self._watchers: set[Watcher] = set()
        self._agents: frozenset[str] | None = None

    def limited_to(self, agents: frozenset[str]) -> Activity:
        """Return a view whose watchers hear only of changes that are known to be in these agents."""
        view = Activity()
        view._watchers, view._agents = self._watchers, agents
        return view

    @property
    def watched(self) -> bool:
        return bool(self._watchers)

    @contextmanager
    def watch(self) -> Iterator[Watcher]:
        self._watchers.add(watcher := Watcher(self._agents))
        try:
            yield watcher
        finally:
            self._watchers.discard(watcher)

    def changed(self, status: bool = True, agent: str | None = None) -> None:
        """Tell the watchers. `status` is false for mere progress, such as a step and its cost."""
        for watcher in self._watchers:
            if watcher.agents is not None and agent not in watcher.agents:
                continue
            watcher.anything.set()
            if status:
                watcher.status.set()
