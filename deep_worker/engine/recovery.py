"""Closing calls that were cut short, by a crash or on purpose."""

from __future__ import annotations

from deep_worker.engine.thread import Thread
from deep_worker.execution.executors import end_tagged
from deep_worker.log.entries import Result, Resumed, TurnEnd

MAX_RECOVERIES = 3

_UNKNOWN = (
    "The runtime stopped while this call ran, so its outcome is unknown: it may have had all, some or none "
    "of its effect. It was not run again. Check the present state before you repeat it."
)


async def close_crashed_calls(thread: Thread) -> list[Result]:
    """End the processes of the calls that a crash cut off, and return results for those calls."""
    step = thread.step
    if not step:
        return []
    lost = [index for index in step.open_calls() if index in step.started and not step.started[index].repeatable]
    for index in lost:
        await end_tagged(thread.call_tag(step.key(index)))
    return [Result(index, step.calls[index].name, "unknown", _UNKNOWN) for index in lost]


async def recover(thread: Thread) -> TurnEnd | None:
    """Make an unfinished turn fit to go on, or return the pause that ends a crash loop."""
    results = await close_crashed_calls(thread)
    if (thread.row.status == "waiting" or (thread.step and thread.step.open_tasks())) and not results:
        return None  # it did nothing that could have caused the crash; sub-agents keep their own count
    await thread.commit(*results, Resumed(after_crash=True))
    if thread.row.turn.recoveries < MAX_RECOVERIES:
        return None
    return TurnEnd(
        "paused",
        f"The daemon went down {MAX_RECOVERIES} times in a row during this turn. See what it ran with "
        f"`dwcli history {thread.id}`, then go on with: dwcli resume {thread.id}",
        "crash_loop",
    )
