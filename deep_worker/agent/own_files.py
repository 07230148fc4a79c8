"""The files that an agent's settings make it load or run. Its model must ask before it changes them."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from deep_worker.agent.settings import AgentSettings
from deep_worker.config.settings import Settings
from deep_worker.engine.user_hooks.config import UserHooks
from deep_worker.errors import DeepWorkerError
from deep_worker.safety.named_scripts import named_scripts
from deep_worker.store import schedules
from deep_worker.tools.mcp.config import ServerConfig
from deep_worker.tools.python.sources import source_files

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb")


def own_files(settings: Settings, servers: Sequence[ServerConfig]) -> tuple[Path, ...]:
    """Return the files and folders. This blocks."""
    found = {Path(path) for path in (*settings.skills, *settings.mcp_config, *settings.hooks)}
    for spec in settings.tools:
        found |= source_files(spec.rpartition(":")[0], settings.dir)
    for server in servers:
        found.update(_run_by([server.command, *server.args], os.path.join(settings.dir, server.cwd)))
    with suppress(ValueError):
        found.update(_run_by(shlex.split(settings.notify), settings.dir))
    return tuple(found)


def files_of_hooks(settings: Settings, hooks: UserHooks) -> Iterator[Path]:
    """Yield the scripts that hooks run, in the folders that the agent may write to. This blocks."""
    commands = [handler.command for handler in hooks.handlers]
    for folder in (settings.dir, *settings.add_dir):
        yield from named_scripts(commands, Path(folder), Path(settings.dir))


def files_of_schedules(agent: AgentSettings) -> Iterator[Path]:
    """Yield those that only a schedule's flags name. Its next run would load what any thread wrote there."""
    with suppress(DeepWorkerError):  # then no schedule runs
        for schedule in schedules.load(agent.dir):
            if schedule.next and schedule.flags:
                yield from own_files(settings := agent.current(schedule.overrides()), ())
                with suppress(DeepWorkerError):  # then its runs fail
                    yield from files_of_hooks(settings, UserHooks.load(settings))


def _run_by(words: Sequence[str], folder: str) -> Iterator[Path]:
    """Yield the files that a command names. A folder among its arguments is data, and is left out."""
    for before, word in zip(["", *words], words, strict=False):
        path = os.path.join(folder, word.rpartition("=")[2] if word.startswith("-") else word)
        if before == "-m" and all(name.isidentifier() for name in word.split(".")):
            yield from source_files(f"{word}.__main__", folder)
        elif before == "-c":
            with suppress(ValueError):
                yield from _run_by(shlex.split(word), folder)
        elif before == "--directory":  # as in `uv --directory server run main.py`
            folder = path
        elif path.endswith(".py"):
            yield from source_files(path, folder)
        elif path.endswith(_SCRIPTS) or os.path.isfile(path):
            yield Path(path)
