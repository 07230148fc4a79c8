"""Following one turn for a Python caller: passing on its events, answering its approvals, and giving its result."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from sqlite3 import Connection
from typing import Any

from deep_worker.agent.agent import Agent
from deep_worker.agent.attachments import Wanted
from deep_worker.engine.feed import Follower
from deep_worker.engine.runner import Runner
from deep_worker.errors import DeepWorkerError, NotFound
from deep_worker.log import events, views
from deep_worker.log.events import Json
from deep_worker.log.patience import outlasts_patience
from deep_worker.store import log as sql
from deep_worker.tools.python.functions import call

NO_APPROVER = "this program has no way to approve it. Do without it, or say what you need."
NO_ANSWER = "Nobody is here to answer. Use your own judgement, and say what you assumed."


class _Fields(dict[str, Any]):
    """A JSON object whose annotated keys also read as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class RunResult(_Fields):
    """How a turn ended. It is a dict too, ready for `json.dumps`."""

    thread_id: str
    agent: str
    status: str  # completed, paused, interrupted or failed
    reason: str  # why, unless it completed
    code: str  # the reason for programs, such as output_invalid
    text: str
    output: Any  # the answer, parsed, if it completed under an output schema
    steps: int
    usage: dict[str, int]
    cost_usd: float | None
    tool_result: dict[str, Any] | None  # of the tool that ended the turn
    verification: dict[str, Any] | None  # what the `verify` commands showed
    denied: list[dict[str, Any]]  # the calls that were denied, if it was `unattended`
    memory_diff: str  # how it changed the agent's memory file; or empty
    changes: list[dict[str, Any]]  # the first 200 files that it changed
    files_changed: int  # how many in all


class Approval(_Fields):
    """A call that waits for a decision. It is a dict too."""

    id: str
    thread_id: str  # a sub-agent's, if the call is its own
    tool: str
    arguments: dict[str, Any]
    reason: str
    preview: str


Approve = Callable[[Approval], bool | str | Awaitable[bool | str]]
AskUser = Callable[[str], str | Awaitable[str]]


@dataclass(slots=True, frozen=True)
class Callbacks:
    approve: Approve | None
    ask_user: AskUser | None

    async def decide(self, ask: events.Approval) -> tuple[bool, str]:
        if ask["question"]:
            question = ask["arguments"]["question"]
            said = await call(partial(self.ask_user, question)) if self.ask_user else None
            return True, NO_ANSWER if said is None else str(said)
        if not self.approve:
            return False, NO_APPROVER
        approval = Approval({name: value for name, value in ask.items() if name in Approval.__annotations__})
        verdict = await call(partial(self.approve, approval))
        # Only True approves: `return input()` must not take "no" for yes.
        return verdict is True, verdict if isinstance(verdict, str) else ""


class TurnFollower:
    def __init__(self, agent: Agent, runner: Runner, callbacks: Callbacks, emit: Callable[[Json], None]) -> None:
        self._agent, self._runner, self._callbacks, self._emit = agent, runner, callbacks, emit
        self._asks: asyncio.Queue[events.Approval] = asyncio.Queue()

    async def run(self, text: str | None, files: Wanted | None = None) -> RunResult:
        """Send the text, or with None go on. However the caller leaves, the turn does not outlive it."""
        runner, thread = self._runner, self._runner.thread
        with thread.feed.follow() as follower:
            if thread.row.unfinished:
                for ask in await thread.store.run(self._left_by_a_crash):
                    self._asks.put_nowait(ask)
            try:
                if text is not None:
                    await self._agent.inbox.send(thread.id, text, files=files)
                if text is not None or await self._agent.inbox.resume(thread.id):
                    await self._attend(follower)
            except BaseException:
                await thread.settled()
                await asyncio.shield(runner.stop("The caller stopped waiting."))
                raise
        outcome = dict(views.thread_state(self._agent.name, thread.row, thread.step))
        if end := runner.unsaved_end:
            outcome |= {"status": end.status, "reason": end.reason, "code": end.code}
        return RunResult({name: outcome[name] for name in RunResult.__annotations__})

    def _left_by_a_crash(self, db: Connection) -> list[events.Approval]:
        """Return what the thread and its sub-agents were waiting for, since no event announces it again."""
        asks = []
        for id in sql.threads_with_work(db):
            if self._runner.thread.id in (id, *sql.read_settings(db, id).ancestors) and (row := sql.read_row(db, id)):
                asks += views.approvals(self._agent.name, id, sql.latest_step(db, row))
        return asks

    async def _attend(self, follower: Follower) -> None:
        """Follow and answer side by side, so that a slow callback loses no event."""
        tasks = [asyncio.create_task(self._follow(follower)), asyncio.create_task(self._answer())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        done.pop().result()

    async def _follow(self, follower: Follower) -> None:
        runner, thread = self._runner, self._runner.thread
        while not follower.dropped:
            batch = await follower.take(-1)
            for event in batch:
                self._emit({"thread_id": thread.id, **event})
                if event["type"] == "ask":
                    self._asks.put_nowait(event)
                elif event["type"] == "parked" and outlasts_patience(event):
                    # The turn would end with this program, so it cannot be left to wait.
                    await runner.stop(event["reason"], pause=event["cause"])
            # A turn that a crash left may end first; the queued input then starts in the same commit.
            if any(event["type"] == "turn_end" for event in batch) and (
                runner.unsaved_end or not thread.row.unfinished
            ):
                return
        raise DeepWorkerError(f"Thread {thread.id} gave more events at once than can be followed. Resume it.")

    async def _answer(self) -> None:
        """Answer the asks one at a time, since a callback may prompt at a terminal."""
        while True:
            ask = await self._asks.get()
            async with self._agent.threads.open(ask["thread_id"]) as runner:
                if runner.thread.step and any(ask["id"] == open.id for open in runner.thread.step.open_asks()):
                    approved, text = await self._callbacks.decide(ask)
                    with suppress(NotFound):  # its turn ended meanwhile
                        await runner.answer(ask["id"], approved, text)
