"""Closing calls that were cut short, by a crash or on purpose."""

from __future__ import annotations

from sqlite3 import Connection

from deep_worker.engine.budget import is_capped
from deep_worker.engine.estimates import crash_charge
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.snapshots import close_window
from deep_worker.engine.thread import Thread, checkout_tag
from deep_worker.engine.user_hooks.firing import end_crashed_hooks
from deep_worker.engine.verification import CHECK_KEY
from deep_worker.execution.executors import end_tagged
from deep_worker.log.entries import (
    BY_RUNTIME,
    Answer,
    Charge,
    Checked,
    Checking,
    Hooked,
    Parked,
    Reply,
    Result,
    Resumed,
    TurnEnd,
)
from deep_worker.store import spend

MAX_RECOVERIES = 3

_UNKNOWN = (
    "The runtime stopped while this call ran, so its outcome is unknown: it may have had all, some or none "
    "of its effect. It was not run again. Check the present state before you repeat it."
)


async def close_crashed_calls(thread: Thread) -> list[Answer | Result]:
    """End the processes of the calls that a crash cut off, charge the paid ones, and return their results."""
    await _charge_traces(thread)
    await end_crashed_hooks(thread)
    if thread.row.turn.checks_left:
        await end_tagged(tag := thread.call_tag(CHECK_KEY))
        await close_window(thread.snapshots, tag)
    step = thread.step
    if not step:
        return []
    lost = [index for index in step.open_calls() if index in step.started and not step.started[index].repeatable]
    for index in lost:
        await end_tagged(thread.call_tag(step.key(index)))
    for index in step.open_calls():
        await close_window(thread.snapshots, checkout_tag(thread.call_tag(step.key(index))))
    changed = {
        index: await close_window(thread.snapshots, thread.call_tag(step.key(index))) for index in step.open_calls()
    }
    results = (Result(index, step.calls[index].name, "unknown", _UNKNOWN + changed[index]) for index in lost)
    return [*withdrawn_questions(thread), *results]


def withdrawn_questions(thread: Thread) -> list[Answer]:
    """Close the questions of MCP servers, which went down with their calls."""
    asks = thread.step.open_asks() if thread.step else []
    return [Answer(ask.id, False, "The call was cut off.", BY_RUNTIME) for ask in asks if ask.asked]


async def _charge_traces(thread: Thread) -> None:
    traces = await thread.store.run(lambda db: spend.traces(db, thread.root_id, thread.id))

    def drop(db: Connection) -> None:
        for key in traces:
            spend.drop_trace(db, thread.root_id, key)

    await thread.commit(*traces.values(), also=drop)


async def charge_untraced_call(thread: Thread, runtime: Runtime) -> None:
    """Charge the request that a crash cut off in a thread with no cap. It left no trace, which would cost a commit."""
    if not is_capped(runtime.settings) and (crashes := _crashes_while_asking(thread)):
        facts, model = (await runtime.open_model())[1], runtime.settings.model or ""
        await thread.commit(*(crash_charge(thread, model, facts, thread.conversation()) for _ in range(crashes)))


def _crashes_while_asking(thread: Thread) -> int:
    """Count the uncharged crashes that came when the log shows nothing to do but to ask the model."""
    crashes = 0
    for entry in reversed(thread.entries):
        match entry:
            case Resumed(after_crash=True):
                crashes += 1
            case Parked(fallback=""):
                return 0
            case Checking() | Checked() | Hooked(done=False):
                return 0
            case Result(status="unknown") | Charge(purpose="interrupted"):  # the first crash cut off something else
                return max(crashes - 1, 0)
            case Reply() | Result() | Charge() | Parked():
                break
            case TurnEnd() if entry.code != "crash_loop":
                break
    return crashes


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
