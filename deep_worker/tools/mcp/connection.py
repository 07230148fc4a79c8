"""One connection to a server through the SDK, from its start to its loss. This module is slow to import."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import anyio
from mcp import Client
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import (
    CONNECTION_CLOSED,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    ElicitResult,
    ErrorData,
    Implementation,
    ListRootsResult,
    ToolListChangedNotification,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from deep_worker import __version__
from deep_worker.errors import Refused
from deep_worker.tools.base import ToolError
from deep_worker.tools.mcp.endpoint import Endpoint, SessionExpired
from deep_worker.tools.mcp.listing import MAX_INSTRUCTIONS, Listed, Offer
from deep_worker.tools.mcp.transports import open_streams

CONNECT_SECONDS = 120.0  # to connect, and to list: `npx` and `uvx` may have to download the server first
MAX_TOOLS = 1000
MAX_PAGES = 1000
MAX_ITEMS = 10_000  # prompts or resources
_LIST_PAUSE = 0.1

T = TypeVar("T")
Elicit = Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]

# The SDK logs a traceback for each stray line that a server prints. Silence it, unless the host program set a level.
if not (_sdk_log := logging.getLogger("mcp.client")).level:
    _sdk_log.setLevel(logging.CRITICAL)


class Connection:
    def __init__(self, endpoint: Endpoint, on_listing: Callable[[list[Listed], Offer], None], elicit: Elicit) -> None:
        self.ready = False
        self._endpoint, self._on_listing = endpoint, on_listing
        self._elicit = elicit
        self._client: Client
        # The SDK shields its clean-up from anyio's cancellation, but not from asyncio's.
        self._scope = anyio.CancelScope()
        self._stale = asyncio.Event()
        self._http_status = 0

    def stop(self) -> None:
        self.ready = False
        self._scope.cancel()

    async def run(self) -> str:
        """Serve until the connection is lost or stopped, and say why."""
        try:
            with self._scope:
                self._scope.deadline = anyio.current_time() + CONNECT_SECONDS
                await self._serve()
        except Exception as error:
            return self._explain(error)
        finally:
            self.ready = False
        if anyio.current_time() >= self._scope.deadline:
            return f"It did not answer in {CONNECT_SECONDS:g} s."
        return "It closed the connection."

    async def call(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the result as JSON data. The caller puts "The MCP server NAME" before a ToolError's text."""
        result = await self._sent(self._client.call_tool(tool, arguments))
        content = list(map(_data, result.content))
        return {"content": content, "structuredContent": result.structured_content, "isError": result.is_error}

    async def list_prompts(self) -> list[dict[str, Any]]:
        return await self._sent(_pages(self._client.list_prompts, "prompts"))

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> list[dict[str, Any]]:
        return list(map(_data, (await self._sent(self._client.get_prompt(name, arguments))).messages))

    async def list_resources(self) -> list[dict[str, Any]]:
        """Return the URI templates, and then the resources."""
        templates = await self._sent(_pages(self._client.list_resource_templates, "resource_templates"))
        return templates + await self._sent(_pages(self._client.list_resources, "resources"))

    async def read_resource(self, uri: str) -> list[dict[str, Any]]:
        return list(map(_data, (await self._sent(self._client.read_resource(uri))).contents))

    async def _sent(self, request: Awaitable[T]) -> T:
        try:
            return await request
        except SessionNotFoundError:
            self._recheck()
            raise SessionExpired from None
        except Exception as error:
            if isinstance(error, ConnectionClosedError) or getattr(error, "code", None) == CONNECTION_CLOSED:
                self._recheck()
            if not self.ready:
                raise ToolError(
                    f"was lost during the call ({_describe(error)}). The call may have taken effect "
                    "and was not repeated: check before you call again."
                ) from None
            raise ToolError(f"failed the call: {_describe(error)}") from None

    def _recheck(self) -> None:
        """Hold calls back until a listing shows that the server is still there."""
        self.ready = False
        self._stale.set()

    async def _serve(self) -> None:
        client = Client(
            self._transport(),
            client_info=Implementation(name="deep-worker", version=__version__),
            message_handler=self._on_message,
            elicitation_callback=self._on_elicitation,
            list_roots_callback=self._on_roots,
            cache=None,
            validate_tool_results=False,  # the effect has happened, so the model should see what came back
        )
        async with client as self._client, anyio.create_task_group() as group:
            self._scope.deadline = float("inf")
            has, tools = client.server_capabilities, client.server_capabilities.tools
            instructions = (client.instructions or "").strip()[:MAX_INSTRUCTIONS]
            offer = Offer(instructions, has.prompts is not None, has.resources is not None)
            if tools and tools.list_changed and client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                group.start_soon(self._listen)
            try:
                while True:
                    self._stale.clear()
                    with anyio.fail_after(CONNECT_SECONDS):
                        listed = await self._list(bool(tools))
                    self.ready = not self._scope.cancel_called
                    self._on_listing(listed, offer)
                    await self._stale.wait()
                    await anyio.sleep(_LIST_PAUSE)
            finally:
                self.ready = False

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        """Open the server's streams, and relay them so that we learn of their end without polling."""
        async with AsyncExitStack() as stack:
            source, write = await open_streams(self._endpoint, stack, self._on_response)
            sink, read = anyio.create_memory_object_stream[Any]()

            async def relay() -> None:
                with sink, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    async for message in source:
                        await sink.send(message)
                    self.stop()

            with read:
                async with anyio.create_task_group() as group:
                    group.start_soon(relay)
                    try:
                        yield read, write
                    finally:
                        group.cancel_scope.cancel()

    async def _list(self, promised: bool) -> list[Listed]:
        found: dict[str, Listed] = {}
        cursor = None
        for _ in range(MAX_PAGES):
            try:
                page = await self._client.list_tools(cursor=cursor)
            except MCPError as error:
                if error.code == METHOD_NOT_FOUND and not promised:
                    return []
                raise
            for tool in page.tools:
                found[tool.name] = Listed(tool.name, tool.description or tool.title or "", tool.input_schema)
            if len(found) > MAX_TOOLS:
                break
            if not (cursor := page.next_cursor):
                return [found[name] for name in sorted(found)]
        raise Refused(f"Its list is past the limit of {MAX_TOOLS} tools or {MAX_PAGES} pages. Have it offer fewer.")

    async def _listen(self) -> None:
        """Listen for changes to the tools. Proxies drop quiet streams, so a lost stream is simply opened again."""
        delay = 1.0
        while True:
            with suppress(SubscriptionLost, MCPError):
                async with self._client.listen(tools_list_changed=True) as changes:
                    self._stale.set()  # for what changed while nobody listened
                    async for _ in changes:
                        delay = 1.0
                        self._stale.set()
            self._stale.set()
            await anyio.sleep(delay)
            delay = min(delay * 2, 300)

    async def _on_elicitation(self, context: object, params: Any) -> ElicitResult | ErrorData:
        try:
            return ElicitResult.model_validate(await self._elicit(_data(params)))
        except Exception as error:  # a malformed form fails its request, and not the connection
            return ErrorData(code=INVALID_PARAMS, message=f"The question cannot be asked: {_describe(error)}")

    async def _on_roots(self, context: object) -> ListRootsResult:
        folder = Path(self._endpoint.cwd).absolute()
        return ListRootsResult.model_validate({"roots": [{"uri": folder.as_uri(), "name": folder.name}]})

    async def _on_message(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self._stale.set()

    async def _on_response(self, response: Any) -> None:
        if response.request.method != "DELETE":
            self._http_status = response.status_code

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, Refused):
            return str(error)
        if isinstance(error, TimeoutError):
            return f"It did not list its tools in {CONNECT_SECONDS:g} s."
        if self._http_status in (401, 403):
            return f'It answered HTTP {self._http_status}. Check your access, and any token in "headers".'
        if self._http_status >= 400:
            return f'It answered HTTP {self._http_status} ({_describe(error)}). Check its "url" and "type".'
        return f"The connection failed: {_describe(error)}."


def _data(model: Any) -> dict[str, Any]:
    data: dict[str, Any] = model.model_dump(mode="json", by_alias=True, exclude_none=True)
    return data


async def _pages(fetch: Callable[..., Awaitable[Any]], field: str) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    cursor = None
    for _ in range(MAX_PAGES):
        try:
            page = await fetch(cursor=cursor)
        except MCPError as error:
            if error.code == METHOD_NOT_FOUND:
                return found
            raise
        found += map(_data, getattr(page, field))
        if len(found) > MAX_ITEMS:
            break
        if not (cursor := page.next_cursor):
            return found
    raise ValueError(f"its list is past the limit of {MAX_ITEMS:,} items or {MAX_PAGES:,} pages")


def _describe(error: BaseException) -> str:
    words = str(error) or type(error).__name__
    cause = str(error.__cause__ or "")
    return (words if cause in words else f"{words}: {cause}")[:2000].rstrip(".")
