"""Asking the daemon how its agents stand, for a listing that needs more than the store can tell."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from deep_worker.client.presence import folder_is_held
from deep_worker.client.transport import Client
from deep_worker.config.paths import AgentDir, Home
from deep_worker.errors import DeepWorkerError
from deep_worker.store import metadata, standing

if TYPE_CHECKING:
    from deep_worker.client.answers import AgentStatus

_ANSWER_SECONDS = 5


def agent_states(home: Home, agents: Sequence[AgentDir]) -> list[AgentStatus]:
    """Ask the daemon, and start none. If it is stuck, the stores say what they can, so that a listing still ends."""
    if not folder_is_held(home):
        return [standing.describe_stopped(agent) for agent in agents]
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_ANSWER_SECONDS)
    try:
        statuses: list[AgentStatus] = Client(home).get("/v1/agents")
        return statuses
    except DeepWorkerError:
        return list(map(_as_stored if folder_is_held(home) else standing.describe_stopped, agents))
    finally:
        socket.setdefaulttimeout(before)


def _as_stored(agent: AgentDir) -> AgentStatus:
    with suppress(DeepWorkerError):
        if (saved := metadata.load(agent)) and saved.running:
            return standing.describe(agent, standing.read_unfinished(agent), True, "The daemon does not answer.")
    return standing.describe_stopped(agent)
