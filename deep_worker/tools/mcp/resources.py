"""Two tools for each server that has resources. They bear its name, so that rules about the server cover them."""

from __future__ import annotations

import asyncio
from typing import Any

from deep_worker.safety.policy import Action
from deep_worker.safety.url_arguments import fetches
from deep_worker.tools.base import CallContext, Output, ToolError
from deep_worker.tools.mcp.link import Link
from deep_worker.tools.mcp.listing import Listed
from deep_worker.tools.mcp.tool import McpTool, to_output

_URI = {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]}
_LIST = Listed("list_resources", "List this server's resources and URI templates.", {"type": "object"})
_READ = Listed("read_resource", "Read one of this server's resources.", _URI)
_ON_DEMAND = 10


class ListResources(McpTool):
    read_only = True
    priority = _ON_DEMAND
    aliases = ("ListMcpResourcesTool",)

    async def action(self, arguments: dict[str, Any], context: CallContext) -> Action:
        return Action(self.name, aliases=self.aliases)

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Output:
        async with self.link_for(context) as link:
            found = await link.request(lambda connection: connection.list_resources(), context.settings.mcp_timeout)
        return Output("\n".join(map(_line, found)) or "It has no resources now.")


class ReadResource(McpTool):
    read_only = True
    priority = _ON_DEMAND
    aliases = ("ReadMcpResourceTool",)

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(uri := super().parse(arguments).get("uri"), str) or not uri.strip():
            raise ToolError(f"Wrong arguments. {self.name} takes: uri.")
        return {"uri": uri.strip()}

    async def action(self, arguments: dict[str, Any], context: CallContext) -> Action:
        asks = f"it reads from the MCP server {self.link.server.name}"
        return Action(self.name, asks=asks, parts=fetches(arguments), aliases=self.aliases)

    async def run(self, arguments: dict[str, Any], context: CallContext) -> Output:
        seconds = context.settings.mcp_timeout
        async with self.link_for(context) as link:
            contents = await link.request(lambda connection: connection.read_resource(arguments["uri"]), seconds)
        blocks = [{"type": "resource", "resource": content} for content in contents]
        return await asyncio.to_thread(to_output, {"content": blocks}, self.name)


def resource_tools(link: Link) -> list[McpTool]:
    """A server's own tool of the same name takes the place of ours."""
    taken = {listed.name for listed in link.listed}
    kinds = ((ListResources, _LIST), (ReadResource, _READ)) if link.offer.resources else ()
    return [kind(link, listed) for kind, listed in kinds if listed.name not in taken]


def _line(item: dict[str, Any]) -> str:
    about = " ".join(str(item.get("description") or item.get("title") or item["name"]).split())[:300]
    kind = f" ({item['mimeType']})" if item.get("mimeType") else ""
    return f"{item.get('uri') or item['uriTemplate']}{kind}: {about}"
