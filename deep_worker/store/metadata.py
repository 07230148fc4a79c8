"""`session_metadata.json` holds an agent's launch settings. It never holds an API key."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

from deep_worker.config.paths import AgentDir, write_private
from deep_worker.config.settings import OPTIONS, Flags
from deep_worker.errors import DeepWorkerError

VERSION = 1
_REMEDY = "Move it away and start the agent with its flags, or restore it from a backup; its threads are kept."
_RUNNING, _STOPPED = b'"running": true', b'"running":false'  # of one length, so that one can overwrite the other


class Unreadable(DeepWorkerError):
    """The file is damaged, or from a newer version."""


class Metadata(NamedTuple):
    flags: Flags
    environment: dict[str, str]  # only the part that may be saved; see agent.environments
    running: bool  # true unless the agent was stopped on purpose; the next daemon starts such agents again


def load(agent: AgentDir) -> Metadata | None:
    try:
        if not (raw := agent.metadata.read_bytes()).strip():
            raise Unreadable(f"{agent.metadata} is empty, so the agent's budget and rules are lost. {_REMEDY}")
        data = json.loads(raw)
        if data["version"] > VERSION or data["settings"].keys() - OPTIONS.keys():
            raise Unreadable(f"{agent.metadata} is from a newer deep-worker. Upgrade deep-worker to use it.")
        return Metadata(data["settings"], dict(data["environment"]), bool(data["running"]))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise Unreadable(f"Cannot read {agent.metadata} ({error!r}). {_REMEDY}") from None


def save(agent: AgentDir, metadata: Metadata) -> None:
    flags, environment, running = metadata
    data = {"version": VERSION, "settings": flags, "environment": environment, "running": running}
    write_private(agent.metadata, json.dumps(data, indent=2) + "\n")


def mark_stopped(agent: AgentDir) -> bool:
    """Keep the next daemon from starting the agent, and return whether it would have."""
    if not (saved := load(agent)) or not saved.running:
        return False
    try:
        save(agent, saved._replace(running=False))
    except OSError as error:
        try:
            _stop_in_place(agent)
        except (OSError, ValueError):
            raise DeepWorkerError(
                f"The stop cannot be saved in {agent.metadata} ({error.strerror}), so the agent would return with the "
                f"next daemon. Make room or correct the permissions, then run: deep-worker --stop {agent.name}"
            ) from None
    return True


def _stop_in_place(agent: AgentDir) -> None:
    """Overwriting bytes needs no free space, unless the file system copies on write."""
    with open(agent.metadata, "r+b") as file:
        file.seek(file.read().rindex(_RUNNING))
        file.write(_STOPPED)
        file.flush()
        os.fsync(file.fileno())
