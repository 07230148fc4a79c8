"""Deciding whether a call may run, and waiting for the user when it needs approval."""

from __future__ import annotations

import asyncio
from dataclasses import replace

from deep_worker.config.paths import new_id
from deep_worker.config.settings import PLAN_TOOL, Settings
from deep_worker.engine import unattended
from deep_worker.engine.hooks import Ruling, ToolCall
from deep_worker.engine.runtime import RuntimeSource
from deep_worker.engine.thread import Thread
from deep_worker.execution.executors import executor_for
from deep_worker.execution.plain import Plain
from deep_worker.log.audit import Audit
from deep_worker.log.entries import Answer, Ask
from deep_worker.log.state import Step
from deep_worker.safety import planning
from deep_worker.safety.policy import Action, Decision, decide
from deep_worker.tools.base import Output

_QUICK_CHARS = 500  # a longer command is parsed off the event loop
_CHANGED = ", and the file changed after you were last asked"


async def judge(call: ToolCall) -> Decision:
    """Apply the permission rules to a call."""
    return await _decide(await call.tool.action(call.arguments, call.context), call)


async def _judge_with_hooks(call: ToolCall, ruling: Ruling) -> tuple[Action, Decision]:
    """Rules bind both what the model asked for and what a hook made of it, so that no rewrite gets round one."""
    action, decision = await _judge_for_model(call, ruling.permission == "allow")
    if ruling.arguments is not None and decision.verdict != "deny":
        _, first = await _judge_for_model(replace(call, arguments=ruling.original), is_vouched=True)
        if first.verdict == "deny" or (first.verdict, decision.verdict) == ("ask", "allow"):
            decision = replace(first, always=(), similar=())
    if ruling.permission == "ask" and decision.verdict != "deny":
        reasons = decision.reason, f"a hook asks for it ({ruling.reason or 'it gave no reason'})"
        decision = Decision("ask", ", and ".join(filter(None, reasons)))
    return action, decision


def _vouched(action: Action) -> Action:
    """A hook's `allow` counts as an allow rule for the whole tool."""
    asks = action.asks if action.insists or action.escapes else ""
    return replace(action, asks=asks, parts=[_vouched(part) for part in action.parts])


async def _judge_for_model(call: ToolCall, is_vouched: bool) -> tuple[Action, Decision]:
    """Apply plan mode too, which binds the model but not a program's own calls."""
    in_plan_mode = call.context.settings.plan
    if in_plan_mode and (refusal := planning.tool_refusal(call.tool, call.tool.read_only)):
        return Action(call.tool.name), Decision("deny", refusal, authority="mode", grounds="plan")
    action = await call.tool.action(call.arguments, call.context)
    if in_plan_mode and (refusal := planning.command_refusal(action)):
        return action, Decision("deny", refusal, authority="mode", grounds="plan")
    decision = await _decide(action, call)
    if is_vouched and decision.verdict == "ask":
        decision = await _decide(_vouched(action), call)
        if decision.verdict == "allow":
            decision = replace(decision, authority="hook", grounds="PreToolUse")
    return action, decision


def _for_audit(action: Action, decision: Decision, settings: Settings) -> Audit:
    """Say what settled a call. A command that needs no approval owes that to where it runs, or to a setting."""
    audit = Audit(authority=decision.authority, grounds=decision.grounds)
    if decision.verdict != "deny" and any(each.rule_kind == "command" for each in (action, *action.parts)):
        audit["ran_in"] = place = place_of(settings)
        if decision.authority == "default" and executor_for(settings).confined:
            audit |= {"authority": "confinement", "grounds": place}
        elif decision.authority == "default" and not settings.confirm_shell:
            audit |= {"authority": "mode", "grounds": "no-confirm-shell"}
    return audit


def place_of(settings: Settings) -> str:
    executor = executor_for(settings)
    return "host" if type(executor) is Plain else type(executor).__name__.lower()


async def _decide(action: Action, call: ToolCall) -> Decision:
    settings = call.context.settings
    if len(action.subject) > _QUICK_CHARS:
        return await asyncio.to_thread(decide, action, settings)
    return decide(action, settings)


async def seek_permission(
    thread: Thread, runtimes: RuntimeSource, step: Step, index: int, call: ToolCall, ruling: Ruling, audit: Audit
) -> Output | None:
    """Return None once the call may run, or the refusal of a rule or of the user. `audit` gets what settled it."""

    async def judge_now() -> tuple[Decision, Output | None]:
        if step.asks:  # the step has waited, maybe for hours, and the rules may have changed since
            call.context.settings = (await runtimes(thread)).settings
        action, decision = await _judge_with_hooks(call, ruling)
        audit.update(_for_audit(action, decision, call.context.settings))
        given, why = step.calls[index], f"{decision.reason} {decision.advice}".rstrip()
        if not call.context.settings.unattended:
            return decision, Output(why, "denied") if decision.verdict == "deny" else None
        if decision.verdict == "deny":
            return decision, unattended.denied(why, thread.id, given, action.subject, decision.reason)
        if decision.verdict == "ask" and index not in step.asks:  # an approval that was given still counts
            audit.update({"authority": "mode", "grounds": "unattended"})
            return decision, unattended.instead_of_asking(thread.id, given, action, decision)
        return decision, None

    ask = step.asks.get(index)
    if ask and ask.question:
        return None  # the tool itself is waiting for its answer
    if not ask:
        decision, refusal = await judge_now()
        if refusal or decision.verdict == "allow":
            return refusal
        preview = await call.tool.preview(call.arguments, call.context)
        ask = Ask(new_id(), index, decision.reason, preview.text, always=list(decision.always), basis=preview.basis)
        ask.similar, ask.arguments = list(decision.similar), ruling.arguments
        await thread.commit(ask)
    while (answer := await wait_for_answer(thread, step, ask)).approved:
        if refusal := (await judge_now())[1]:
            return refusal
        preview = await call.tool.preview(call.arguments, call.context)
        if preview.basis == ask.basis:
            call.context.approved = ask.basis
            audit.update({"authority": "person", "grounds": ""})  # the answer's entry says who
            return None
        reason = ask.reason.removesuffix(_CHANGED) + _CHANGED
        await thread.commit(ask := replace(ask, id=new_id(), reason=reason, preview=preview.text, basis=preview.basis))
    audit.update({"authority": "person", "grounds": ""})
    is_plan = call.tool.name == PLAN_TOOL
    return declined("The user did not accept the plan" if is_plan else "The user denied this call", answer)


async def wait_for_answer(thread: Thread, step: Step, ask: Ask) -> Answer:
    await thread.wait_until(lambda: ask.id in step.answers)
    return step.answers[ask.id]


def declined(what: str, answer: Answer) -> Output:
    return Output(what + (f": {answer.text}" if answer.text else "."), "denied")
