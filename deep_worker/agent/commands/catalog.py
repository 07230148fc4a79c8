"""The commands that one thread can use, and expanding a line that names one."""

from __future__ import annotations

import asyncio
import difflib
import os
import re
from pathlib import Path

from deep_worker.agent.commands.arguments import CALL
from deep_worker.agent.commands.files import Templates
from deep_worker.agent.commands.filling import Message, fill
from deep_worker.agent.commands.prompts import PREFIX, arguments_for, as_command
from deep_worker.agent.prompt.links import Links
from deep_worker.agent.runtime_builder import RuntimeBuilder
from deep_worker.agent.toolbox import Toolbox
from deep_worker.agent.worktrees import linked
from deep_worker.client.answers import Command, Commands
from deep_worker.config.paths import AgentDir, new_id
from deep_worker.config.settings import Settings
from deep_worker.engine.thread import agent_tag
from deep_worker.errors import Refused
from deep_worker.safety import secrets
from deep_worker.safety.claude_settings import ClaudeSettings
from deep_worker.safety.paths import Workspace
from deep_worker.tools.base import CallContext
from deep_worker.worktrees.record import nearest


class Catalog:
    """Lists and expands one thread's commands. `lineage` has the ids of its ancestors, and then its own."""

    def __init__(
        self,
        builder: RuntimeBuilder,
        toolbox: Toolbox,
        dir: AgentDir,
        state: Path,
        settings: Settings,
        lineage: list[str],
    ) -> None:
        self._builder, self._dir, self._settings, self._thread_id = builder, dir, settings, lineage[-1]
        self._toolbox, self._state = toolbox, state
        self._home = Path(settings.env["HOME"]) if settings.env.get("HOME") else None
        self._tree, own = nearest(dir, lineage), Path(settings.workspace(lineage[0]))
        self._source = own if own.is_dir() else Path(settings.dir)
        self.folder = Path(self._tree.workspace) if self._tree else own
        # A thread's worktree or own folder is made only by its first turn.
        self.folder_exists = self.folder.is_dir() and bool(self._tree or not settings.worktree)

    async def listing(self) -> Commands:
        templates = await self._templates()
        commands = [
            Command(
                name=each.name,
                description=each.description,
                hint=each.hint,
                source=str(each.path or "deep-worker"),
                unused=list(each.unused),
            )
            for _, each in sorted(templates.found.items())
        ]
        if hub := await self._toolbox.hub(self._settings):
            commands += map(as_command, await hub.list_prompts())
        return {"commands": commands, "warnings": templates.warnings}

    async def expand(self, text: str) -> Message:
        """Return what a typed text stands for. One that names no command, such as a path, stays as it is."""
        if not (call := CALL.fullmatch(text)):
            return Message(text)
        name, typed = call[1], (call[2] or "").strip()
        templates = await self._templates()
        if template := templates.named(name):
            return await fill(template, typed, await asyncio.to_thread(self._context), self.folder_exists)
        if name.lower().startswith(PREFIX):
            return await self._prompt(name, typed)
        if why := templates.skipped.get(name.lower()):
            raise Refused(f"/{name} cannot be used. {why}")
        if os.path.lexists(f"/{name}") or not re.fullmatch(r"[\w:-]+", name):
            return Message(text)
        similar = [key for key in templates.found if key.endswith(f":{name.lower()}")]
        if similar := similar or difflib.get_close_matches(name.lower(), templates.found, 1, 0.8):
            options = " or ".join(f"/{each}" for each in similar)
            raise Refused(f"There is no command /{name}. Did you mean {options}? If it is text, put a word before it.")
        if not typed:
            raise Refused(
                f"There is no command /{name} to send. Write it as .agents/commands/{name}.md. "
                "The chat's own commands, such as /context, work only in the chat: dwcli"
            )
        return Message(text, notices=[f"There is no command /{name}, so the message was sent as text."])

    async def _prompt(self, name: str, typed: str) -> Message:
        """A server's text is only text: it attaches no file, and runs no command."""
        hub = await self._toolbox.hub(self._settings)
        for prompt in await hub.list_prompts() if hub else ():
            if hub and as_command(prompt)["name"].lower() == name.lower():
                text = await hub.get_prompt(prompt["server"], prompt["name"], arguments_for(prompt, typed))
                if not text.strip():
                    raise Refused(f"The MCP server {prompt['server']} returned no text for /{name}.")
                return Message(text)
        raise Refused(f"No connected MCP server has the prompt /{name}. /help lists them, and /mcp the servers.")

    async def _templates(self) -> Templates:
        skills = (await self._builder.sources(self._settings, self._source)).skills
        links = Links(self._source, self._state, self._settings)
        return await asyncio.to_thread(Templates, links, self._settings.env, skills)

    def _context(self) -> CallContext:
        settings, key = self._settings, f"inline-{new_id()}"
        root = self.folder if self.folder_exists else self._source
        secrets.learn(settings.config, settings.env)
        ClaudeSettings(settings, root).add_to(settings)
        tree = linked(self._tree) if self._tree else None
        workspace = Workspace(
            root, self._state, user_home=self._home, added=tuple(map(Path, settings.add_dir)), worktree=tree
        )
        tag, spill = f"{agent_tag(self._dir)}/{self._thread_id}/{key}", self._dir.spill(self._thread_id)
        return CallContext(self._thread_id, key, tag, workspace, secrets.for_children(settings), settings, spill)
