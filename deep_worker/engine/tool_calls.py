"""Running a reply's tool calls: checked, permitted, recorded, and never twice."""

from __future__ import annotations

import asyncio
import hashlib
import logging
import os
import time
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import Any

from deep_worker.config.paths import AgentDir
from deep_worker.engine import loop_guard
from deep_worker.engine.approvals import consult
from deep_worker.engine.budget import ThreadMeter
from deep_worker.engine.runtime import Runtime, RuntimeSource
from deep_worker.engine.thread import Thread
from deep_worker.engine.turn_ending import end_turn_if_declared
from deep_worker.log.entries import Call, Reply, Result, Started, clean_text, clean_value
from deep_worker.log.state import TASK_TOOL, Step
from deep_worker.safety.policy import Action, decide
from deep_worker.safety.secrets import mask
from deep_worker.store.schema import StoreError
from deep_worker.tools.base import CallContext, Output, Tool, ToolError
from deep_worker.tools.limits import fit

MAX_OVERLAP = 8
_QUICK_READS = ("read_file", "ls")
_READ_AHEAD_SECONDS = 0.25

logger = logging.getLogger(__name__)


@lru_cache(maxsize=256)
def agent_tag(agent: AgentDir) -> str:
    """The mark on an agent's processes. It differs between state folders."""
    return f"{hashlib.sha256(os.fsencode(agent.path)).hexdigest()[:12]}/{agent.name}"


def call_tag(thread: Thread, step: Step, index: int) -> str:
    return f"{agent_tag(thread.store.agent)}/{thread.id}/{step.key(index)}"


async def run_calls(thread: Thread, runtimes: RuntimeSource, runtime: Runtime, step: Step) -> None:
    """Give every open call a result. They run in order; neighbouring reads overlap, and so do sub-agents."""

    def overlaps(index: int) -> str:
        tool = runtime.tools.get(step.calls[index].name)
        return "" if not tool else "read" if tool.read_only else "task" if tool.name == TASK_TOOL else ""

    for together, group in groupby(step.open_calls(), overlaps):
        indexes = list(group)
        if together and len(indexes) > 1:
            await _run_together(thread, runtimes, runtime, step, indexes)
        else:
            for index in indexes:
                await _run_call(thread, runtimes, runtime, step, index)


async def _run_together(
    thread: Thread, runtimes: RuntimeSource, runtime: Runtime, step: Step, indexes: list[int]
) -> None:
    slots = asyncio.Semaphore(MAX_OVERLAP)

    async def run(index: int) -> None:
        async with slots:
            await _run_call(thread, runtimes, runtime, step, index)

    try:
        async with asyncio.TaskGroup() as group:
            for index in indexes:
                group.create_task(run(index))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def read_ahead(thread: Thread, runtime: Runtime, reply: Reply) -> list[Result]:
    """Results to commit together with a reply that only reads files, which spares the step a second sync.

    Anything else, such as a question, an error or a slow disk, is left to `run_calls`.
    """
    reply.seq, results = thread.row.last_seq + 1, []
    step = Step(reply)
    with suppress(Exception):  # `run_calls` meets the same fault, and reports it
        async with asyncio.timeout(_READ_AHEAD_SECONDS):
            for index, call in enumerate(step.calls):
                if call.name not in _QUICK_READS or call.name in runtime.turn_ending:
                    break
                (tool, arguments), context = _check(runtime, call), _context(thread, runtime, step, index)
                action = tool.action(arguments, context)
                if not isinstance(action, Action) or decide(action, runtime.settings).verdict != "allow":
                    break
                started = time.monotonic()
                output = await tool.run(arguments, context)
                results.append(await _result(thread, runtime, step, index, output, started))
    return results


async def _run_call(thread: Thread, runtimes: RuntimeSource, runtime: Runtime, step: Step, index: int) -> None:
    call, context, started = step.calls[index], _context(thread, runtime, step, index), None
    try:
        tool, arguments = _check(runtime, call)
        again = index in step.started  # it was permitted before a crash, and is safe to repeat
        output = None if again else await consult(thread, runtimes, step, index, tool, arguments, context)
        if not output:
            if not tool.read_only and not again:
                await thread.commit(Started(index, tool.repeatable))
            started = time.monotonic()
            output = await tool.run(arguments, context)
    except ToolError as error:
        output = Output(str(error), "error")
    except StoreError:
        raise
    except Exception as error:
        logger.exception("Tool %s failed in thread %s", call.name, thread.id)
        output = Output(f"The tool failed: {type(error).__name__}: {error}", "error")
    result = await _result(thread, runtime, step, index, output, started)
    await thread.commit(result, *end_turn_if_declared(thread, runtime, step, result, output))


def _context(thread: Thread, runtime: Runtime, step: Step, index: int) -> CallContext:
    key, tag, meter = step.key(index), call_tag(thread, step, index), ThreadMeter(thread, runtime.settings)
    return CallContext(thread.id, key, tag, runtime.workspace, runtime.env, runtime.settings, thread.spill, meter)


async def _result(
    thread: Thread, runtime: Runtime, step: Step, index: int, output: Output, started: float | None
) -> Result:
    call, key = step.calls[index], step.key(index)
    duration = round((time.monotonic() - started) * 1000) if started else 0
    text = whole = mask(clean_text(output.text))  # before it is cut, which could leave half a key
    if len(whole) > runtime.settings.max_result:
        text = await fit(whole, runtime.settings.max_result, thread.spill / f"{key}.result.txt")
    name = runtime.tools[call.name].name if call.name in runtime.tools else call.name
    result = Result(index, name, output.status, text, duration, output.images, clean_value(output.detail))
    result.effects = output.effects
    result.digest = loop_guard.digest(call, whole, key)
    loop_guard.guard(thread.row.turn, step, result, runtime.settings.max_repeats)
    return result


def _check(runtime: Runtime, call: Call) -> tuple[Tool, Any]:
    tool = runtime.tools.get(call.name)
    if not tool and call.malformed is not None:
        raise ToolError(f"That reply could not be read as a call of a tool. It was: {call.malformed[:500]}")
    if not tool:
        raise ToolError(f"There is no tool named {call.name!r}. The tools are: {', '.join(runtime.tools)}.")
    if call.malformed is not None:
        raise ToolError(f"The arguments must be one JSON object. Call again. They were: {call.malformed[:500]}")
    return tool, tool.parse(call.arguments)
