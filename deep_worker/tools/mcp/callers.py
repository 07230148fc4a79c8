"""Find the call that a server's question belongs to, and stop that call's clock while the user thinks."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from deep_worker.tools.base import Output
from deep_worker.tools.mcp.forms import answer_request

_CANCEL = {"action": "cancel"}


class User(Protocol):
    """Whoever answers the questions that come up during one call."""

    async def ask(self, question: str, options: list[str]) -> str | None:
        """Return the answer, or None if it is declined."""

    async def finish(self, output: Output) -> None:
        """Withdraw a question that is still open, and tell the model what went unanswered."""


class Caller:
    def __init__(self, user: User | None, clock: asyncio.Timeout) -> None:
        self.user, self._clock = user, clock
        self.tasks: set[asyncio.Task[dict[str, Any]]] = set()
        self._turn = asyncio.Lock()  # one form at a time

    async def answer(self, server: str, request: dict[str, Any], user: User) -> dict[str, Any]:
        async with self._turn:
            loop, due = asyncio.get_running_loop(), self._clock.when()
            if due is None or self._clock.expired():
                return _CANCEL
            left = due - loop.time()
            self._clock.reschedule(None)
            try:
                return await answer_request(server, request, user.ask)
            finally:
                if self.user:  # the call is still under way
                    self._clock.reschedule(loop.time() + left)


_CURRENT: ContextVar[Caller | None] = ContextVar("mcp_caller", default=None)


class Callers:
    """The calls under way to one server."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._open: list[Caller] = []

    @contextmanager
    def calling(self, user: User | None, clock: asyncio.Timeout) -> Iterator[None]:
        self._open.append(caller := Caller(user, clock))
        token = _CURRENT.set(caller)
        try:
            yield
        finally:
            _CURRENT.reset(token)
            self._open.remove(caller)
            caller.user = None
            for task in caller.tasks:
                task.cancel()

    async def elicit(self, request: dict[str, Any]) -> dict[str, Any]:
        caller = _CURRENT.get() or self._only_candidate()
        if not caller or not caller.user:
            return _CANCEL
        caller.tasks.add(task := asyncio.create_task(caller.answer(self._server, request, caller.user)))
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
            caller.tasks.discard(task)
        return _CANCEL if task.cancelled() else task.result()

    def _only_candidate(self) -> Caller | None:
        """Older protocols do not say which call a question is for. A guess could confirm another thread's action."""
        callers = [caller for caller in self._open if caller.user]
        candidates = [caller for caller in callers if not caller.tasks] or callers
        return candidates[0] if len(candidates) == 1 else None
