"""Holding a turn open until the model has been told how its background jobs ended."""

from __future__ import annotations

import asyncio

from deep_worker.engine.thread import Thread, note
from deep_worker.execution.jobs import Jobs
from deep_worker.log.entries import Input, Notice


def job_note(job_id: str, text: str) -> Input:
    """Return the message that tells a job's end. It has the job's id, by which the log knows that the wait is over."""
    message = note(text)
    message.id = job_id
    return message


def ends_the_wait(input: Input) -> bool:
    """Say whether queued input joins a turn that only waits. Mail does not, since its hops count by the turn."""
    return not input.sender


class JobWait:
    def __init__(self, thread: Thread, jobs: Jobs) -> None:
        self._thread, self._jobs = thread, jobs
        self._news = asyncio.Event()

    def wake(self) -> None:
        """Look again: there is new input, or someone wants a summary."""
        self._news.set()

    async def until_news(self) -> None:
        """Return once the model has something new to read, or a summary is wanted."""
        thread, announced = self._thread, False
        while not thread.summary_wanted:
            self._news.clear()
            watchers = await self._jobs.watchers(thread.id)
            if inputs := [queued.input for queued in thread.inbox if ends_the_wait(queued.input)]:
                for input in inputs:
                    input.starts_turn = False
                await thread.commit(*inputs)
                return
            # Nothing else would tell of a job that was stopped with its agent, or that a fork left behind.
            if gone := [id for id in thread.row.turn.jobs if id not in watchers]:
                await thread.commit(*[job_note(id, await self._jobs.outcome(thread.id, id)) for id in gone])
                return
            if not announced:
                await thread.commit(Notice(thread.row.reason))
                announced = True
            news = asyncio.create_task(self._news.wait())
            try:
                await asyncio.wait([news, *watchers.values()], return_when=asyncio.FIRST_COMPLETED)
            finally:
                news.cancel()
