"""One thread's turns, one at a time: starting, queueing, interrupting and answering them."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Protocol

from deep_worker.engine.job_wait import JobWait, ends_the_wait
from deep_worker.engine.loop import run_turn, summarize_if_wanted
from deep_worker.engine.recovery import close_crashed_calls, recover, withdrawn_questions
from deep_worker.engine.runtime import RuntimeSource
from deep_worker.engine.snapshots import with_changes
from deep_worker.engine.thread import IN_TURN, Thread
from deep_worker.errors import Conflict, DeepWorkerError, NotFound
from deep_worker.execution.jobs import Jobs
from deep_worker.log.entries import Answer, Input, Result, Resumed, TurnEnd
from deep_worker.log.events import Receipt
from deep_worker.log.state import child_id, task_key
from deep_worker.store.log import Queued, read_receipt, read_row, save_receipt
from deep_worker.store.schema import StoreError

MAX_QUEUE = 100
INTERRUPTED = "Interrupted by the user."
_STORE_RETRY_SECONDS = 1.0

logger = logging.getLogger(__name__)


class Pool(Protocol):
    """What a runner needs from the set of open threads that it belongs to."""

    def spawn(self, runner: Runner) -> asyncio.Task[None]: ...
    async def stop_children(self, parent_id: str, reason: str) -> None: ...


class Runner:
    """Every change of state holds one lock, so that input, answers and a turn's end never interleave."""

    def __init__(self, thread: Thread, runtimes: RuntimeSource, threads: Pool, jobs: Jobs) -> None:
        self.thread = thread
        self.users = 0
        self.unsaved_end: TurnEnd | None = None  # a failure that the store cannot take yet
        self._runtimes, self._threads = runtimes, threads
        self._job_wait = JobWait(thread, jobs)
        self._lock = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None
        self._crashed = thread.row.unfinished  # an unfinished thread that was not open can only be left from a crash

    @property
    def busy(self) -> bool:
        return self._task is not None

    @property
    def trouble(self) -> str:
        """Why the turn waits for the store, if it does."""
        return self.thread.store_wait.reason if self.busy else ""

    async def submit(self, input: Input, steer: bool = False, key: str | None = None, hold: bool = False) -> Receipt:
        """Store the input, start its turn if the thread is idle, and return the receipt. `hold` only queues it."""
        thread = self.thread
        async with self._lock:
            queued = hold or self.busy or self._crashed or bool(thread.inbox)
            if len(thread.inbox) >= MAX_QUEUE:
                raise Conflict(f"Thread {thread.id} already has {MAX_QUEUE} messages waiting. Send this one later.")
            agent, cursor = thread.store.agent.name, thread.row.last_seq
            receipt = Receipt(agent=agent, thread_id=thread.id, input_id=input.id, queued=queued, cursor=cursor)
            if thread.row.awaits_jobs and ends_the_wait(input):
                receipt["queued"] = False
            if hold:
                receipt["stopped"] = True
            also = (lambda db: save_receipt(db, key, dict(receipt))) if key else None
            await (thread.enqueue(Queued(input, steer), also) if queued else thread.commit(input, also=also))
            if not hold:
                self._start()
            return receipt

    async def withdraw(self, input_id: str) -> Input:
        """Take back a queued message of the user's."""
        async with self._lock:
            for queued in self.thread.inbox:
                # The turn clears `starts_turn` as it picks an input, before the commit that takes it from the queue.
                if queued.input.id == input_id and queued.input.source == "user" and queued.input.starts_turn:
                    await asyncio.shield(self.thread.dequeue(queued))
                    return queued.input
            raise Conflict("That message is no longer queued: the agent has read it, or it was withdrawn already.")

    async def answer(self, ask_id: str, approved: bool, text: str = "", by: str = "") -> None:
        async with self._lock:
            step = self.thread.step
            if not step or all(ask.id != ask_id for ask in step.open_asks()):
                raise NotFound(f"Approval {ask_id} is answered already.")
            await self.thread.commit(Answer(ask_id, approved, text, by))

    async def resume(self) -> bool:
        """Go on with a turn that was paused, interrupted or failed. A parked one tries again at once."""
        async with self._lock:
            if self.busy and self.thread.row.code == "parked" and not self.trouble:
                await self._cancel()
            if self.busy or self.thread.row.status == "completed":
                return False
            if not self._crashed:
                await self.thread.commit(Resumed())
            self._start()
            return True

    async def summarize(self) -> None:
        """Summarise now, or before the next step of a turn under way."""
        thread = self.thread
        async with self._lock:
            wanted = thread.summary_wanted = thread.summary_wanted or asyncio.get_running_loop().create_future()
            self._start()
        await asyncio.shield(wanted)

    async def wake(self) -> None:
        """Take up what a crash or a stop left: an unfinished turn, or queued input."""
        async with self._lock:
            if self._crashed and not self.busy:  # at once, so that no client is shown a question that is void
                with suppress(StoreError):  # recovery tries again
                    await self.thread.commit(*withdrawn_questions(self.thread))
            self._start()

    @asynccontextmanager
    async def kept_idle(self) -> AsyncIterator[None]:
        """Let no turn start meanwhile. Raises Conflict if one is under way."""
        async with self._lock:
            if self.busy or self.thread.row.unfinished:
                id = self.thread.id
                raise Conflict(f"Thread {id} is at work. Let it finish, or end its turn with: dwcli interrupt {id}")
            yield

    async def until_idle(self) -> None:
        while self._task:
            await asyncio.wait([self._task])
            async with self._lock:  # an interrupt may still be writing its end
                pass

    async def interrupt(self) -> bool:
        """End the turn. Queued input then gets its own."""
        async with self._lock:
            ended = await self._end_early(INTERRUPTED, [])
            self._start()
            return ended

    async def stop(self, reason: str, pause: str = "") -> bool:
        """End the turn, as paused if `pause` gives a code. The user's queued input enters the history unanswered."""
        async with self._lock:
            unread = [queued.input for queued in self.thread.inbox if queued.input.source == "user"]
            return await self._end_early(reason, unread, pause)

    async def suspend(self) -> None:
        """Leave the turn as a crash would, so that the next daemon recovers it."""
        async with self._lock:
            await self._cancel()

    async def drive(self) -> None:
        """Run turns until no input is left."""
        while True:
            end = await self._run_turn()
            while error := await self._finish(end):
                if await self.thread.store_wait.sat_out(error):
                    continue
                if end and not self.unsaved_end:
                    self.unsaved_end = end = self._failure(error)
                    self.thread.announce_unstored(end)
                await asyncio.sleep(_STORE_RETRY_SECONDS)
            if self._task is not asyncio.current_task():
                return

    def _start(self) -> None:
        self._job_wait.wake()
        if not self._task and (self.thread.row.unfinished or self.thread.inbox or self.thread.summary_wanted):
            self._task = self._threads.spawn(self)

    async def _run_turn(self) -> TurnEnd | None:
        token, cut_short = IN_TURN.set(self.thread), False
        try:
            while True:
                try:
                    if cut_short:  # calls that ran beside the one that met the fault must not run again
                        await self.thread.commit(*await close_crashed_calls(self.thread))
                    return await self._work()
                except Exception as error:
                    if not (cut_short := self.thread.row.unfinished and await self.thread.store_wait.sat_out(error)):
                        end = self._failure(error)
                        self._refuse_summary(end.reason)
                        return end
        finally:
            IN_TURN.reset(token)

    async def _work(self) -> TurnEnd | None:
        thread = self.thread
        if self._crashed:
            pause = await recover(thread)
            self._crashed = False
            if pause:
                return pause
        if thread.row.unfinished:
            return await run_turn(thread, self._runtimes, self._job_wait)
        if thread.summary_wanted:
            await summarize_if_wanted(thread, await self._runtimes(thread))
        return None

    def _failure(self, error: Exception) -> TurnEnd:
        if isinstance(error, DeepWorkerError):
            return TurnEnd("failed", str(error), "store" if isinstance(error, StoreError) else "setup")
        logger.error("A turn failed in thread %s", self.thread.id, exc_info=error)
        reason = f"A bug in deep-worker ended this turn ({type(error).__name__}: {error}). See daemon.log."
        return TurnEnd("failed", reason, "bug")

    def _refuse_summary(self, reason: str) -> None:
        if wanted := self.thread.summary_wanted:
            wanted.set_exception(DeepWorkerError(reason))
            self.thread.summary_wanted = None

    async def _finish(self, end: TurnEnd | None) -> Exception | None:
        """Commit the turn's end with the start of the next, if any. Returns the error if that fails."""
        thread = self.thread
        async with self._lock:
            end = end if thread.row.unfinished else None
            following = [queued.input for queued in sorted(thread.inbox, key=lambda queued: not queued.steer)[:1]]
            for input in following:
                input.starts_turn = True
            try:
                results = await self._close_calls("Its parent's turn ended.")
                await thread.commit(*results, *([await with_changes(thread, end)] if end else []), *following)
            except Exception as error:  # even a bug: if it ended this task, the thread would show as running for ever
                return error
            self.unsaved_end, self._crashed = None, False
            if not following and not thread.summary_wanted:
                self._task = None
            return None

    async def _end_early(self, reason: str, unread: list[Input], pause: str = "") -> bool:
        thread = self.thread
        await self._cancel()
        if not thread.row.unfinished and not unread:
            return False
        try:
            if self._crashed:
                await thread.commit(*await close_crashed_calls(thread))
            for input in unread:
                input.starts_turn = False
            end = TurnEnd("paused" if pause else "interrupted", reason, pause)
            await thread.commit(*await self._close_calls(reason), *unread, await with_changes(thread, end))
        except DeepWorkerError:
            self._crashed = True  # its started calls must not run again
            raise
        self.unsaved_end, self._crashed = None, False
        return True

    async def _close_calls(self, reason: str) -> list[Result]:
        """Return results for the calls that the turn leaves open. Their sub-agents stop first."""
        thread, step = self.thread, self.thread.step
        results, tasks = (step.cut_short(), step.open_tasks()) if step else ([], [])
        if step and tasks:
            await self._threads.stop_children(thread.id, reason)
            for result in (result for result in results if result.index in tasks):
                child = step.calls[result.index].arguments.get("resume")
                child = child or child_id(thread.id, step.key(result.index))
                result.text += f" To let the sub-agent go on, call task with resume={child!r}."
                began = await thread.store.run(partial(read_receipt, key=task_key(thread.id, step.key(result.index))))
                if began and (row := await thread.store.run(partial(read_row, thread_id=began["thread_id"]))):
                    result.effects = row.for_parent()
        return results

    async def _cancel(self) -> None:
        if task := self._task:
            task.cancel()
            await asyncio.wait([task])
            await self.thread.settled()
            self._refuse_summary("The summary was interrupted, and nothing was evicted.")
            self._task = None
