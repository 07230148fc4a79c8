"""Background jobs: commands that outlive their call and the daemon, and whose end wakes their thread."""

from __future__ import annotations

import asyncio
import builtins
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from deep_worker.config.paths import AgentDir, iso
from deep_worker.errors import DeepWorkerError, NotFound, Refused
from deep_worker.execution.base import Launch
from deep_worker.execution.executors import end_tagged
from deep_worker.execution.job_files import Job, JobFiles
from deep_worker.execution.unattended import advice

MAX_JOBS = 16  # running at once, for one agent
RETRY_SECONDS = (1.0, 300.0)  # the first and the longest wait before an end is reported again

logger = logging.getLogger(__name__)


class Jobs:
    """One agent's jobs. `on_end(thread_id, job_id, text)` may be called again for the same job.

    `on_gone(tag)` comes first, and also for a job that was stopped. What it returns is added to the text.
    """

    def __init__(
        self,
        dir: AgentDir,
        on_end: Callable[[str, str, str], Awaitable[object]],
        on_gone: Callable[[str], Awaitable[str]],
    ) -> None:
        self._files, self._on_end, self._on_gone = JobFiles(dir), on_end, on_gone
        self._watched: dict[str, tuple[Job, asyncio.Task[None]]] = {}  # until the end is reported
        self._lock = asyncio.Lock()  # held while the folder changes

    async def recover(self, thread_id: str | None = None) -> None:
        """Watch the jobs that an earlier process started: all of them, or one thread's."""
        async with self._lock:
            for job in await asyncio.to_thread(self._files.unreported):
                if thread_id in (None, job.thread_id):
                    self._watch(job)

    async def watchers(self, thread_id: str) -> dict[str, asyncio.Task[None]]:
        """Return, for each of a thread's jobs whose end is still to be reported, the task that will report it."""
        await self.recover(thread_id)  # a turn may go on after a crash before the jobs are recovered
        return {id: task for id, (job, task) in self._watched.items() if job.thread_id == thread_id and not task.done()}

    async def outcome(self, thread_id: str, job_id: str) -> str:
        """Say what became of a job that is not watched."""
        job = next((job for job in await self.of_thread(thread_id) if job.id == job_id), None)
        return await self.report(job) if job else f"Job {job_id} does not run in this thread. Its outcome is unknown."

    async def close(self, stop: bool) -> None:
        """Stop watching the jobs. With `stop`, also end them, without waking their threads."""
        async with self._lock:
            tasks = [task for _, task in self._watched.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self._watched.clear()
            if stop:
                await asyncio.gather(*map(self._end, await asyncio.to_thread(self._files.unreported)))

    async def list(self, thread_id: str) -> builtins.list[dict[str, Any]]:
        """Describe a thread's jobs for clients, oldest first."""
        return [
            {
                "id": job.id,
                "command": job.command,
                "status": job.status,
                "exit_code": job.exit_code,
                "started_at": iso(job.started),
                "output_file": str(self._files.log(job)),
            }
            for job in await self.of_thread(thread_id)
        ]

    async def of_thread(self, thread_id: str) -> builtins.list[Job]:
        held = [job for job, _ in self._watched.values() if job.thread_id == thread_id]
        found = {job.id: job for job in (*held, *await asyncio.to_thread(self._files.finished, thread_id))}
        return sorted(found.values(), key=lambda job: job.started)

    async def start(self, job: Job, launch: Launch, cwd: Path, max_output: int, stdin: bool = False) -> None:
        async with self._lock:
            if sum(other.status == "running" for other, _ in self._watched.values()) >= MAX_JOBS:
                raise Refused(f"This agent has {MAX_JOBS} jobs running, which is the limit. Stop one, or wait.")
            await asyncio.to_thread(self._files.start, job, launch, cwd, max_output, stdin)
            self._watch(job)

    async def send(self, job: Job, call: str, text: str, close: bool) -> None:
        """Write to a job's standard input, and with `close` end it. `call` names the tool call that does so."""
        async with self._lock:
            await asyncio.to_thread(self._files.input(job).send, call, text.encode(), close)

    async def report(self, job: Job) -> str:
        output = await asyncio.to_thread(self._files.output, job)
        return "\n".join(filter(None, [job.headline(), output, advice(output) if job.exit_code else ""]))

    async def stop(self, job: Job) -> None:
        async with self._lock:
            if job.id in self._watched:
                task = self._watched.pop(job.id)[1]
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)
                await self._end(job)

    async def _end(self, job: Job) -> None:
        job.exit_code = await asyncio.to_thread(self._files.exit_code, job)
        job.status = "stopped" if job.exit_code is None else "exited"
        try:
            await asyncio.to_thread(self._files.save, job)  # first, so that no thread is woken after a crash
        finally:
            await end_tagged(job.tag)
        await self._on_gone(job.tag)
        await asyncio.to_thread(self._files.retire, job)

    def _watch(self, job: Job) -> None:
        if job.id not in self._watched:
            self._watched[job.id] = job, asyncio.create_task(self._follow(job))

    async def _follow(self, job: Job) -> None:
        wait, longest = RETRY_SECONDS
        while True:
            try:
                if job.status == "running":
                    await self._files.wait(job)
                    job.exit_code = await asyncio.to_thread(self._files.exit_code, job)
                    job.status = "lost" if job.exit_code is None else "exited"
                if job.exit_code is None:  # its keeper is gone, so end any process that is left
                    await end_tagged(job.tag)
                remark = await self._on_gone(job.tag)
                if job.status != "stopped":
                    with suppress(NotFound):  # its thread was removed
                        await self._on_end(job.thread_id, job.id, await self.report(job) + remark)
                async with self._lock:
                    await asyncio.to_thread(self._files.retire, job)
                    del self._watched[job.id]
                return
            except (DeepWorkerError, OSError) as error:
                logger.warning("Cannot report the end of job %s yet: %s", job.id, error)
            await asyncio.sleep(wait)
            wait = min(wait * 2, longest)
