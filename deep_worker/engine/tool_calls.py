"""The one pipeline of a call: check the arguments, get permission, run the hooks and the tool, store the result."""

from __future__ import annotations

import asyncio
import logging
import time
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Protocol

from deep_worker.engine import loop_guard
from deep_worker.engine.approvals import seek_permission
from deep_worker.engine.budget import ThreadMeter
from deep_worker.engine.checkout_changes import CHECKOUT_CHANGES
from deep_worker.engine.folder_instructions import hold_back
from deep_worker.engine.hooks import HOOKS, Hook, Ruling, ToolCall
from deep_worker.engine.runtime import Runtime, RuntimeSource
from deep_worker.engine.snapshots import SNAPSHOTS
from deep_worker.engine.thread import Thread
from deep_worker.engine.turn_ending import end_turn_if_declared
from deep_worker.engine.user_hooks.calls import CallHooks
from deep_worker.log.audit import Audit
from deep_worker.log.entries import Result, Started
from deep_worker.log.parts import Call
from deep_worker.log.state import Step
from deep_worker.safety.secrets import HOLDS_KEY, mask
from deep_worker.store.schema import StoreError
from deep_worker.tools.base import CallContext, Output, Tool, ToolError
from deep_worker.tools.limits import fit

MAX_OVERLAP = 8

logger = logging.getLogger(__name__)


class Gate(Protocol):
    """The part of the pipeline that depends on who makes the call: a thread, or a Python program's backend."""

    async def permit(self, call: ToolCall) -> Output | None:
        """Return None if the call may run, and otherwise the refusal."""

    async def record_start(self, call: ToolCall) -> None:
        """Note that the tool is about to run."""


async def call_tool(
    tool: Tool, arguments: dict[str, Any], context: CallContext, gate: Gate, thread: Thread | None = None
) -> Output:
    """Take one call through the pipeline. A ToolError, from whichever stage, is raised to the caller."""
    call, entered, has_failed = ToolCall(tool, tool.parse(arguments), context, thread), list[Hook](), False
    if refusal := await gate.permit(call):
        return refusal
    try:
        for hook in (*HOOKS, CHECKOUT_CHANGES, SNAPSHOTS):
            if substitute := await hook.before_call(call):
                return substitute
            entered.append(hook)
        await gate.record_start(call)
        try:
            output = await tool.run(call.arguments, context)
        except ToolError as error:
            output, has_failed = Output(str(error), "error"), True
        while entered:
            await entered.pop().after_call(call, output)
    finally:
        while entered:
            await entered.pop().cut_off(call)
    if has_failed:
        raise ToolError(output.text)
    return output


async def run_calls(thread: Thread, runtimes: RuntimeSource, runtime: Runtime, step: Step) -> None:
    """Give every open call a result. They run in order, but neighbouring reads overlap, and so do sub-agents."""
    slots = asyncio.Semaphore(MAX_OVERLAP)

    def overlap_group(index: int) -> str | int:
        tool = runtime.tools.get(step.calls[index].name)
        return "read" if tool and tool.read_only else tool.name if tool and tool.overlaps else index

    async def run(index: int) -> None:
        async with slots:
            await _LoggedCall(thread, runtimes, runtime, step, index).run()

    for _, group in groupby(step.open_calls(), overlap_group):
        try:
            async with asyncio.TaskGroup() as tasks:
                for index in group:
                    tasks.create_task(run(index))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None


@dataclass(slots=True)
class _LoggedCall:
    """A model's call. Each stage is committed to the thread's log, so that a crash never repeats an effect."""

    thread: Thread
    runtimes: RuntimeSource
    runtime: Runtime
    step: Step
    index: int
    started: float | None = None
    ruling: Ruling = field(default_factory=Ruling)
    is_permitted: bool = False
    audit: Audit = field(default_factory=Audit)  # what allowed or denied the call

    async def run(self) -> None:
        thread, runtime, call = self.thread, self.runtime, self.step.calls[self.index]
        key, meter = self.step.key(self.index), ThreadMeter(thread, runtime.settings)
        context = CallContext(
            thread.id, key, thread.call_tag(key), runtime.workspace, runtime.env, runtime.settings, thread.spill, meter
        )
        context.known_files = thread.known_files
        context.small_model = thread.small_model
        context.owner = thread.root_id
        try:
            hooks = CallHooks(thread, runtime, self._find_tool(call), call, context)
            if hooks.apply:
                output = await self._call_between(hooks)
            else:
                output = await call_tool(hooks.tool, call.arguments, context, self, thread)
        except ToolError as error:
            output = Output(str(error), "error")
        except StoreError:
            raise
        except Exception as error:
            logger.exception("Tool %s failed in thread %s", call.name, thread.id)
            output = Output(f"The tool failed: {type(error).__name__}: {error}", "error")
        result = await self._result(call, output)
        await thread.commit(result, *end_turn_if_declared(thread, runtime, self.step, result, output))

    async def _call_between(self, hooks: CallHooks) -> Output:
        if output := await hooks.before():
            self.audit = Audit(authority="hook", grounds="PreToolUse")
        else:
            self.ruling = hooks.ruling
            if self.ruling.arguments is not None:
                self.audit["arguments"] = self.ruling.arguments
            try:
                output = await call_tool(hooks.tool, hooks.call.arguments, hooks.context, self, self.thread)
            except ToolError as error:
                output = Output(str(error), "error")
        await hooks.after(output, round((time.monotonic() - self.started) * 1000) if self.started else None)
        return output

    async def permit(self, call: ToolCall) -> Output | None:
        if self.index in self.step.started:  # it was permitted before a crash, and is safe to repeat
            return None
        is_new = self.index not in self.step.asks
        if is_new and (held := await hold_back(self.thread, self.runtime, self.step, call, self.ruling)):
            return held
        thread, step = self.thread, self.step
        refusal = await seek_permission(thread, self.runtimes, step, self.index, call, self.ruling, self.audit)
        self.is_permitted = not refusal
        return refusal

    async def record_start(self, call: ToolCall) -> None:
        if (call.tool.billed or not call.tool.read_only) and self.index not in self.step.started:
            await self.thread.commit(Started(self.index, call.tool.repeatable, audit=self.audit))
        self.started = time.monotonic()

    def _find_tool(self, call: Call) -> Tool:
        tool = self.runtime.tools.get(call.name)
        if call.malformed == HOLDS_KEY:
            raise ToolError(HOLDS_KEY)
        if not tool and call.malformed is not None:
            raise ToolError(f"That reply could not be read as a call of a tool. It was: {call.malformed[:500]}")
        if not tool:
            raise ToolError(f"There is no tool named {call.name!r}. The tools are: {', '.join(self.runtime.tools)}.")
        if call.malformed is not None:
            raise ToolError(f"The arguments must be one JSON object. Call again. They were: {call.malformed[:500]}")
        return tool

    async def _result(self, call: Call, output: Output) -> Result:
        settings, key, tool = self.runtime.settings, self.step.key(self.index), self.runtime.tools.get(call.name)
        duration = round((time.monotonic() - self.started) * 1000) if self.started else 0
        whole = mask(output.text)  # before it is cut, since a cut could leave half a key
        text = await fit(whole, settings.max_result, self.thread.spill / f"{key}.result.txt")
        if text != whole:
            output.effects.file_read = None  # the model does not get all that was read
        name, digest = tool.name if tool else call.name, loop_guard.digest(call, whole, key)
        result = Result(
            self.index,
            name,
            output.status,
            text,
            duration,
            output.images,
            output.detail,
            digest,
            effects=output.effects,
        )
        if output.status == "denied" and self.index not in self.step.started:
            if not self.is_permitted:
                result.audit = self.audit
            elif not self.started:  # only a plug-in's hook stands between the permission and the start
                result.audit = Audit(authority="hook", grounds="plug-in")
        loop_guard.guard(self.thread.row.turn, self.step, result, settings.max_repeats)
        return result
