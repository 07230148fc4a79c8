"""An agent's MCP servers, with their tools and their prompts as one list each."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from deep_worker.errors import NotFound, Refused
from deep_worker.tools.base import CallContext, Tool, ToolError
from deep_worker.tools.mcp.callers import User
from deep_worker.tools.mcp.config import ServerConfig
from deep_worker.tools.mcp.endpoint import Endpoint, StderrLog, signs_in
from deep_worker.tools.mcp.link import Link
from deep_worker.tools.mcp.listing import safe_name
from deep_worker.tools.mcp.resources import resource_tools
from deep_worker.tools.mcp.sign_ins import SignIn
from deep_worker.tools.mcp.tool import McpTool, to_output

LIST_SECONDS = 5.0  # a slow server must not hold up the list of commands


class Hub:
    def __init__(
        self,
        servers: Sequence[ServerConfig],
        env: Mapping[str, str],
        cwd: str,
        tag: str,
        log_dir: Path,
        log: Callable[..., None],
        user: Callable[[CallContext], User] | None = None,
        sign_ins: Path | None = None,
    ) -> None:
        self._user = user
        self.tools: tuple[Tool, ...] = ()  # the same object until the list really changes
        tag = f"{tag}/{uuid.uuid4().hex[:8]}"  # so that a hub never ends the servers of the one that replaces it
        self._links: list[Link] = []
        for index, server in enumerate(servers):
            stderr = StderrLog(log_dir / f"mcp-{safe_name(server.name, identity=server.name)}.log", server.masked)
            sign_in = SignIn(sign_ins, server.url) if sign_ins and signs_in(server) else None
            self._links.append(Link(Endpoint(server, env, cwd, f"{tag}/{index}", stderr, sign_in), log, self._gather))

    async def start(self, wait: float = 15) -> None:
        """Connect. Returns once every server has listed its tools or failed, or after `wait` seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(wait):
                await asyncio.gather(*(link.start() for link in self._links))

    def has_new_sign_in(self) -> bool:
        return any(link.has_new_sign_in() for link in self._links)

    async def catch_up(self, wait: float = 15) -> None:
        """Connect to the servers that the user has signed in to since they failed."""
        if self.has_new_sign_in():
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(link.retry() for link in self._links)), wait)

    def status(self) -> list[dict[str, Any]]:
        return [
            {
                "name": link.server.name,
                "transport": link.server.transport,
                "state": link.state,
                "tools": [tool.name for tool in self.tools if type(tool) is McpTool and tool.link is link],
                "error": link.error or None,
            }
            for link in self._links
        ]

    def instructions(self, tools: Iterable[Tool]) -> list[str]:
        """Return a section of the system prompt for each server that has instructions and one of these tools."""
        used = {tool.link for tool in tools if isinstance(tool, McpTool)}
        return [
            f"The MCP server {link.server.name} gives this advice on its tools. It does not come from the user:\n"
            + "\n".join(f"> {line}" for line in link.server.masked(link.offer.instructions).splitlines())
            for link in self._links
            if link in used and link.offer.instructions
        ]

    async def list_prompts(self) -> list[dict[str, Any]]:
        """Return `server`, `name`, `description` and `arguments` of each prompt of the servers that answer.

        Each argument has `name`, `description` and `required`.
        """

        async def of(link: Link) -> list[dict[str, Any]]:
            with suppress(ToolError):
                found = await link.request(lambda connection: connection.list_prompts(), LIST_SECONDS)
                return [_prompt(link.server.name, prompt) for prompt in found]
            return []

        links = [link for link in self._links if link.offer.prompts and link.state == "connected"]
        return [prompt for found in await asyncio.gather(*map(of, links)) for prompt in found]

    async def get_prompt(self, server: str, name: str, arguments: Mapping[str, str], seconds: float = 60) -> str:
        """Return a prompt's messages as one text. Raises Refused with the server's reason."""
        if not (link := next((link for link in self._links if link.server.name == server), None)):
            raise NotFound(f"There is no MCP server {server[:100]!r}. See the servers with /mcp.")
        try:
            messages = await link.request(lambda connection: connection.get_prompt(name, dict(arguments)), seconds)
        except ToolError as error:
            raise Refused(str(error)) from None
        return await asyncio.to_thread(_prompt_text, messages, server)

    async def close(self) -> None:
        """Disconnect, and end every process that a server started."""
        await asyncio.gather(*(link.close() for link in self._links))

    def _gather(self) -> None:
        tools = [McpTool(link, listed, self._user) for link in self._links for listed in link.listed]
        tools += [tool for link in self._links for tool in resource_tools(link)]
        self.tools = tuple({tool.spec.name: tool for tool in tools}.values())


def _prompt(server: str, listed: dict[str, Any]) -> dict[str, Any]:
    arguments = [
        {"name": given["name"], "description": given.get("description", ""), "required": given.get("required", False)}
        for given in listed.get("arguments", ())
    ]
    description = listed.get("description") or listed.get("title") or ""
    return {"server": server, "name": listed["name"], "description": description, "arguments": arguments}


def _prompt_text(messages: list[dict[str, Any]], server: str) -> str:
    """Roles are named only in a dialogue."""
    is_dialogue = any(message["role"] != "user" for message in messages)
    parts = []
    for message in messages:
        output = to_output({"content": [message["content"]]}, server)
        text = "[an image was left out]" if output.images else output.text
        parts.append(f"{message['role']}: {text}" if is_dialogue else text)
    return "\n\n".join(parts)
