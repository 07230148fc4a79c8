"""An agent's tools. Python tools and MCP servers are loaded once, for each folder and environment."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from deep_worker.agent.tools.ask_user import ask_user_tool
from deep_worker.agent.tools.mail import Mailer, mail_tools
from deep_worker.agent.tools.plan import plan_tool
from deep_worker.agent.tools.server_questions import ServerQuestions
from deep_worker.agent.tools.task import MAX_DEPTH, task_tool
from deep_worker.config.binding import EDITOR_SERVERS
from deep_worker.config.file import Env
from deep_worker.config.mcp_servers import user_file
from deep_worker.config.paths import Home
from deep_worker.config.settings import ENVIRONMENT_ID, Settings
from deep_worker.config.turn_ending import MAIL_TOOL, TurnEndingTool, declare, from_spec
from deep_worker.engine.thread import agent_tag
from deep_worker.engine.threads import Threads
from deep_worker.errors import CapabilityError, Refused
from deep_worker.execution.executors import end_tagged
from deep_worker.execution.jobs import Jobs
from deep_worker.safety import secrets
from deep_worker.safety.paths import Linked
from deep_worker.safety.rules import check_rules
from deep_worker.safety.trust import Trust
from deep_worker.store.agent_log import AgentLog
from deep_worker.store.writer import Store
from deep_worker.tools.base import Tool
from deep_worker.tools.builtin import WORKSPACE_TOOLS
from deep_worker.tools.jobs import job_tools
from deep_worker.tools.mcp.config import ServerConfig, inherited, load_servers
from deep_worker.tools.python.environ import scoped_environ
from deep_worker.tools.python.functions import load_tools
from deep_worker.tools.services.registry import capability_tools
from deep_worker.tools.typed import TypedTool
from deep_worker.tools.web.fetch import FETCH_URL
from deep_worker.tools.web.search import NO_BACK_END, web_search_tool

if TYPE_CHECKING:
    from deep_worker.tools.mcp.hub import Hub

NOT_FOUND = "turn_ending_tool_not_found"


class Toolbox:
    def __init__(
        self,
        home: Home,
        store: Store,
        log: AgentLog,
        threads: Threads,
        jobs: Jobs,
        mailer: Mailer | None,
        given: Sequence[Tool],
        turn_ending: Sequence[TurnEndingTool],
    ) -> None:
        self._store, self._dir, self._log, self._threads, self._jobs = store, store.agent, log, threads, jobs
        self._mailer, self._given, self._turn_ending = mailer, given, turn_ending
        self._home, self._user_servers = home, user_file(home)
        self._sign_ins = home.sign_ins
        self._trusted: dict[str, tuple[str, ...]] = {}  # by folder, the digests of the `.mcp.json` files in use
        self._functions: dict[tuple[str, ...], tuple[list[Tool], list[str]]] = {}
        self._hubs: dict[tuple[str, ...], Hub] = {}
        self._servers: dict[Hub, Sequence[ServerConfig]] = {}
        self._started: list[tuple[object, Hub]] = []
        self._connecting = asyncio.Lock()
        self.plan_tool = plan_tool(threads)

    def tools(
        self, settings: Settings, depth: int = 0, kinds: Mapping[str, str] = {}, hub: Hub | None = None
    ) -> dict[str, Tool]:
        """Return the tools of a thread `depth` levels below the user's, by wire name, in the order of the prompt."""
        ours = [*WORKSPACE_TOOLS, *job_tools(self._jobs, settings)]  # their `execute` replaces the plain one
        if depth < MAX_DEPTH:
            ours.append(task_tool(self._threads, kinds))
        if not depth:  # a sub-agent speaks to its parent alone
            ours.append(ask_user_tool(self._threads))
            ours += mail_tools(self._dir.name, self._threads, self._mailer, ours) if self._mailer else []
        if settings.history_memory:
            from deep_worker.agent.tools.history import history_tool

            ours.append(history_tool(self._store))
        search = web_search_tool(settings, settings.config, settings.env)
        ours += [*([search] if search else []), FETCH_URL, *capability_tools(settings.config, settings.env)]
        tools = {_wire_name(tool): tool for tool in ours}
        for tool in [*self._given, *self.functions(settings)[0]]:
            if tools.setdefault(tool.spec.name, tool) is not tool:
                raise Refused(f"Two tools are named {tool.spec.name}. Rename your function.")
        return tools | {tool.spec.name: tool for tool in (hub.tools if hub else ()) if tool.spec.name not in tools}

    def turn_ending(self, settings: Settings) -> dict[str, TurnEndingTool]:
        """Return the turn-ending declarations by tool name. A duplicate is refused."""
        return declare([*self._turn_ending, *map(from_spec, settings.turn_ending_tool)])

    def check(self, settings: Settings) -> None:
        """Raise what is wrong with the tools that these settings name. It blocks, and starts nothing."""
        self.turn_ending(settings)
        if settings.web_search and not web_search_tool(settings, settings.config, settings.env):
            raise CapabilityError(NO_BACK_END)
        load_servers([*self._user_files(), *settings.mcp_config], settings.env, settings.dir)
        if settings.tools:  # whoever names the files again gets them as they are now
            self._functions.pop((settings.dir, settings.env.get(ENVIRONMENT_ID, ""), *settings.tools), None)
        check_rules(settings, self.tools(settings).values())

    def functions(self, settings: Settings) -> tuple[list[Tool], list[str]]:
        """Return the Python tools and the warnings about them. The first call blocks."""
        key = (settings.dir, settings.env.get(ENVIRONMENT_ID, ""), *settings.tools) if settings.tools else ()
        if key not in self._functions:
            with scoped_environ(settings.env):
                self._functions[key] = load_tools(settings.tools, settings.dir)
        return self._functions[key]

    def warnings(self, settings: Settings, hub: Hub | None, names: list[str]) -> list[str]:
        """Say which tools the settings ask for, but are not among `names`."""
        silent = [server for server in (hub.status() if hub else []) if server["state"] != "connected"]
        missing = [name for name in self.turn_ending(settings) if name not in (*names, MAIL_TOOL)]
        return [
            *self.functions(settings)[1],
            *(f"MCP server {s['name']}: {s['error'] or 'it has listed no tools yet'}" for s in silent),
            *(f"{NOT_FOUND} name={name} candidates={json.dumps(names)}" for name in missing),
        ]

    async def hub(self, settings: Settings, trust: Trust | None = None) -> Hub | None:
        """Return the MCP servers of these settings and of the trusted workspace, started at the first call."""
        if self._sign_ins.is_dir():  # masks the tokens of other agents' servers too
            from deep_worker.tools.mcp.sign_ins import read_all

            await asyncio.to_thread(read_all, self._sign_ins)
        async with self._connecting:
            while True:
                if not trust or trust.changed():
                    trust = await asyncio.to_thread(Trust, self._home, settings.dir)
                await self._end_untrusted(settings.dir, tuple(item.digest for item in trust.servers()))
                own = self._user_files()
                files = [*own, *(str(item.file) for item in trust.servers()), *settings.mcp_config]
                of_editor = settings.env.get(EDITOR_SERVERS, "")
                if not (files or of_editor):
                    return None
                key = (settings.dir, settings.env.get(ENVIRONMENT_ID, ""), of_editor, *own.values(), *files)
                if hub := self._hubs.get(key):
                    await hub.catch_up()
                    return hub
                servers = await asyncio.to_thread(load_servers, files, settings.env, settings.dir)
                if not (trust.servers() and trust.changed()):  # so what was just read is what the user trusted
                    self._hubs[key] = await self._start_once(servers, inherited(settings.env), settings.dir)
                    return self._hubs[key]

    async def _end_untrusted(self, folder: str, digests: tuple[str, ...]) -> None:
        """End the servers that were started in a folder with a `.mcp.json` that is no longer the trusted one."""
        before, self._trusted[folder] = self._trusted.get(folder), digests
        if before and before != digests:
            ended = {self._hubs.pop(key) for key in list(self._hubs) if key[0] == folder}
            self._started = [(None if hub in ended else same, hub) for same, hub in self._started]
            await asyncio.gather(*(hub.close() for hub in ended))

    def _user_files(self) -> dict[str, str]:
        """Return the file that `dwcli mcp add` writes, if there is one, with a text that changes when it does."""
        try:
            stat = self._user_servers.stat()
        except FileNotFoundError:
            return {}
        return {str(self._user_servers): f"{stat.st_ino}:{stat.st_mtime_ns}"}

    def servers(self, hub: Hub | None) -> Sequence[ServerConfig]:
        return self._servers.get(hub, ()) if hub else ()

    def in_checkout(self, settings: Settings, hub: Hub | None, tree: Linked) -> dict[str, str]:
        """Return the tools that may change a worktree's checkout, each with its own or its server's name. It blocks."""
        from deep_worker.tools.mcp.worktrees import reaches_checkout

        found = {tool.name: tool.name for tool in (*self._given, *self.functions(settings)[0])}
        staying = {server.name for server in self.servers(hub) if reaches_checkout(server, tree)}
        for server in hub.status() if hub else ():
            found |= dict.fromkeys(server["tools"] if server["name"] in staying else (), server["name"])
        return found

    async def _start_once(self, servers: Sequence[ServerConfig], env: Env, folder: str) -> Hub:
        """Shells that differ only in variables which no server sees share the same servers."""
        from deep_worker.tools.mcp.hub import Hub

        if hub := next((hub for same, hub in self._started if same == (servers, env, folder)), None):
            await hub.catch_up()
            return hub
        secrets.remember(secret for server in servers for secret in server.secrets)
        if not self._started:
            await self.end_leftover_servers()
        tag = f"{agent_tag(self._dir)}/mcp/{len(self._started)}"
        user = partial(ServerQuestions, self._threads)
        hub = Hub(servers, env, folder, tag, self._dir.mcp_logs, self._log.write, user, self._sign_ins)
        self._started.append(((servers, env, folder), hub))
        self._servers[hub] = servers
        await hub.start()
        return hub

    async def end_leftover_servers(self) -> None:
        """End the MCP servers that outlived a crash."""
        if self._dir.mcp_logs.exists():
            await end_tagged(f"{agent_tag(self._dir)}/mcp")

    async def close(self) -> None:
        started, self._started, self._hubs, self._servers = self._started, [], {}, {}
        await asyncio.gather(*(hub.close() for _, hub in started))


def _wire_name(tool: Tool) -> str:
    """A typed tool's spec is slow to build, and most threads never load most tools."""
    return tool.wire_name if isinstance(tool, TypedTool) else tool.spec.name
