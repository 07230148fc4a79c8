"""Background jobs: commands that outlive their call and the daemon, and whose end wakes their thread."""

from __future__ import annotations

import asyncio
import builtins
import logging
import os
import time
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import Field

from deep_worker.config.paths import AgentDir, iso, new_id
from deep_worker.errors import DeepWorkerError, NotFound
from deep_worker.execution.job_files import Job, JobFiles
from deep_worker.execution.processes import end_tagged
from deep_worker.log.entries import clean_text
from deep_worker.safety.secrets import mask
from deep_worker.tools.base import CallContext, Output, Tool, ToolError
from deep_worker.tools.execute import EXECUTE, ExecuteArguments, prepare
from deep_worker.tools.typed import Arguments, TypedTool

MAX_JOBS = 16  # running at once, for one agent
MAX_LISTED = 30
RETRY_SECONDS = (1.0, 300.0)  # the first wait to report an end again, and the longest

logger = logging.getLogger(__name__)


class BackgroundArguments(ExecuteArguments):
    background: bool = Field(False, description="Run as a job with no time-out. You are woken when it ends.")


class JobsArguments(Arguments):
    id: str | None = Field(None, description="The job to read. Omit to list all.")
    stop: bool = Field(False, description="End that job.")


class Jobs:
    """One agent's jobs. `on_end(thread_id, key, text)` may be called again with the same key."""

    def __init__(self, dir: AgentDir, on_end: Callable[[str, str, str], Awaitable[object]]) -> None:
        self._files, self._on_end = JobFiles(dir), on_end
        self._open: dict[str, tuple[Job, asyncio.Task[None]]] = {}  # until their end is reported
        self._lock = asyncio.Lock()  # over changes to the folder
        self._tools: list[Tool] = [
            TypedTool("execute", EXECUTE.description, BackgroundArguments, self._execute, EXECUTE.on_action),
            TypedTool("jobs", "List, read or stop your background jobs.", JobsArguments, self._use, repeatable=True),
        ]

    def tools(self) -> builtins.list[Tool]:
        return self._tools

    async def recover(self) -> None:
        """Take up the jobs of an earlier daemon."""
        if self._files.folder.exists():
            async with self._lock:
                for job in await asyncio.to_thread(self._files.unreported):
                    self._watch(job)

    async def close(self, stop: bool) -> None:
        """Let go of the jobs. With `stop`, end them too, and wake nothing."""
        async with self._lock:
            tasks = [task for _, task in self._open.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self._open.clear()
            if stop and self._files.folder.exists():
                await asyncio.gather(*map(self._end, await asyncio.to_thread(self._files.unreported)))

    async def list(self, thread_id: str) -> builtins.list[dict[str, Any]]:
        """A thread's jobs, oldest first."""
        return [
            {
                "id": job.id,
                "command": job.command,
                "status": job.status,
                "exit_code": job.exit_code,
                "started_at": iso(job.started),
                "output_file": str(self._files.log(job)),
            }
            for job in await self._of(thread_id)
        ]

    async def _of(self, thread_id: str) -> builtins.list[Job]:
        held = [job for job, _ in self._open.values() if job.thread_id == thread_id]
        found = {job.id: job for job in (*held, *await asyncio.to_thread(self._files.finished, thread_id))}
        return sorted(found.values(), key=lambda job: job.started)

    async def _execute(self, arguments: BackgroundArguments, context: CallContext) -> Output:
        if not arguments.background:
            return await EXECUTE.on_run(arguments, context)
        command, shown = clean_text(mask(arguments.command)), context.settings.max_stdout
        job = Job(f"j{new_id()[:7]}", context.thread_id, command, context.tag, time.time(), shown)
        starting = asyncio.create_task(self._start(job, arguments.command, context))
        try:
            await asyncio.shield(starting)
        except asyncio.CancelledError:  # the model never learns of the job, so it must not stay
            await asyncio.gather(starting, return_exceptions=True)
            await self._stop(job)
            raise
        text = f"Started job {job.id}. You will be woken with its output when it ends, so do not poll or sleep."
        return Output(text, detail={"job": job.id})

    async def _start(self, job: Job, command: str, context: CallContext) -> None:
        async with self._lock:
            if sum(other.status == "running" for other, _ in self._open.values()) >= MAX_JOBS:
                raise ToolError(f"This agent has {MAX_JOBS} jobs running, which is the limit. Stop one, or wait.")
            launch = await prepare(command, context)
            await asyncio.to_thread(self._files.start, job, launch, context.workspace.root, context.settings.max_output)
            self._watch(job)

    async def _use(self, arguments: JobsArguments, context: CallContext) -> Output:
        jobs = await self._of(context.thread_id)
        old = [job for job in jobs[:-MAX_LISTED] if job.status == "running"]
        listed = "\n".join(map(_headline, old + jobs[-MAX_LISTED:])) or "There are no jobs."
        if not arguments.id and not arguments.stop:
            return Output(listed)
        job = next((job for job in jobs if job.id == (arguments.id or "").strip().lower()), None)
        if not job:
            raise ToolError(f"Give the id of one of this thread's jobs.\n{listed}")
        if arguments.stop:
            await asyncio.shield(self._stop(job))
        return Output(await self._report(job))

    async def _report(self, job: Job) -> str:
        return clean_text(f"{_headline(job)}\n{await asyncio.to_thread(self._files.output, job)}")

    async def _stop(self, job: Job) -> None:
        async with self._lock:
            if job.id in self._open:
                task = self._open.pop(job.id)[1]
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)
                await self._end(job)

    async def _end(self, job: Job) -> None:
        job.exit_code = await asyncio.to_thread(self._files.exit_code, job)
        job.status = "stopped" if job.exit_code is None else "exited"
        try:
            await asyncio.to_thread(self._files.save, job)  # first, so that a crash now wakes nothing
        finally:
            await end_tagged(job.tag)
        await asyncio.to_thread(self._files.retire, job)

    def _watch(self, job: Job) -> None:
        if job.id not in self._open:
            self._open[job.id] = job, asyncio.create_task(self._follow(job))

    async def _follow(self, job: Job) -> None:
        wait, longest = RETRY_SECONDS
        while True:
            try:
                if job.status == "running":
                    await self._outcome(job)
                if job.exit_code is None:  # whatever is left of it has no keeper
                    await end_tagged(job.tag)
                if job.status != "stopped":
                    await self._tell(job)
                async with self._lock:
                    await asyncio.to_thread(self._files.retire, job)
                    del self._open[job.id]
                return
            except (DeepWorkerError, OSError) as error:
                logger.warning("Cannot report the end of job %s yet: %s", job.id, error)
            await asyncio.sleep(wait)
            wait = min(wait * 2, longest)

    async def _outcome(self, job: Job) -> None:
        if (bell := self._files.listen(job)) is not None:
            loop, rung = asyncio.get_running_loop(), asyncio.Event()
            loop.add_reader(bell, rung.set)
            try:
                await rung.wait()
            finally:
                loop.remove_reader(bell)
                os.close(bell)
        job.exit_code = await asyncio.to_thread(self._files.exit_code, job)
        job.status = "lost" if job.exit_code is None else "exited"

    async def _tell(self, job: Job) -> None:
        try:
            await self._on_end(job.thread_id, f"job/{job.thread_id}/{job.id}", await self._report(job))
        except NotFound:
            logger.info("Job %s ended after its thread was removed", job.id)


def _headline(job: Job) -> str:
    state = {
        "running": "is running",
        "stopped": "was stopped",
        "lost": "was killed or lost with a reboot, and its outcome is unknown",
    }.get(job.status, f"ended with exit code {job.exit_code}")
    return f"Job {job.id} {state}: {' '.join(job.command.split())[:200]}"
