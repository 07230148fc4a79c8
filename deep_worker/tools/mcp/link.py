"""Keeping one server connected, and sending each call to it at most once."""

from __future__ import annotations

import asyncio
import importlib
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deep_worker.execution.processes import end_tagged
from deep_worker.log.entries import clean_text
from deep_worker.tools.base import ToolError
from deep_worker.tools.mcp.config import ServerConfig
from deep_worker.tools.mcp.listing import Listed, safe_name
from deep_worker.tools.mcp.stderr import StderrLog

if TYPE_CHECKING:
    from deep_worker.tools.mcp.connection import Connection

FIRST_DELAY, LAST_DELAY = 0.5, 300.0
EXIT_GRACE = 1.0  # for a server to exit by itself once its stdin is closed
STEADY = 30.0  # a connection that lasted this long starts the delays afresh


class NotTaken(Exception):
    """The server has forgotten our session, and refused a call without running it."""


class Link:
    def __init__(
        self,
        server: ServerConfig,
        env: Mapping[str, str],
        cwd: str,
        tag: str,
        log_dir: Path,
        log: Callable[..., None],
        on_tools: Callable[[], None],
    ) -> None:
        self.server, self.env, self.cwd, self.tag = server, env, cwd, tag
        self.stderr = StderrLog(log_dir / f"mcp-{safe_name(server.name, identity=server.name)}.log", server.masked)
        self.state, self.error = "connecting", ""  # then connected, failed or closed
        self.listed: list[Listed] = []  # outlives a connection, so that the prompt stays the same
        self._log, self._on_tools = log, on_tools
        self._connection: Connection | None = None
        self._task: asyncio.Task[None] | None = None
        self._wake = asyncio.Event()  # ends the wait before the next attempt
        self._news = asyncio.Event()  # set and replaced at each listing and failure
        self._attempts = 0
        self._failed = 0  # the last attempt that ended without a tool list
        self._since: float | None = None  # when this attempt first listed

    def start(self) -> None:
        self.settled: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if self.state == "closed":
            self._announce()
        elif self.server.problem:
            self._fail(self.server.problem)
        else:
            self._task = asyncio.create_task(self._keep())

    async def close(self) -> None:
        self.state = "closed"
        self._wake.set()
        if self._connection:
            self._connection.stop()
        if self._task:
            self._announce()
            await asyncio.wait([self._task], timeout=EXIT_GRACE)
            if not self._task.done():
                await end_tagged(self.tag)  # the SDK would wait up to 4 s
            await asyncio.shield(self._task)

    async def call(self, tool: str, arguments: dict[str, Any], seconds: float) -> dict[str, Any]:
        sent = False
        try:
            async with asyncio.timeout(seconds):
                for _ in range(2):
                    connection = await self._ready()
                    sent = True
                    with suppress(NotTaken):
                        return await connection.call(tool, arguments)
                    sent = False
                raise ToolError("keeps forgetting its session. The call did not run.")
        except TimeoutError:
            fate = "The call was cancelled, but may have taken effect." if sent else "The call was not sent."
            fault = f"did not answer in {seconds:g} s. {fate}"
        except ToolError as error:
            fault = str(error)
        raise ToolError(clean_text(self.server.masked(f"The MCP server {self.server.name} {fault}")))

    async def _ready(self) -> Connection:
        """A call to a server that is down cuts the backoff short, and waits for one attempt."""
        failed = self._failed
        while not (self._connection and self._connection.ready):
            if self.state == "closed":
                raise ToolError("has been stopped. The call was not sent.")
            if self._failed != failed:
                raise ToolError(f"is unavailable, so the call was not sent. {self.error}")
            self._wake.set()
            await self._news.wait()
        return self._connection

    async def _keep(self) -> None:
        delay = FIRST_DELAY
        while self.state != "closed":
            self._attempts += 1
            self._since = None
            fault = await self._attempt()
            if self.state == "closed":
                return
            self._wake.clear()
            if self._since is None:
                self._failed = self._attempts
            elif time.monotonic() - self._since > STEADY:
                delay = FIRST_DELAY
            self._fail(f"{fault} Its stderr ends with:\n{self.stderr.tail}" if self.stderr.tail else fault)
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
        connection: Connection = module.Connection(self)
        self._connection = connection
        try:
            return await connection.run()
        finally:
            self._connection = None
            if self.server.transport == "stdio":
                await end_tagged(self.tag)

    def take_listing(self, listed: list[Listed]) -> None:
        if self.state == "closed":
            return
        if changed := listed != self.listed:
            self.listed = listed
            self._on_tools()
        event = "mcp_connected" if self._since is None else "mcp_tools_changed" if changed else ""
        self.state, self.error, self._since = "connected", "", self._since or time.monotonic()
        self._announce()
        if event:
            self._log(event, server=self.server.name, tools=len(listed))

    def _fail(self, fault: str) -> None:
        before, self.state, self.error = self.error, "failed", clean_text(self.server.masked(fault))
        self._announce()
        if self.error != before:
            self._log("mcp_failed", server=self.server.name, error=self.error)

    def _announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()
        if not self.settled.done():
            self.settled.set_result(None)
