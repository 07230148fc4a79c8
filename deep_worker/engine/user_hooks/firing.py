"""Running the hooks of one event, at most once: their start is committed, and then their outcome."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from deep_worker.engine.own_commands import refuse_past_a_gap
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.snapshots import close_window, open_window
from deep_worker.engine.thread import Thread
from deep_worker.engine.user_hooks.config import Handler
from deep_worker.engine.user_hooks.copies import untrusted_copy
from deep_worker.engine.user_hooks.inputs import hook_input
from deep_worker.engine.user_hooks.outcome import Outcome
from deep_worker.engine.user_hooks.process import Exit, run_command
from deep_worker.errors import Refused
from deep_worker.execution.executors import end_tagged
from deep_worker.log.entries import Hooked, Notice
from deep_worker.log.parts import as_dict
from deep_worker.safety import secrets
from deep_worker.tools.base import CallContext

BLOCKED, STOPPED = "hook_blocked", "hook_stopped"  # the codes of a turn's end
_RECORDED = ("PostToolUse", "PostToolUseFailure", "Stop", "SubagentStop")  # these may format or generate files
_CUT_OFF = "it was cut off by a crash or an interrupt, and is not run again"


def logged(thread: Thread, event: str, key: str) -> Hooked | None:
    """Return the latest entry of a firing. Its key starts with the number of the entry that caused it."""
    cause = int(key.partition(".")[0])
    for entry in reversed(thread.entries) if thread.latest(Hooked) else ():
        if entry.seq <= cause:
            break
        if isinstance(entry, Hooked) and (entry.name, entry.key) == (event, key):
            return entry
    return None


async def fire(
    thread: Thread, runtime: Runtime, event: str, key: str, handlers: Sequence[Handler], fields: dict[str, Any]
) -> Outcome:
    """Run the handlers side by side, or return what they decided before a crash."""
    earlier, outcome, notices = logged(thread, event, key), Outcome(), list[str]()
    if earlier and earlier.done:
        return Outcome(**earlier.outcome)
    if not handlers:
        return outcome
    handlers = _distinct(handlers)
    if earlier:
        exits = [Exit(None, stderr=_CUT_OFF)] * len(handlers)
    else:
        given = await hook_input(thread, runtime, event, fields)
        await thread.commit(started := Hooked(event, key))
        exits, outcome.changed = await _run(thread, runtime, started, handlers, given)
    for handler, ended in zip(handlers, exits, strict=True):
        notices += outcome.take(handler, ended)
    await thread.commit(*map(Notice, notices), done := Hooked(event, key, True, as_dict(outcome)))
    return Outcome(**done.outcome)


async def end_crashed_hooks(thread: Thread) -> None:
    """End the processes of the hooks that a crash cut off, and record what they changed."""
    latest = {(entry.name, entry.key): entry for entry in thread.entries if isinstance(entry, Hooked)}
    for entry in latest.values():
        if not entry.done:
            await end_tagged(tag := _tag(thread, entry))
            await close_window(thread.snapshots, tag)


def _distinct(handlers: Sequence[Handler]) -> list[Handler]:
    """A command that several matchers or files name runs once, in its strictest form."""
    kept: dict[tuple[str, str], Handler] = {}
    for handler in handlers:
        other = kept.setdefault(name := (handler.command, handler.project), handler)
        kept[name] = max(other, handler, key=lambda each: (each.is_guard, each.is_heard))
    return list(kept.values())


def _tag(thread: Thread, entry: Hooked) -> str:
    return thread.call_tag(f"{entry.name}.{entry.key}")


async def _run(
    thread: Thread, runtime: Runtime, entry: Hooked, handlers: Sequence[Handler], given: bytes
) -> tuple[list[Exit], str]:
    env, tag = secrets.for_children(runtime.settings, passed=()), _tag(thread, entry)
    context = CallContext(thread.id, entry.key, tag, runtime.workspace, env, runtime.settings, thread.spill)
    is_recorded, tasks = entry.name in _RECORDED, []
    try:
        if is_recorded:
            await open_window(thread, context, words="\n".join(handler.command for handler in handlers))
        async with asyncio.TaskGroup() as group:
            for number, handler in enumerate(handlers):
                own = replace(context, tag=f"{tag}/{number}", env=env | {"CLAUDE_PROJECT_DIR": handler.project})
                tasks.append(group.create_task(_run_one(handler, given, own)))
    finally:
        changed = await close_window(thread.snapshots, tag) if is_recorded else ""
    return [task.result() for task in tasks], changed


async def _run_one(handler: Handler, given: bytes, context: CallContext) -> Exit:
    is_exposed = context.workspace.worktree and not context.settings.sandbox
    if is_exposed and (why := await asyncio.to_thread(untrusted_copy, handler, context.workspace)):
        return Exit(None, stderr=why)
    try:
        await refuse_past_a_gap("A hook", context)
    except Refused as error:
        return Exit(None, stderr=str(error).removesuffix("."))
    return await run_command(handler.command, given, handler.timeout, context)
