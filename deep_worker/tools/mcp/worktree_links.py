"""A server's connections for worktrees. Each starts with its first call, and ends once it is idle."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Generic, Protocol, TypeVar

from deep_worker.safety.paths import Workspace
from deep_worker.tools.mcp.endpoint import Endpoint
from deep_worker.tools.mcp.worktrees import for_worktree

IDLE_SECONDS = 600.0  # an agent may make a worktree every hour for months, and must not keep a server for each


class _Link(Protocol):
    async def start(self) -> None: ...

    async def close(self) -> None: ...


L = TypeVar("L", bound=_Link)


@dataclass(slots=True)
class _Use(Generic[L]):
    link: L
    calls: int = 0
    timer: asyncio.TimerHandle | None = None
    started: asyncio.Task[None] = field(init=False)


class WorktreeLinks(Generic[L]):
    def __init__(self, endpoint: Endpoint, make: Callable[[Endpoint], L]) -> None:
        self._endpoint, self._make, self._numbers = endpoint, make, count()
        self._uses: dict[tuple[str, int], _Use[L]] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._is_closed = False

    @asynccontextmanager
    async def use(self, workspace: Workspace) -> AsyncIterator[L | None]:
        """Yield the link for this workspace's worktree, or None if it has none or the server has been stopped."""
        if not (tree := workspace.worktree):
            yield None
            return
        server, inode = await asyncio.to_thread(lambda: (for_worktree(self._endpoint.server, tree), _inode(workspace)))
        if self._is_closed:
            yield None
            return
        key = str(workspace.root), inode  # a resumed sub-agent gets a new folder at the same path
        if not (use := self._uses.get(key)):
            # It is no part of the first link's tag, whose processes end whenever that link reconnects.
            tag = f"{self._endpoint.tag}w{next(self._numbers)}"
            use = self._uses[key] = _Use(self._make(self._endpoint._replace(server=server, cwd=key[0], tag=tag)))
            use.started = asyncio.create_task(use.link.start())
        if use.timer:
            use.timer.cancel()
        use.calls += 1
        try:
            yield use.link
        finally:
            use.calls -= 1
            if not use.calls:
                use.timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._end, key)

    async def close(self) -> None:
        self._is_closed = True
        for key in list(self._uses):
            self._end(key)
        await asyncio.gather(*self._closing)

    def _end(self, key: tuple[str, int]) -> None:
        if use := self._uses.pop(key, None):
            if use.timer:
                use.timer.cancel()
            self._closing.add(task := asyncio.create_task(use.link.close()))
            task.add_done_callback(self._closing.discard)


def _inode(workspace: Workspace) -> int:
    with suppress(OSError):
        return os.stat(workspace.root).st_ino
    return 0
