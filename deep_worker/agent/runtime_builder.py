"""What an agent's threads work with: the tools, prompt and model that settings add up to."""

from __future__ import annotations

import asyncio
import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deep_worker.agent.prompt.sources import PromptSources, gather
from deep_worker.agent.prompt.system_prompt import write_prompt
from deep_worker.agent.tools.history import history_tool
from deep_worker.agent.tools.mail import Post, mail_tools
from deep_worker.agent.tools.task import MAX_DEPTH, task_tool
from deep_worker.agent.workspaces import create_workspace
from deep_worker.config.file import Config, Env
from deep_worker.config.paths import Home
from deep_worker.config.settings import Settings
from deep_worker.config.turn_ending import MAIL_TOOL, TurnEndingTool, declare, from_spec
from deep_worker.engine.approvals import ASK_USER
from deep_worker.engine.budget import is_capped, no_price
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.threads import Threads
from deep_worker.engine.tool_calls import agent_tag
from deep_worker.errors import CapabilityError, Refused
from deep_worker.execution import bubblewrap
from deep_worker.execution.processes import end_tagged
from deep_worker.log.entries import ToolSpec
from deep_worker.models.prices import ModelFacts, has_price, model_facts
from deep_worker.providers.base import Model
from deep_worker.providers.registry import open_model
from deep_worker.safety import secrets
from deep_worker.safety.paths import Workspace
from deep_worker.store.log import ThreadSettings
from deep_worker.tools.base import Tool
from deep_worker.tools.builtin import WORKSPACE_TOOLS
from deep_worker.tools.jobs import Jobs
from deep_worker.tools.mcp.config import load_servers
from deep_worker.tools.python.functions import load_tools
from deep_worker.tools.services.registry import capability_tools
from deep_worker.tools.web.fetch import FETCH_URL
from deep_worker.tools.web.search import NO_BACK_END, web_search_tool

if TYPE_CHECKING:
    from deep_worker.tools.mcp.hub import Hub

_NOT_FOUND = "turn_ending_tool_not_found"
_OPTIONAL = (
    "write_todos", "web_search", "fetch_url", "ask_user", MAIL_TOOL, "list_agents", "task", "jobs",
    "openalex__works", "openalex__authors", "openalex__institutions", "documents__generateLatex",
)  # fmt: skip


class RuntimeBuilder:
    """Python tools and MCP servers are loaded once, and shared by the threads whose settings name the same."""

    def __init__(
        self,
        home: Home,
        threads: Threads,
        jobs: Jobs,
        post: Post | None,
        tools: Sequence[Tool],
        ending: Sequence[TurnEndingTool],
    ) -> None:
        self._home, self._threads, self._dir = home, threads, threads.store.agent
        self._jobs, self._post, self._given, self._ending = jobs, post, tools, ending
        self._functions: dict[tuple[str, ...], tuple[list[Tool], list[str]]] = {}
        self._hubs: dict[tuple[str, ...], Hub] = {}
        self._connecting = asyncio.Lock()

    def declarations(self, settings: Settings) -> dict[str, TurnEndingTool]:
        return declare([*self._ending, *map(from_spec, settings.turn_ending_tool)])

    def check_tools(self, settings: Settings, env: Env) -> None:
        """The blocking part of `check`."""
        self.declarations(settings)
        bubblewrap.check(settings, env)
        if settings.provider == "claude-code":
            from deep_worker.providers.claude_code_sdk_provider import require

            require()
        if settings.web_search and not web_search_tool(settings, settings.config, settings.env):
            raise CapabilityError(NO_BACK_END)
        load_servers(settings.mcp_config, env, settings.dir)
        if settings.tools:  # whoever names them again gets the files as they are now
            self._functions[settings.dir, *settings.tools] = load_tools(settings.tools, settings.dir)
        self._tools(settings, ThreadSettings(), {}, ())

    async def check(self, settings: Settings, env: Env, config: Config) -> None:
        """Raise what is wrong with these settings, and start nothing."""
        secrets.learn(config, env)
        await asyncio.to_thread(self.check_tools, settings, env)
        if is_capped(settings) and settings.model and not await has_price(settings, config):
            raise Refused(no_price(settings.model))

    async def prepare(self, settings: Settings, env: Env) -> tuple[list[str], list[str]]:
        """Start the MCP servers. Returns notes and warnings for whoever starts the agent, and logs them."""
        sources = await asyncio.to_thread(self._read, settings, Path(settings.dir))
        hub, log = await self.hub(settings, env), self._threads.agent_log.write
        names = [tool.name for tool in self._tools(settings, ThreadSettings(), {}, hub.tools if hub else ()).values()]
        found = [name for name in self._declared(settings) if name in names]
        notes = [f"turn_ending_tool_registered name={name}" for name in found]
        warnings = self._warnings(settings, sources, hub, names)
        if settings.web_search is None and "web_search" not in names:  # said here alone, so that it is said once
            warnings.append(f"{NO_BACK_END} The agent goes on without it.")
        for name, text in zip(found, notes, strict=True):
            log("turn_ending_tool_registered", name=name, text=text)
        for text in warnings:
            log(_NOT_FOUND if text.startswith(_NOT_FOUND) else "warning", text=text)
        return notes, warnings

    async def runtime(self, settings: Settings, env: Env, config: Config, root_id: str, own: ThreadSettings) -> Runtime:
        if not os.path.isdir(settings.dir):
            raise Refused(f"The workspace {settings.dir} is gone. Restore it, or choose another with --dir.")
        secrets.learn(config, env)
        root = Path(settings.workspace(root_id))
        sources, hub = await asyncio.to_thread(self._read, settings, root), await self.hub(settings, env)
        served = hub.tools if hub else ()
        tools = self._tools(settings, own, {name: k.description for name, k in sources.kinds.items()}, served)
        for name in filter(None, own.kinds):  # its ancestors' too, so that delegating wins no tool back
            if name not in sources.kinds:
                raise Refused(f"The sub-agent kind {name} is gone from the workspace. Restore its file.")
            tools = {wire: tool for wire, tool in tools.items() if sources.kinds[name].allows(tool.name)}
        kind = sources.kinds.get(own.kinds[-1]) if own.kinds else None
        opened: list[Model] = []

        async def model() -> tuple[Model, ModelFacts]:
            if not opened:
                opened.append(await open_model(settings, self._home))
            return opened[0], await model_facts(settings, config)

        def prompt(offered: Sequence[ToolSpec]) -> str:
            names = {spec.name for spec in offered}
            return write_prompt(self._dir.name, root, settings, sources, names, kind, bool(own.ancestors))

        workspace = Workspace(
            root,
            self._home.root,
            readable=(self._dir.spill(root_id).parent, self._dir.summaries, *sources.readable),
            user_home=Path(env["HOME"]) if env.get("HOME") else None,
            memory=sources.memory,
        )
        confined = settings.sandbox, settings.sandbox_network
        basis = hashlib.sha256(
            json.dumps([str(root), settings.system_prompt, sources.basis, confined]).encode()
        ).hexdigest()

        def outdated() -> bool:
            return hub is not None and hub.tools is not served

        warnings = [] if own.ancestors else self._warnings(settings, sources, hub, [t.name for t in tools.values()])
        shared, ending = secrets.for_children(config, env, settings.pass_env), self.declarations(settings)
        return Runtime(
            settings, shared, workspace, tools, ending, model, prompt, basis[:16], outdated, warnings, _OPTIONAL
        )

    async def hub(self, settings: Settings, env: Env) -> Hub | None:
        if not settings.mcp_config:
            return None
        key = (settings.dir, *settings.mcp_config)
        async with self._connecting:
            if key not in self._hubs:
                from deep_worker.tools.mcp.hub import Hub

                servers = await asyncio.to_thread(load_servers, settings.mcp_config, env, settings.dir)
                secrets.remember(secret for server in servers for secret in server.secrets)
                if not self._hubs:
                    await self.end_leftovers()
                tag, log = f"{agent_tag(self._dir)}/mcp/{len(self._hubs)}", self._threads.agent_log.write
                self._hubs[key] = Hub(servers, env, settings.dir, tag, self._dir.mcp_logs, log)
                await self._hubs[key].start()
            return self._hubs[key]

    async def describe(self, settings: Settings, env: Env) -> dict[str, Any]:
        """The skills and MCP servers, for clients."""
        sources = await asyncio.to_thread(gather, self._home, self._dir, Path(settings.dir), settings)
        skills = [{"name": s.name, "description": s.description, "path": str(s.path)} for s in sources.skills]
        hub = await self.hub(settings, env)
        return {"skills": skills, "warnings": sources.warnings, "mcp": hub.status() if hub else []}

    async def end_leftovers(self) -> None:
        """End the MCP servers that outlived a crash."""
        if self._dir.mcp_logs.exists():
            await end_tagged(f"{agent_tag(self._dir)}/mcp")

    async def close(self) -> None:
        hubs, self._hubs = self._hubs, {}
        await asyncio.gather(*(hub.close() for hub in hubs.values()))

    def _declared(self, settings: Settings) -> list[str]:
        return [name for name in self.declarations(settings) if name != MAIL_TOOL]

    def _warnings(self, settings: Settings, sources: PromptSources, hub: Hub | None, names: list[str]) -> list[str]:
        silent = [server for server in (hub.status() if hub else []) if server["error"] or not server["tools"]]
        missing = [name for name in self._declared(settings) if name not in names]
        return [
            *sources.warnings,
            *self._functions_of(settings)[1],
            *(f"MCP server {s['name']}: {s['error'] or 'it has listed no tools yet'}" for s in silent),
            *(f"{_NOT_FOUND} name={name} candidates={json.dumps(names)}" for name in missing),
        ]

    def _read(self, settings: Settings, root: Path) -> PromptSources:
        """All of a kit's blocking work, for one hop to a thread."""
        if settings.workspace_per_thread and str(root) != settings.dir:
            create_workspace(root, Path(settings.template) if settings.template else None, self._home.root)
        self._functions_of(settings)
        return gather(self._home, self._dir, root, settings)

    def _functions_of(self, settings: Settings) -> tuple[list[Tool], list[str]]:
        key = (settings.dir, *settings.tools) if settings.tools else ()
        if key not in self._functions:
            self._functions[key] = load_tools(settings.tools, settings.dir)
        return self._functions[key]

    def _tools(
        self, settings: Settings, own: ThreadSettings, kinds: dict[str, str], served: Sequence[Tool]
    ) -> dict[str, Tool]:
        """By wire name. Their order is part of the cached prompt."""
        ours = [*WORKSPACE_TOOLS, *self._jobs.tools()]  # their `execute` replaces the plain one
        if len(own.ancestors) < MAX_DEPTH:
            ours.append(task_tool(self._threads, kinds))
        if not own.ancestors:  # a sub-agent speaks to its parent alone
            ours += [ASK_USER, *(mail_tools(self._dir.name, self._threads, self._post) if self._post else [])]
        if settings.history_memory:
            ours.append(history_tool(self._threads.store))
        search = web_search_tool(settings, settings.config, settings.env)
        ours += [*([search] if search else []), FETCH_URL, *capability_tools(settings.config, settings.env)]
        tools = {tool.spec.name: tool for tool in ours}
        for tool in [*self._given, *self._functions_of(settings)[0]]:
            if tools.setdefault(tool.spec.name, tool) is not tool:
                raise Refused(f"Two tools are named {tool.spec.name}. Rename your function.")
        return tools | {tool.spec.name: tool for tool in served if tool.spec.name not in tools}
