"""Deciding whether a call may run, and waiting for the user when it needs approval."""

from __future__ import annotations

import asyncio

from deep_worker.config.paths import new_id
from deep_worker.engine.hooks import ToolCall
from deep_worker.engine.runtime import RuntimeSource
from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Answer, Ask
from deep_worker.log.state import Step
from deep_worker.safety.policy import Decision, decide
from deep_worker.tools.base import Output

_QUICK_CHARS = 500  # a longer command is parsed off the event loop
_CHANGED = ", and the file changed after you were last asked"


async def judge(call: ToolCall) -> Decision:
    """Apply the permission rules to a call."""
    action, settings = await call.tool.action(call.arguments, call.context), call.context.settings
    if len(action.subject) > _QUICK_CHARS:
        return await asyncio.to_thread(decide, action, settings)
    return decide(action, settings)


async def seek_permission(
    thread: Thread, runtimes: RuntimeSource, step: Step, index: int, call: ToolCall
) -> Output | None:
    """Return None once the call may run, or the refusal of a rule or of the user."""

    async def judge_now() -> Decision:
        if step.asks:  # the step has waited, maybe for hours, and the rules may have changed since
            call.context.settings = (await runtimes(thread)).settings
        return await judge(call)

    ask = step.asks.get(index)
    if ask and ask.question:
        return None  # the tool itself is waiting for its answer
    if not ask:
        decision = await judge_now()
        if decision.verdict != "ask":
            return _refusal(decision)
        preview = await call.tool.preview(call.arguments, call.context)
        ask = Ask(new_id(), index, decision.reason, preview.text, always=list(decision.always), basis=preview.basis)
        await thread.commit(ask)
    while (answer := await wait_for_answer(thread, step, ask)).approved:
        if refusal := _refusal(await judge_now()):
            return refusal
        preview = await call.tool.preview(call.arguments, call.context)
        if preview.basis == ask.basis:
            call.context.approved = ask.basis
            return None
        reason = ask.reason.removesuffix(_CHANGED) + _CHANGED
        await thread.commit(ask := Ask(new_id(), index, reason, preview.text, always=ask.always, basis=preview.basis))
    return declined("The user denied this call", answer)


async def wait_for_answer(thread: Thread, step: Step, ask: Ask) -> Answer:
    await thread.wait_until(lambda: ask.id in step.answers)
    return step.answers[ask.id]


def declined(what: str, answer: Answer) -> Output:
    return Output(what + (f": {answer.text}" if answer.text else "."), "denied")


def _refusal(decision: Decision) -> Output | None:
    return Output(decision.reason, "denied") if decision.verdict == "deny" else None
