"""How an agent and its unfinished turns stand. Every listing takes its states from here, with or without a daemon."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from deep_worker.config.paths import AgentDir
from deep_worker.errors import DeepWorkerError
from deep_worker.store import metadata, undelivered
from deep_worker.store.schema import reading

if TYPE_CHECKING:
    from deep_worker.client.answers import AgentState, AgentStatus, TurnState


class Unfinished(NamedTuple):
    id: str
    parent_id: str | None
    status: str
    code: str
    reason: str


def describe(agent: AgentDir, threads: Iterable[Unfinished], running: bool, problem: str = "") -> AgentStatus:
    """Return an agent's state. `problem` says why it cannot work, whatever its threads do."""
    turns = turn_states(threads := list(threads), running)
    parked = [turn for turn in turns if turn["state"] == "parked"]
    working = sum(turn["state"] == "running" for turn in turns)
    waiting = sum(thread.status == "waiting" for thread in threads) * running
    status: AgentStatus = {
        "name": agent.name, "state": "stopped", "working": working + len(parked), "waiting": waiting,
        "parked": len(parked), "turns": turns, "memory_only": agent.memory_only,
        "dir": None, "provider": None, "model": None,
    }  # fmt: skip
    if running:
        at_rest: AgentState = "parked" if parked else "blocked" if problem else "idle"
        status["state"] = "waiting" if waiting else "working" if working else at_rest
    if problem := parked[0]["reason"] if status["state"] == "parked" else problem:
        status["problem"] = problem
    if warnings := undelivered.warnings(agent):
        status["warnings"] = warnings
    return status


def describe_stopped(agent: AgentDir) -> AgentStatus:
    """Describe an agent that no daemon runs, from its store."""
    try:
        threads = read_unfinished(agent)
        status = describe(agent, threads, running=False)
        if any(turn["state"] == "cut_short" for turn in status["turns"]) and _in_a_program(agent):
            status["turns"] = turn_states(threads, running=True)
        return status
    except DeepWorkerError as error:
        return describe(agent, [], running=False, problem=str(error))


def read_unfinished(agent: AgentDir) -> list[Unfinished]:
    if not agent.database.exists():
        return []
    query = "SELECT id, parent_id, status, code, reason FROM threads WHERE status IN ('running', 'waiting')"
    with reading(agent) as db:
        return [Unfinished(*(cell and _printable(cell) for cell in row)) for row in db.execute(query)]


def turn_states(threads: Iterable[Unfinished], running: bool) -> list[TurnState]:
    """A parent waits for the user if one of its sub-agents does, and is parked if all of them are."""
    by_id = {thread.id: thread for thread in threads}
    children: dict[str | None, list[Unfinished]] = {}
    for thread in by_id.values():
        children.setdefault(thread.parent_id if thread.parent_id in by_id else None, []).append(thread)
    found: list[TurnState] = []

    def visit(thread: Unfinished) -> TurnState:
        turn: TurnState = {"thread_id": thread.id, "state": "running", "reason": thread.reason}
        found.append(turn)
        below = [visit(child) for child in children.get(thread.id, ())]
        if thread.status == "failed":
            turn["state"] = "failed"
        elif thread.status == "waiting" or any(child["state"] == "waiting" for child in below):
            turn["state"] = "waiting"
        elif not running:
            turn["state"], turn["reason"] = "cut_short", ""
        elif thread.code == "parked":
            turn["state"] = "parked"
        elif below and all(child["state"] == "parked" for child in below):
            turn["state"], turn["reason"] = "parked", below[0]["reason"]
        return turn

    for root in children.get(None, ()):
        visit(root)
    return found


def _printable(cell: object) -> str:
    return str(cell).encode(errors="replace").decode()  # a damaged row may hold anything


def _in_a_program(agent: AgentDir) -> bool:
    """No program can open an agent that is the daemon's, so that one's lock is left alone."""
    if agent.memory_only or ((saved := metadata.load(agent)) and saved.running):
        return False
    if (lock := agent.try_lock()) is not None:
        os.close(lock)
    return lock is None
