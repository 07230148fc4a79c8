"""One MCP tool as the engine sees it, and its results."""

from __future__ import annotations

import asyncio
import base64
import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import Any

from deep_worker.log.parts import ToolSpec
from deep_worker.log.text import clean_value, map_text
from deep_worker.safety.policy import Action
from deep_worker.safety.url_arguments import fetches
from deep_worker.tools.base import CallContext, Output, Tool, ToolError
from deep_worker.tools.files.read import IMAGE_START, as_image
from deep_worker.tools.mcp.callers import User
from deep_worker.tools.mcp.link import Link
from deep_worker.tools.mcp.listing import MAX_DESCRIPTION, Listed, wire_name
from deep_worker.tools.mcp.schema import legal_schema, server_arguments

MAX_IMAGES = 8
_TEXT_TYPE = re.compile(r"text/|application/(.*\+)?(json|xml|(x-)?yaml|toml|javascript|x-ndjson)\b", re.IGNORECASE)
_LEAST_BINARY = 40  # characters of base64; a shorter text may be equal to a block by chance


class McpTool(Tool):
    """It is never `read_only`, whatever its server claims, so a call cut off by a crash is not sent again."""

    def __init__(self, link: Link, listed: Listed, user: Callable[[CallContext], User] | None = None) -> None:
        self.link, self._listed, self._user = link, listed, user
        self.name = f"{link.server.name}__{listed.name}"

    @cached_property
    def spec(self) -> ToolSpec:
        wire = wire_name(self.link.server.name, self._listed.name)
        description = self._listed.description.strip()[:MAX_DESCRIPTION] or self._listed.name
        if wire != self.name:  # so that the model finds it by the name that the user says
            description = f"({self.name}) {description}"
        return ToolSpec(wire, description, legal_schema(self._listed.schema))

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Leave the checks to the server. Only restore its names, and replace lone surrogates, which cannot be sent."""
        return server_arguments(clean_value(arguments), self._listed.schema)

    async def action(self, arguments: dict[str, Any], context: CallContext) -> Action:
        return Action(self.name, asks=f"it calls the MCP server {self.link.server.name}", parts=fetches(arguments))

    @asynccontextmanager
    async def link_for(self, context: CallContext) -> AsyncIterator[Link]:
        async with self.link.worktrees.use(context.workspace) as own:
            yield own or self.link

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Output:
        user = self._user(context) if self._user and context.meter else None  # only a thread can ask
        try:
            async with self.link_for(context) as link:
                result = await link.call(self._listed.name, arguments, context.settings.mcp_timeout, user)
        except ToolError as error:
            if not user:
                raise
            output = Output(str(error), "error")
        else:
            output = await asyncio.to_thread(to_output, result, self.name)  # decoding an image can be slow
        if user:
            await user.finish(output)
        return output


def to_output(result: dict[str, Any], source: str) -> Output:
    """Convert the result of a `tools/call` request to text, images and data."""
    output = Output("", "error" if result.get("isError") else "ok", data=_without_binary(result))
    parts = [_block(block, output, source) for block in result["content"]]
    if output.data is not None and not any(block.get("text") for block in result["content"]):
        parts.append(json.dumps(output.data, ensure_ascii=False))
    output.text = "\n".join(filter(None, parts)) or "(no output)"
    output.data = _unwrapped(output.data, output.text)
    return output


def _without_binary(result: dict[str, Any]) -> Any:
    """Return the structured content, less the base64 that it repeats from the blocks."""
    encoded = (block.get("data") or block.get("resource", {}).get("blob") for block in result["content"])
    repeated = {text for text in encoded if isinstance(text, str) and len(text) >= _LEAST_BINARY}

    def shortened(text: str) -> str:
        return "[the data above]" if text.rpartition(";base64,")[2] in repeated else text

    data = result.get("structuredContent")
    return map_text(data, shortened) if repeated else data


def _unwrapped(data: Any, text: str) -> Any:
    """SDK servers put JSON text and unions under "result", which hides their keys from a turn-ending test."""
    if isinstance(data, dict) and data.keys() == {"result"}:
        with suppress(ValueError, RecursionError):
            if isinstance(inner := json.loads(text), dict) and data["result"] in (text, inner):
                return inner
    return data


def _block(block: dict[str, Any], output: Output, source: str) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"resource": {"uri": uri, "text": str(text)}}:
            return f"[{uri}]\n{text}"
        case {"type": "image", "data": str(data)}:
            return _picture(data, output, source)
        case {"resource": {"mimeType": str(kind), "blob": str(data)}} if kind.startswith("image/"):
            return _picture(data, output, source)
        case {"resource": {"uri": uri, "blob": str(data)} as resource} if text := _blob_text(data, resource):
            return f"[{uri}]\n{text}"
        case {"type": "resource_link", "uri": uri}:
            return f"[link: {uri}] {block.get('description') or block.get('name') or ''}".strip()
    inner = block.get("resource", block)
    what = " ".join(filter(None, [block["type"], inner.get("uri"), inner.get("mimeType")]))
    return f"[left out, being neither text nor an image: {what}]"


def _blob_text(encoded: str, resource: dict[str, Any]) -> str:
    """Return a blob's text, or nothing if it is binary. One with no telling label counts if it is UTF-8."""
    kind = resource.get("mimeType") or ""
    charset = re.search(r'charset="?([\w-]+)', kind)
    with suppress(ValueError, LookupError):
        if _TEXT_TYPE.match(kind):
            return base64.b64decode(encoded).decode(charset[1] if charset else "utf-8-sig", "replace")
        if kind in ("", "application/octet-stream") and "\0" not in (text := base64.b64decode(encoded).decode()):
            return text
    return ""


def _picture(encoded: str, output: Output, source: str) -> str:
    """Add an image, checking its bytes and not its label: one that a model API refuses fails every later step."""
    if len(output.images) >= MAX_IMAGES:
        return f"[image left out: a result can hold {MAX_IMAGES}]"
    try:
        data = base64.b64decode(encoded)
        if not (kind := IMAGE_START.match(data)):
            return "[image left out: it is not PNG, JPEG, GIF or WebP]"
        shown = as_image(data, f"image/{kind.lastgroup}", f"An image from {source}")
    except (ValueError, ToolError) as error:
        return f"[image left out: {error}]"
    output.images += shown.images
    return f"[{shown.text}]"
