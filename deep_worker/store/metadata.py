"""`session_metadata.json` holds an agent's launch settings. It never holds an API key."""

from __future__ import annotations

import json
from typing import NamedTuple

from deep_worker.config.paths import AgentDir, Home, write_private
from deep_worker.config.settings import OPTIONS, Flags
from deep_worker.errors import DeepWorkerError

VERSION = 1


class Metadata(NamedTuple):
    flags: Flags
    environment: dict[str, str]  # only the part that may be saved; see agent.environments
    running: bool  # true unless the agent was stopped on purpose; the next daemon starts such agents again


def load(agent: AgentDir) -> Metadata | None:
    try:
        data = json.loads(agent.metadata.read_bytes())
        if data["version"] > VERSION or data["settings"].keys() - OPTIONS.keys():
            raise DeepWorkerError(f"{agent.metadata} is from a newer deep-worker. Upgrade deep-worker to use it.")
        return Metadata(data["settings"], dict(data["environment"]), bool(data["running"]))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise DeepWorkerError(
            f"Cannot read {agent.metadata} ({error!r}). Move it away and start the agent with its flags; "
            "its threads are kept."
        ) from None


def save(agent: AgentDir, metadata: Metadata) -> None:
    flags, environment, running = metadata
    data = {"version": VERSION, "settings": flags, "environment": environment, "running": running}
    write_private(agent.metadata, json.dumps(data, indent=2) + "\n")


def mark_stopped(home: Home, names: list[str] | None) -> list[str]:
    """Keep the next daemon from starting the named agents, or any if `names` is None. No daemon may be running."""
    stopped = []
    for agent in home.agents():
        if (names is None or agent.name in names) and (saved := load(agent)) and saved.running:
            save(agent, saved._replace(running=False))
            stopped.append(agent.name)
    return stopped
