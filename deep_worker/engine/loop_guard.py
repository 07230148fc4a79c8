"""The loop guard: a call that keeps giving the same result draws a warning, and then pauses the thread."""

from __future__ import annotations

import zlib

from deep_worker.log.entries import Result
from deep_worker.log.parts import Call
from deep_worker.log.state import Step, Turn


def digest(call: Call, text: str, call_key: str) -> str:
    # A long result names a spill file after its call, and the length of that name moves the cut.
    if len(parts := text.split(f"/{call_key}.")) > 1:
        text = parts[0][:2000] + parts[-1][-2000:]
    same = f"{call.name}{sorted(call.arguments.items())}{call.malformed}{text}"
    return f"{zlib.crc32(same.encode(errors='replace')):08x}"


def guard(turn: Turn, step: Step, result: Result, limit: int) -> None:
    """Add the warning, or the pause, to a result that is about to be committed."""
    *earlier, call = step.calls[: result.index + 1]
    if not limit or any((other.name, other.arguments) == (call.name, call.arguments) for other in earlier):
        result.digest = ""  # equal calls in one reply count once: the model has had no chance to see a warning
        return
    times = turn.repeats.get(result.digest, 0) + 1
    if times >= max(limit, 3):
        reason = f"The agent is going in circles: {result.name} gave the same result {times} times (--max-repeats)."
        result.effects.pause = result.effects.pause or {"reason": reason, "code": "loop"}
    elif times >= max(limit // 2, 2):
        result.text += (
            f"\n[deep-worker] This call has now given the same result {times} times. Try another way, or report that "
            "you are stuck; more repeats will pause you. To wait for something, use a background job."
        )
