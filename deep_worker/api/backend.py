"""The workspace's files and shell, for the program that owns the agent."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from deep_worker.agent.attachments import check_readable
from deep_worker.config.file import Env
from deep_worker.config.in_force import ConfigFile
from deep_worker.config.paths import Home, new_id
from deep_worker.config.settings import Settings
from deep_worker.engine.approvals import judge
from deep_worker.engine.hooks import ToolCall
from deep_worker.engine.tool_calls import call_tool
from deep_worker.errors import DeepWorkerError, Refused
from deep_worker.safety import secrets
from deep_worker.safety.path_rules import File
from deep_worker.safety.paths import Workspace
from deep_worker.tools.base import CallContext, Output, Tool, ToolError
from deep_worker.tools.execute import EXECUTE
from deep_worker.tools.files.read import open_regular
from deep_worker.tools.files.write import WRITE_FILE


class Executed(NamedTuple):
    output: str  # as a model would get it
    exit_code: int | None  # None after a time-out


class Backend:
    """The backend has the bounds of the agent's own tools, and asks for no approval."""

    def __init__(self, settings: Callable[[], Settings], env: Env, state: Path, spill: Callable[[], Path]) -> None:
        self._settings, self._env, self._spill = settings, env, spill
        self._workspace = Workspace(Path(settings().dir), state, added=tuple(map(Path, settings().add_dir)))
        self._config = ConfigFile(Home(state))
        self.root = self._workspace.root

    async def read_file(self, path: str | os.PathLike[str]) -> str:
        """Return the whole text of a UTF-8 file."""

        def read(given: str) -> str:
            check_readable(File(self._workspace, given), self._settings())
            with open_regular(self._workspace.resolve(given), given) as file:
                return file.read().decode("utf-8-sig")

        try:
            return await asyncio.to_thread(read, os.fspath(path))
        except (ToolError, OSError, UnicodeError) as error:
            raise DeepWorkerError(f"Cannot read {path}: {error}") from error

    async def write_file(self, path: str | os.PathLike[str], content: str) -> None:
        """Create or replace a file, and the folders that lead to it."""
        await self._call(WRITE_FILE, file_path=os.fspath(path), content=content)

    async def execute(self, command: str, timeout: float | None = None) -> Executed:
        """Run a shell command in the workspace."""
        output = await self._call(EXECUTE, command=command, timeout=timeout)
        return Executed(output.text, output.detail.get("exit_code"))

    async def _call(self, tool: Tool, **given: Any) -> Output:
        key, settings, config = new_id(), self._settings(), self._config.current()
        secrets.learn(config, self._env)
        env = secrets.for_children(settings)
        context = CallContext("backend", key, f"backend/{key}", self._workspace, env, settings, self._spill())
        try:
            return await call_tool(tool, given, context, _Unasked())
        except ToolError as error:
            raise DeepWorkerError(str(error)) from None


class _Unasked:
    """The gate of the program's own calls: deny rules bind, nothing needs approval, and nothing is logged."""

    async def permit(self, call: ToolCall) -> None:
        if (decision := await judge(call)).verdict == "deny":
            raise Refused(decision.reason)

    async def record_start(self, call: ToolCall) -> None:
        pass
