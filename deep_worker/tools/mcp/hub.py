"""An agent's MCP servers, and their tools as one list."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from deep_worker.tools.base import Tool
from deep_worker.tools.mcp.config import ServerConfig
from deep_worker.tools.mcp.endpoint import Endpoint, StderrLog
from deep_worker.tools.mcp.link import Link
from deep_worker.tools.mcp.listing import safe_name
from deep_worker.tools.mcp.tool import McpTool


class Hub:
    def __init__(
        self,
        servers: Sequence[ServerConfig],
        env: Mapping[str, str],
        cwd: str,
        tag: str,
        log_dir: Path,
        log: Callable[..., None],
    ) -> None:
        self.tools: tuple[Tool, ...] = ()  # the same object until the list really changes
        tag = f"{tag}/{uuid.uuid4().hex[:8]}"  # so that a hub never ends the servers of the one that replaces it
        self._links: list[Link] = []
        for index, server in enumerate(servers):
            stderr = StderrLog(log_dir / f"mcp-{safe_name(server.name, identity=server.name)}.log", server.masked)
            self._links.append(Link(Endpoint(server, env, cwd, f"{tag}/{index}", stderr), log, self._gather))

    async def start(self, wait: float = 15) -> None:
        """Connect. Returns once every server has listed its tools or failed, or after `wait` seconds."""
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(link.start() for link in self._links)), wait)

    def status(self) -> list[dict[str, Any]]:
        return [
            {
                "name": link.server.name,
                "transport": link.server.transport,
                "state": link.state,
                "tools": [tool.name for tool in self.tools if isinstance(tool, McpTool) and tool.link is link],
                "error": link.error or None,
            }
            for link in self._links
        ]

    async def close(self) -> None:
        """Disconnect, and end every process that a server started."""
        await asyncio.gather(*(link.close() for link in self._links))

    def _gather(self) -> None:
        tools = (McpTool(link, listed) for link in self._links for listed in link.listed)
        self.tools = tuple({tool.spec.name: tool for tool in tools}.values())
