"""Keep one server connected, and send each call to it at most once."""

from __future__ import annotations

import asyncio
import importlib
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from deep_worker.execution.processes import end_processes
from deep_worker.tools.base import ToolError
from deep_worker.tools.mcp.callers import Callers, User
from deep_worker.tools.mcp.endpoint import Endpoint, SessionExpired
from deep_worker.tools.mcp.listing import Listed, Offer
from deep_worker.tools.mcp.worktree_links import WorktreeLinks

if TYPE_CHECKING:
    from deep_worker.tools.mcp.connection import Connection

FIRST_DELAY, LAST_DELAY = 0.5, 300.0
EXIT_GRACE = 1.0  # for a server to exit by itself once its stdin is closed
STABLE_SECONDS = 30.0  # a connection that lasted this long resets the retry delay

T = TypeVar("T")


class Link:
    def __init__(self, endpoint: Endpoint, log: Callable[..., None], on_tools: Callable[[], None]) -> None:
        self._endpoint, self.server = endpoint, endpoint.server
        self.state, self.error = "connecting", ""  # then connected, failed or closed
        self.listed: list[Listed] = []  # outlives a connection, so that the prompt stays the same
        self.offer = Offer()
        self._callers = Callers(self.server.name)
        self._log, self._on_tools = log, on_tools
        self._connection: Connection | None = None
        self._task: asyncio.Task[None] | None = None
        self._wake = asyncio.Event()  # ends the wait before the next attempt
        self._changed = asyncio.Event()  # set and replaced at each listing and failure
        self._failures = 0  # how many attempts ended without a tool list
        self._since: float | None = None  # when this attempt first listed
        self._tried_login: float | None = None  # the login that the last failed attempt began with
        self.worktrees: WorktreeLinks[Link] = WorktreeLinks(endpoint, lambda moved: Link(moved, log, lambda: None))

    async def start(self) -> None:
        """Connect in the background, and wait for the first listing or failure."""
        if self.server.problem:
            self._fail(self.server.problem)
        elif self.state != "closed":
            self._task = asyncio.create_task(self._stay_connected())
            await self._changed.wait()

    def has_new_sign_in(self) -> bool:
        return bool(self._task) and self.state == "failed" and self._login() not in (None, self._tried_login)

    async def retry(self) -> None:
        """After a new sign-in, skip the wait, and return once an attempt has used it."""
        while self.has_new_sign_in():
            self._wake.set()
            await self._changed.wait()

    def _login(self) -> float | None:
        return self._endpoint.sign_in.login() if self._endpoint.sign_in else None

    async def close(self) -> None:
        self.state = "closed"
        self._wake.set()
        if self._connection:
            self._connection.stop()
        await self.worktrees.close()
        if self._task:
            self._announce()
            await asyncio.wait([self._task], timeout=EXIT_GRACE)
            if not self._task.done():
                await end_processes(self._endpoint.tag)  # the SDK would wait up to 4 s
            await asyncio.shield(self._task)

    async def call(
        self, tool: str, arguments: dict[str, Any], seconds: float, user: User | None = None
    ) -> dict[str, Any]:
        return await self.request(lambda connection: connection.call(tool, arguments), seconds, user)

    async def request(self, send: Callable[[Connection], Awaitable[T]], seconds: float, user: User | None = None) -> T:
        sent = False
        try:
            async with asyncio.timeout(seconds) as clock:
                for _ in range(2):
                    connection = await self._ready()
                    sent = True
                    with suppress(SessionExpired), self._callers.calling(user, clock):
                        return await send(connection)
                    sent = False
                raise ToolError("keeps forgetting its session. The call did not run.")
        except TimeoutError:
            fate = "The call was cancelled, but may have taken effect." if sent else "The call was not sent."
            fault = f"did not answer in {seconds:g} s. {fate}"
        except ToolError as error:
            fault = str(error)
        raise ToolError(self.server.masked(f"The MCP server {self.server.name} {fault}"))

    async def _ready(self) -> Connection:
        """Return a working connection. If the server is down, retry at once and wait for that one attempt."""
        failures = self._failures
        while not (self._connection and self._connection.ready):
            if self.state == "closed":
                raise ToolError("has been stopped. The call was not sent.")
            if self._failures != failures:
                raise ToolError(f"is unavailable, so the call was not sent. {self.error}")
            self._wake.set()
            await self._changed.wait()
        return self._connection

    async def _stay_connected(self) -> None:
        delay = FIRST_DELAY
        while self.state != "closed":
            self._since = None
            login = self._login()
            fault = await self._attempt()
            self._tried_login = login
            if self.state == "closed":
                return
            self._wake.clear()
            if self._since is None:
                self._failures += 1
            elif time.monotonic() - self._since > STABLE_SECONDS:
                delay = FIRST_DELAY
            tail = self._endpoint.stderr.tail
            self._fail(f"{fault} Its stderr ends with:\n{tail}" if tail else fault)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), delay)
            delay = min(delay * 2, LAST_DELAY)

    async def _attempt(self) -> str:
        """Connect and serve. Returns why that ended."""
        try:
            module = await asyncio.to_thread(importlib.import_module, "deep_worker.tools.mcp.connection")
        except Exception as error:
            return f"The mcp package cannot be loaded: {error}. Reinstall deep-worker."
        if self.state == "closed":
            return ""
        connection: Connection = module.Connection(self._endpoint, self._on_listing, self._callers.elicit)
        self._connection = connection
        try:
            return await connection.run()
        finally:
            self._connection = None
            if self.server.transport == "stdio":
                await end_processes(self._endpoint.tag)

    def _on_listing(self, listed: list[Listed], offer: Offer) -> None:
        if self.state == "closed":
            return
        if changed := (listed, offer) != (self.listed, self.offer):
            self.listed, self.offer = listed, offer
            self._on_tools()
        event = "mcp_connected" if self._since is None else "mcp_tools_changed" if changed else ""
        self.state, self.error, self._since = "connected", "", self._since or time.monotonic()
        self._announce()
        if event:
            self._log(event, server=self.server.name, tools=len(listed))

    def _fail(self, fault: str) -> None:
        before, self.state, self.error = self.error, "failed", self.server.masked(fault)
        self._announce()
        if self.error != before:
            self._log("mcp_failed", server=self.server.name, error=self.error)

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
