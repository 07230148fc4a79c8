"""The states of agents and threads, for the listings that read the store directly."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from deep_worker.cli.output import out

if TYPE_CHECKING:
    from deep_worker.client.answers import AgentStatus


def add_states(threads: Sequence[dict[str, Any]], statuses: Sequence[AgentStatus]) -> None:
    """Give each thread a `state`: its stored `status`, unless that says "running" where nothing runs."""
    turns = {turn["thread_id"]: turn for status in statuses for turn in status.get("turns", ())}
    for thread in threads:
        thread["state"] = thread["status"]
        if thread["status"] == "running" and (turn := turns.get(thread["thread_id"])):
            thread["state"], thread["reason"] = turn["state"], turn["reason"]


def in_words(state: str) -> str:
    return state.replace("_", " ")


def print_troubles(agents: Iterable[AgentStatus | dict[str, Any]]) -> None:
    for agent in agents:
        if "problem" in agent:
            out(trouble(agent))
        for warning in agent.get("warnings", ()):
            out(f"Agent {agent['name']}: {warning}")


def trouble(status: AgentStatus | dict[str, Any]) -> str:
    """Return the line about an agent that has a `problem`."""
    return f"Agent {status['name']} {'is parked' if status['state'] == 'parked' else 'needs you'}. {status['problem']}"
