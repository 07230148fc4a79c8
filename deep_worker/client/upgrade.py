"""Telling whether the running daemon is older than this client, and whether it may be replaced."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from deep_worker import __version__
from deep_worker.client import presence
from deep_worker.config.paths import Home

if TYPE_CHECKING:
    from psutil import Process

    from deep_worker.client.answers import Health


def is_older(health: Health, protocol: int) -> bool:
    return (_numbers(health["version"]), health["protocol"]) < (_numbers(__version__), protocol)


def obstacle(home: Home, pid: int) -> str | None:
    """Explain why the daemon with this id must be left to run, if it must."""
    if os.environ.get("DEEP_WORKER_CALL"):
        return "An agent runs this command, which would end along with the daemon."
    if names := [agent.name for agent in home.agents(with_memory_only=True) if agent.memory_only]:
        return f"The threads of its memory-only agents would be lost: {', '.join(names)}."
    if pid == 1 or not daemon_process(home, pid):
        return "It seems to run in a container or as another user. Restart it there."
    if python := _other_installation(home):
        return f"The service would start it again from {python}. Run: deep-worker --install-service"
    return None


def daemon_process(home: Home, pid: int) -> Process | None:
    """Return the process if it has the daemon's lock. An id from a container may name another process here."""
    import psutil

    with suppress(psutil.Error):
        if _has_open(process := psutil.Process(pid), home.lock):
            return process
    return None


def _other_installation(home: Home) -> str | None:
    import psutil

    for process in psutil.process_iter() if presence.service_runs(home) else ():
        with suppress(psutil.Error):
            if "--standby" in (argv := process.cmdline()) and _has_open(process, presence.service_lock(home)):
                return None if Path(argv[0]).parent.resolve() == Path(sys.executable).parent.resolve() else argv[0]
    return None


def _has_open(process: Process, path: Path) -> bool:
    return any(file.path == str(path.resolve()) for file in process.open_files())


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
