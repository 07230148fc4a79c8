"""The executor that runs commands in a container."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from deep_worker.config.paths import new_id, write_private
from deep_worker.config.settings import Settings
from deep_worker.errors import CapabilityError
from deep_worker.execution.base import Launch
from deep_worker.execution.container import engine, lease, mounts
from deep_worker.execution.container.relay import JOB
from deep_worker.execution.guard.launching import add_guard, to_watch
from deep_worker.execution.processes import end_processes
from deep_worker.execution.protected import CACHES, require_confinable
from deep_worker.execution.spellings import why_commands_ask
from deep_worker.execution.unattended import unattended
from deep_worker.safety.paths import Workspace

_OURS = ("CLAUDE_PROJECT_DIR", "DEEP_WORKER_CHECKOUT", *unattended({}, ()))
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NEW = (
    "[This is a new container. The workspace and /tmp are as they were, but what was installed elsewhere is gone, "
    "and servers of earlier jobs are out of reach.]"
)
_NO_BASH = "[The image has no bash, so commands run in sh.]"


class Container:
    confined = True
    end = staticmethod(end_processes)  # once a command's relay has ended, the keeper ends the rest; see `relay`

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        network = "" if settings.sandbox_network else ", with no network"
        added = "".join(f", {folder}" for folder in settings.add_dir)
        self.limits = (
            f"Commands run in a container of the image {settings.container}{network}. Of the user's files they can "
            f"write only the workspace{added}. Its .env files are hidden, and instructions and CI or editor settings "
            "are read-only. /tmp lasts, and other changes last until you are told that the container is new. "
            "A command's processes end with it, so start a server as a job."
        )

    def check(self, env: Mapping[str, str]) -> None:
        settings = self._settings
        self._require_confinable([settings.workspace("thread"), *settings.add_dir], env)
        engine.find(settings, env)

    def gap(self, tag: str, env: Mapping[str, str], workspace: Workspace, temp: Path) -> str:
        if not mounts.doubtful(mounts.plan(workspace, env, temp)):
            return ""
        self._require_confinable(workspace.roots, env)
        held = self._lease(tag, env, workspace, temp)
        os.close(held.connection)
        return why_commands_ask("container", held.leaks)

    def launch(self, command: str, tag: str, env: Mapping[str, str], workspace: Workspace, temp: Path) -> Launch:
        settings, id = self._settings, new_id()
        self._require_confinable(workspace.roots, env)
        watched = to_watch(workspace, *mounts.guarded(workspace, env))
        held = self._lease(tag, env, workspace, temp)
        limit = f"--memory allows {settings.memory}" if settings.memory else "the engine has no more"
        argv = [*lease.PYTHON, str(lease.HERE / "relay.py"), str(held.connection), id, held.program]
        argv += [f"--workdir={workspace.root}", f"--env=DEEP_WORKER_COMMAND={id}", "--env=DEEP_WORKER_EXPORTS"]
        argv += [held.name, "/bin/sh", "-c", (lease.HERE / "command.sh").read_text(), "sh", held.shell, command]
        argv += [f"[The container ran out of memory, and a process was killed: {limit}.]"]
        # The variables travel inside one, so that none is on a command line, or can affect the engine's client.
        own = held.env | {"DEEP_WORKER_EXPORTS": self._exports(env)}
        launch = Launch(argv, own, [held.connection], as_job=[JOB], news=partial(_news, temp, held))
        return add_guard(launch, watched, command, is_bubblewrap=False)

    def _lease(self, tag: str, env: Mapping[str, str], workspace: Workspace, temp: Path) -> lease.Lease:
        try:
            return lease.take(self._settings, tag, env, workspace, temp)
        except OSError as error:
            raise CapabilityError(f"Its container cannot be set up: {error}") from None

    def _require_confinable(self, roots: Iterable[Path | str], env: Mapping[str, str]) -> None:
        require_confinable("--container", roots, env, *engine.programs(self._settings.container_engine))

    def _exports(self, env: Mapping[str, str]) -> str:
        """Pass on what --pass-env names and what deep-worker sets, but nothing else of the user's environment."""
        host, named = self._settings.env, {*self._settings.pass_env, *_OURS}
        kept = {n: value for n, value in env.items() if n in named or (value != host.get(n) and n != "PATH")}
        return "".join(
            f"export {n}={shlex.quote(value)}\n" for n, value in (CACHES | kept).items() if _NAME.fullmatch(n)
        )


def _news(temp: Path, held: lease.Lease) -> str:
    """Say what the model has not yet been told about this container."""
    record = temp.with_name("container")
    known = record.read_text() if record.exists() else ""
    if known == held.name:
        return ""
    write_private(record, held.name)
    return "\n".join([_NEW] * bool(known) + [_NO_BASH] * (not held.shell.endswith("bash")))
