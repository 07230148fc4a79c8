"""Whether a tool's result ends the turn."""

from __future__ import annotations

import json
from typing import Any

from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Reply, Result
from deep_worker.log.parts import Text
from deep_worker.log.state import Step
from deep_worker.tools.base import Output


def end_turn_if_declared(thread: Thread, runtime: Runtime, step: Step, result: Result, output: Output) -> list[Reply]:
    """Mark the result if it ends the turn, and return the final message, if any, to commit with it."""
    declared = runtime.turn_ending.get(result.name)
    if not declared or len(step.calls) != 1 or result.status != "ok" or (data := _as_object(output)) is None:
        return []
    try:
        if not declared.is_success(data):
            return []
    except Exception as error:
        thread.log("turn_ending_predicate_failed", name=result.name, error=f"{type(error).__name__}: {error}")
        return []
    if jobs := thread.row.turn.jobs:
        result.text += (
            "\n[deep-worker] This call had its effect, but did not end the turn, since you have yet to see how these "
            f"jobs end: {', '.join(jobs)}. Reply with no call to wait for them, or stop them."
        )
        return []
    data = result.effects.ends_turn = _as_object(output) or {}  # parsed again, as the predicate may have changed it
    echo = data.get(declared.echo_field or "")
    # It has the number of the step before it, as no model call made it.
    return [Reply(step.reply.step, [Text(echo)], cost_usd=0.0)] if isinstance(echo, str) and echo else []


def _as_object(output: Output) -> dict[str, Any] | None:
    """Return the whole result as a JSON object, however much of it the model is shown."""
    try:
        data = json.loads(json.dumps(output.data) if isinstance(output.data, dict) else output.text)
    except (ValueError, TypeError, RecursionError):
        return None
    return data if isinstance(data, dict) else None
