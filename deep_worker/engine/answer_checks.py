"""The checks that an answer must pass before its turn completes. Their count of tries follows from the log."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from deep_worker.engine.output_schema import Misfit, validated
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread, note
from deep_worker.log.entries import Notice, TurnEnd

MAX_OBJECTIONS = 3  # of each check in a turn; the next one fails the turn


@dataclass(slots=True, frozen=True)
class Objection:
    code: str  # of the turn's end, if the model never meets it
    for_model: str
    for_user: str


# A check may add what it found to the turn's end. It runs again after a crash, so it must be safe to repeat.
Check = Callable[[Thread, Runtime, TurnEnd], Awaitable[Objection | None]]


async def checked(thread: Thread, runtime: Runtime, end: TurnEnd | None) -> TurnEnd | None:
    """Return the turn's end, or None if the answer went back to the model. Only `completed` is checked."""
    if not end or end.status != "completed" or thread.row.parent_id:
        return end
    for check in CHECKS:
        if objection := await check(thread, runtime, end):
            return await _send_back(thread, objection)
    return end


async def _send_back(thread: Thread, objection: Objection) -> TurnEnd | None:
    count = thread.row.turn.objections.get(objection.code, 0)
    if count >= MAX_OBJECTIONS:
        reason = f"{objection.for_user} It went back {count} times. Reword the task, or use another --model."
        return TurnEnd("failed", reason, objection.code)
    message = note(objection.for_model)
    message.objection = objection.code
    await thread.commit(Notice(f"{objection.for_user} Asking again ({count + 1} of {MAX_OBJECTIONS})."), message)
    return None


async def _fits_schema(thread: Thread, runtime: Runtime, end: TurnEnd) -> Objection | None:
    if not (schema := runtime.settings.output_schema) or not thread.reply:
        return None
    try:
        end.output = await asyncio.to_thread(validated, thread.reply.text, schema)
    except Misfit as faults:
        return Objection(
            "output_invalid",
            f"Your answer was not accepted:\n{faults}\nAnswer again with only JSON that fits this schema:\n{schema}",
            f"The answer does not fit the output schema ({'; '.join(str(faults).splitlines()).rstrip('.')}).",
        )
    return None


CHECKS: tuple[Check, ...] = (_fits_schema,)
