"""The states of agents and threads, for the listings that read the store directly."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from deep_worker.client.presence import folder_is_held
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
    import socket  # a listing of finished threads needs neither

    from deep_worker.client.transport import Client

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


def add_states(threads: Sequence[dict[str, Any]], statuses: Sequence[AgentStatus]) -> None:
    """Give each thread a `state`: its stored `status`, unless that says "running" where nothing runs."""
    turns = {turn["thread_id"]: turn for status in statuses for turn in status.get("turns", ())}
    for thread in threads:
        thread["state"] = thread["status"]
        if thread["status"] == "running" and (turn := turns.get(thread["thread_id"])):
            thread["state"], thread["reason"] = turn["state"], turn["reason"]


def in_words(state: str) -> str:
    return state.replace("_", " ")


def trouble(status: AgentStatus | dict[str, Any]) -> str:
    """Return the line about an agent that has a `problem`."""
    return f"Agent {status['name']} {'is parked' if status['state'] == 'parked' else 'needs you'}. {status['problem']}"
