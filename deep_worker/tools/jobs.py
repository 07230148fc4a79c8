"""The tools for background jobs: `execute` with its `background` argument, and `jobs`."""

from __future__ import annotations

import asyncio
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import Field

from deep_worker.config.paths import new_id
from deep_worker.config.settings import Settings
from deep_worker.execution.job_files import Job
from deep_worker.execution.jobs import Jobs
from deep_worker.log.effects import Effects
from deep_worker.log.state import title_of
from deep_worker.safety.policy import Action
from deep_worker.safety.secrets import mask
from deep_worker.tools.base import CallContext, Output, Tool, ToolError
from deep_worker.tools.execute import EXECUTE, ExecuteArguments, describe, prepare
from deep_worker.tools.typed import Arguments, TypedTool

MAX_LISTED = 30
REPLY_SECONDS = 0.5  # how long a job has to react to input before its output is read


class BackgroundArguments(ExecuteArguments):
    background: bool = Field(False, description="As a job, with no time-out")
    server: bool = Field(False, description="As a job that never ends")
    stdin: bool = Field(False, description="As a job that you send input to")


class JobsArguments(Arguments):
    id: str | None = Field(None, description="Omit to list all")
    input: str = Field("", max_length=1_000_000, description="A line to send to it")
    end_input: bool = False
    stop: bool = False


async def _execute(jobs: Jobs, arguments: Any, context: CallContext) -> Output:
    if not (arguments.background or arguments.server or arguments.stdin):
        return await EXECUTE.run(arguments, context)
    settings, command = context.settings, mask(arguments.command)
    job = Job(f"j{new_id()[:7]}", context.thread_id, command, context.tag, time.time(), settings.max_stdout)
    with closing(await prepare(arguments.command, context)) as launch:
        root = context.workspace.root
        starting = asyncio.create_task(jobs.start(job, launch, root, settings.max_output, arguments.stdin))
        try:
            await asyncio.shield(starting)
        except asyncio.CancelledError:  # the model will never learn of the job, so it must not keep running
            await asyncio.gather(starting, return_exceptions=True)
            await jobs.stop(job)
            raise
    sending = " Send it lines with the jobs tool, as input, and end_input=true after the last." * arguments.stdin
    if launch.news and (news := await asyncio.to_thread(launch.news)):
        sending += f"\n{news}"
    if arguments.server:
        text = f"Started job {job.id} as a server. You will be told if it ends.{sending}"
        return Output(text, detail={"job": job.id}, effects=Effects(loads=["jobs"]))
    text = (
        f"Started job {job.id}. To wait for it, reply with no call: you will be woken with its output when it ends, "
        "so do not poll or sleep. Your turn cannot end before it does, so if it is not meant to end, "
        "stop it and start it with server=true."
    )
    return Output(
        text + sending, detail={"job": job.id}, effects=Effects(awaits={job.id: title_of(command)}, loads=["jobs"])
    )


async def _action(arguments: JobsArguments, context: CallContext) -> Action:
    """The job may be a shell, so input asks when a command would, and is held to the rules for commands."""
    if not arguments.input:
        return Action("jobs")
    command = await EXECUTE.action(ExecuteArguments(command=arguments.input, timeout=None), context)
    return Action("jobs", asks=command.asks and "it sends input to a job", parts=[replace(command, asks="")])


async def _jobs(jobs: Jobs, arguments: JobsArguments, context: CallContext) -> Output:
    found = await jobs.of_thread(context.thread_id)
    older = [job for job in found[:-MAX_LISTED] if job.status == "running"]
    listed = "\n".join(job.headline() for job in older + found[-MAX_LISTED:]) or "There are no jobs."
    sends = arguments.input or arguments.end_input
    if not (arguments.id or arguments.stop or sends):
        return Output(listed)
    job = next((job for job in found if job.id == (arguments.id or "").strip().lower()), None)
    if not job:
        raise ToolError(f"Give the id of one of this thread's jobs.\n{listed}")
    if sends:
        line = arguments.input and arguments.input.removesuffix("\n") + "\n"
        await jobs.send(job, context.key, line, arguments.end_input)
        await asyncio.sleep(REPLY_SECONDS)
    if arguments.stop:
        await asyncio.shield(jobs.stop(job))
    return Output(await jobs.report(job), effects=Effects(stopped_job=job.id if arguments.stop else None))


def job_tools(jobs: Jobs, settings: Settings | None = None) -> list[Tool]:
    """Return the tools for one agent's jobs. This `execute` replaces the one that has no `background`."""
    description = "List, read, send input to or stop your background jobs."
    return [
        replace(
            EXECUTE,
            description=describe(settings or Settings()),
            arguments=BackgroundArguments,
            on_run=partial(_execute, jobs),
        ),
        TypedTool(
            "jobs", description, JobsArguments, partial(_jobs, jobs), _action, repeatable=True, priority=50, brief=True
        ),
    ]
