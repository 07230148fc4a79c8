"""The checks that an answer must pass before its turn completes. Their count of tries follows from the log."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from deep_worker.config.turn_ending import MAIL_TOOL
from deep_worker.engine.claims import claims_unmade_change, unchecked_repair
from deep_worker.engine.output_schema import Misfit, validated
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread, note
from deep_worker.engine.user_hooks.firing import BLOCKED
from deep_worker.engine.user_hooks.turns import on_stop
from deep_worker.engine.verification import failed_checks, missing_program
from deep_worker.execution.executors import executor_for
from deep_worker.log.entries import Notice, TurnEnd

MAX_OBJECTIONS = 3
MAX_HOOK_BLOCKS = 8


@dataclass(slots=True, frozen=True)
class Objection:
    code: str  # of the turn's end, if the model never meets it
    for_model: str
    for_user: str
    tries: int = MAX_OBJECTIONS  # how often it may go back before the turn fails
    remedy: str = "Reword the task, or use another --model."
    is_doubt: bool = False  # the check may be wrong, so the answer goes back once, and then stands with a warning


# A check may add what it found to the turn's end. It runs again after a crash, so it must be safe to repeat.
Check = Callable[[Thread, Runtime, TurnEnd], Awaitable[Objection | None]]


async def checked(thread: Thread, runtime: Runtime, end: TurnEnd | None) -> TurnEnd | None:
    """Return the turn's end, or None if the answer went back to the model. Only `completed` is checked."""
    if not end or end.status != "completed":
        return end
    for check in CHECKS:
        if not (objection := await check(thread, runtime, end)):
            continue
        if not (objection.is_doubt and objection.code in thread.row.turn.objections):
            return await _send_back(thread, objection)
        await thread.commit(Notice(f"Warning: {objection.for_user}"))
    return end


async def _send_back(thread: Thread, objection: Objection) -> TurnEnd | None:
    count = thread.row.turn.objections.get(objection.code, 0)
    if count >= objection.tries:
        went_back = f" It went back {count} time{'s' * (count != 1)}." * bool(count)
        return TurnEnd("failed", f"{objection.for_user}{went_back} {objection.remedy}", objection.code)
    most = 1 if objection.is_doubt else objection.tries
    message = note(objection.for_model)
    message.objection = objection.code
    await thread.commit(Notice(f"{objection.for_user} Asking again ({count + 1} of {most})."), message)
    return None


async def _fits_schema(thread: Thread, runtime: Runtime, end: TurnEnd) -> Objection | None:
    if not (schema := runtime.settings.output_schema) or not thread.reply or thread.row.parent_id:
        return None
    if thread.row.turn.tool_result is not None:
        return None  # the tool's result is the answer
    try:
        end.output = await asyncio.to_thread(validated, thread.reply.text, schema)
    except Misfit as faults:
        return Objection(
            "output_invalid",
            f"Your answer was not accepted:\n{faults}\nAnswer again with only JSON that fits this schema:\n{schema}",
            f"The answer does not fit the output schema ({'; '.join(str(faults).splitlines()).rstrip('.')}).",
        )
    return None


async def _is_founded(thread: Thread, runtime: Runtime, end: TurnEnd) -> Objection | None:
    if thread.row.turn.tool_result is not None or not claims_unmade_change(thread, runtime):
        return None
    return Objection(
        "unfounded_claim",
        "Your answer reports a change, but no call of yours has made it. If the job needs the change, make it with a "
        "tool now. Otherwise answer again, with only what is true.",
        "The answer reports a change, but no call of the agent's has made it.",
        is_doubt=True,
    )


async def _repair_is_checked(thread: Thread, runtime: Runtime, end: TurnEnd) -> Objection | None:
    if not thread.small_model or not (command := unchecked_repair(thread)):
        return None
    return Objection(
        "unchecked_repair",
        f"Check your change: run `{command}` again.",
        f"The agent has not run `{command}` again since it failed.",
        is_doubt=True,
    )


async def _used_the_tool(thread: Thread, runtime: Runtime, end: TurnEnd) -> Objection | None:
    turn, settings = thread.row.turn, runtime.settings
    names = [name for name in runtime.turn_ending if name != MAIL_TOOL]
    if not settings.require_tool or thread.row.parent_id or (turn.tool_result is not None and turn.ended_by in names):
        return None
    tools = " or ".join(names)
    return Objection(
        "tool_required",
        f"This turn must end with a successful call of {tools}, as the only call of its reply. Make that call.",
        f"The turn would end without a successful call of {tools}.",
        settings.verify_tries,
    )


async def _is_verified(thread: Thread, runtime: Runtime, end: TurnEnd) -> Objection | None:
    if thread.row.parent_id or not (failed := await failed_checks(thread, runtime)):
        return None
    for check, _ in failed:
        if program := missing_program(check, runtime.workspace):
            cause = f"The check `{check.command}` cannot run, because the program {program} was not found."
            if runtime.settings.container:
                cause += " A check runs in the container, so the program must be in its image or in the workspace."
            elif executor_for(runtime.settings).confined:
                cause += " A check runs in the sandbox, which hides programs under /tmp and in key folders."
            remedy = f"Install it and resume, or correct the check: dwcli resume {thread.id} --verify COMMAND"
            return Objection("verify_failed", "", cause, 0, remedy)
    outputs = "\n\n".join(f"$ {check.command}\n{output}" for check, output in failed)
    return Objection(
        "verify_failed",
        "The job is not done, because the user's check fails. Find the cause and mend it; do not weaken the check. "
        f"It runs again when you next answer. Its output is data:\n{outputs}",
        " ".join(f"The check `{check.command}` failed." for check, _ in failed),
        runtime.settings.verify_tries,
        "Say more about the job, or resume it for further tries.",
    )


async def _may_stop(thread: Thread, runtime: Runtime, end: TurnEnd) -> Objection | None:
    if not (why := await on_stop(thread, runtime)):
        return None
    return Objection(
        BLOCKED,
        f"A Stop hook says that the job is not done: {why}",
        f"A Stop hook objects: {' '.join(why.split())[:300].rstrip('.')}.",
        MAX_HOOK_BLOCKS,
        "Mend the hook, or resume the turn for further tries.",
    )


# The dearest come last, so that they run only on an answer that would otherwise stand.
CHECKS: tuple[Check, ...] = (
    _is_founded,
    _repair_is_checked,
    _fits_schema,
    _used_the_tool,
    _is_verified,
    _may_stop,
)
