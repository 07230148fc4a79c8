"""One MCP tool as the engine sees it, and its results."""

from __future__ import annotations

import asyncio
import base64
import json
from contextlib import suppress
from typing import Any

from deep_worker.log.entries import ToolSpec, clean_text, clean_value
from deep_worker.safety.policy import Action
from deep_worker.tools.base import CallContext, Output, ToolError
from deep_worker.tools.files.read import IMAGE_START, as_image
from deep_worker.tools.mcp.link import Link
from deep_worker.tools.mcp.listing import MAX_DESCRIPTION, Listed, object_schema, wire_name

MAX_IMAGES = 8


class McpTool:
    # A server's own hints are not trusted: a call cut off by a crash is never sent again.
    read_only = False
    repeatable = False

    def __init__(self, link: Link, listed: Listed) -> None:
        self.link, self._own_name = link, listed.name
        self.name = f"{link.server.name}__{listed.name}"
        wire = wire_name(link.server.name, listed.name)
        description = listed.description.strip()[:MAX_DESCRIPTION] or listed.name
        if wire != self.name:  # so that the model finds it by the name that the user says
            description = f"({self.name}) {description}"
        self.spec = ToolSpec(wire, clean_text(description), clean_value(object_schema(listed.schema)))

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The server is the judge of its arguments."""
        return dict(clean_value(arguments))

    def action(self, arguments: dict[str, Any], context: CallContext) -> Action:
        return Action(self.name, asks=f"it calls the MCP server {self.link.server.name}")

    async def preview(self, arguments: dict[str, Any], context: CallContext) -> str:
        return ""

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Output:
        result = await self.link.call(self._own_name, arguments, context.settings.mcp_timeout)
        if any("data" in block or "resource" in block for block in result["content"]):
            return await asyncio.to_thread(to_output, result, self.name)
        return to_output(result, self.name)


def to_output(result: dict[str, Any], source: str) -> Output:
    """A `tools/call` result, in the protocol's spelling, as text, images and data."""
    output = Output("", "error" if result.get("isError") else "ok", data=result.get("structuredContent"))
    parts = [_block(block, output, source) for block in result["content"]]
    if output.data is not None and not any(block.get("text") for block in result["content"]):
        parts.append(json.dumps(output.data, ensure_ascii=False))
    output.text = clean_text("\n".join(filter(None, parts))) or "(no output)"
    output.data = _unwrapped(output.data, output.text)
    return output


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
        case {"type": "resource_link", "uri": uri}:
            return f"[link: {uri}] {block.get('description') or block.get('name') or ''}".strip()
    inner = block.get("resource", block)
    what = " ".join(filter(None, [block["type"], inner.get("uri"), inner.get("mimeType")]))
    return f"[left out, being neither text nor an image: {what}]"


def _picture(encoded: str, output: Output, source: str) -> str:
    """An image that a model API refuses would fail every later step, so the bytes decide, not the label."""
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
