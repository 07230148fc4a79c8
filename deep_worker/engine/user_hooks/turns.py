"""The hooks of a thread's start, of a prompt, of compaction and of a turn's end."""

from __future__ import annotations

from itertools import takewhile

from deep_worker.engine.requests import Halt
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread, note
from deep_worker.engine.user_hooks.firing import BLOCKED, fire
from deep_worker.engine.user_hooks.inputs import agent_type
from deep_worker.engine.user_hooks.outcome import Outcome
from deep_worker.engine.user_hooks.transcript import update_transcript
from deep_worker.log.entries import Entry, Input, Notice, Offload, Prompt, Reply, Summary, TurnEnd
from deep_worker.log.state import child_id, withheld

_WITHHELD = "[deep-worker] A hook withheld a message here. Do nothing about it."


async def on_start(thread: Thread, runtime: Runtime) -> None:
    """Run `SessionStart` before a thread's first request, and after each summary."""
    summary = thread.latest(Summary)
    source = "compact" if summary else "startup"
    if thread.row.parent_id or (not summary and thread.latest(Prompt)):
        return
    if handlers := runtime.hooks.of("SessionStart", [source]):
        key, fields = (str(summary.seq), {"model": runtime.settings.model}) if summary else ("0", {})
        outcome = await fire(thread, runtime, "SessionStart", key, handlers, {"source": source, **fields})
        warnings = [Notice(f"Warning: A SessionStart hook says: {text}") for text in outcome.blocks]
        # A note would wake a turn that waits, so it stays in the stored outcome until the next request.
        is_idle = thread.row.awaits_jobs or not thread.row.unfinished
        await _commit_once(thread, *warnings, *([] if is_idle else _context("SessionStart", key, outcome)))


async def on_prompts(thread: Thread, runtime: Runtime) -> TurnEnd | None:
    """Run `UserPromptSubmit` on what the model has not seen. Returns the turn's end if its own prompt is blocked."""
    if not (handlers := runtime.hooks.of("UserPromptSubmit")):
        return None
    unseen = takewhile(lambda entry: not isinstance(entry, Reply), reversed(thread.entries))
    inputs, end = [entry for entry in unseen if isinstance(entry, Input)][::-1], None
    for input in inputs:
        end = None if input.starts_turn else end
        if input.source != "user":
            continue
        outcome = await fire(thread, runtime, "UserPromptSubmit", str(input.seq), handlers, {"prompt": input.text})
        if not (why := "\n".join(outcome.blocks) or outcome.stop):
            await _commit_once(thread, *_context("UserPromptSubmit", str(input.seq), outcome))
            continue
        reason = f"A UserPromptSubmit hook blocked the message, and the model does not see it: {why}"
        if input.seq not in withheld(thread.entries):
            await thread.commit(Offload(input.seq, _WITHHELD, ""), *([] if input.starts_turn else [Notice(reason)]))
            await update_transcript(thread, runtime, anew=True)
        if input.starts_turn and thread.row.turn.resumed_seq < input.seq:
            end = TurnEnd("failed", reason, BLOCKED)
    return end


async def before_summary(thread: Thread, runtime: Runtime) -> None:
    """Run `PreCompact`. Raises Halt if a hook blocks the summary."""
    trigger = "manual" if thread.summary_wanted else "auto"
    if not (handlers := runtime.hooks.of("PreCompact", [trigger])):
        return
    # A request for a summary does not outlast a crash, but the need for one does, so its key must stay the same.
    causes = (entry.seq for entry in reversed(thread.entries) if isinstance(entry, Input | Reply | Summary | TurnEnd))
    key = str(thread.row.last_seq if thread.summary_wanted else next(causes, 0))
    fields = {"trigger": trigger, "custom_instructions": None}
    outcome = await fire(thread, runtime, "PreCompact", key, handlers, fields)
    if why := "\n".join(outcome.blocks) or outcome.stop:
        raise Halt(f"A PreCompact hook blocked the summary: {why}", BLOCKED)


async def after_summary(thread: Thread, runtime: Runtime, summary: Summary) -> None:
    """Run `SubagentStop` for the summariser, a sub-agent of no kind that no hook sends back, then `SessionStart`."""
    key = str(summary.seq)
    fields = {"agent_id": child_id(thread.id, key), "agent_type": "", "stop_hook_active": False}
    handlers = runtime.hooks.of("SubagentStop", [])
    await fire(thread, runtime, "SubagentStop", key, handlers, fields | {"last_assistant_message": summary.text})
    await on_start(thread, runtime)


async def on_stop(thread: Thread, runtime: Runtime) -> str:
    """Run `Stop` or `SubagentStop`, and return why the agent must go on, if it must."""
    event, names = ("SubagentStop", [agent_type(thread)]) if thread.row.parent_id else ("Stop", None)
    if not thread.reply or not (handlers := runtime.hooks.of(event, names)):
        return ""
    fields = {"stop_hook_active": BLOCKED in thread.row.turn.objections, "last_assistant_message": thread.reply.text}
    outcome = await fire(thread, runtime, event, str(thread.reply.seq), handlers, fields)
    if outcome.stop:
        await _commit_once(thread, Notice(f"A hook stopped the agent: {outcome.stop}"))
        return ""
    return "\n".join([*outcome.blocks, *outcome.context])


def _context(event: str, key: str, outcome: Outcome) -> list[Input]:
    if not outcome.context:
        return []
    message = note(f"A {event} hook says: " + "\n".join(outcome.context))
    message.id = f"{event}-{key}"
    return [message]


async def _commit_once(thread: Thread, *entries: Input | Notice) -> None:
    """A stored outcome is read again at later steps, and after a crash."""

    def name(entry: Entry) -> str | None:
        return entry.id if isinstance(entry, Input) else entry.text if isinstance(entry, Notice) else None

    known = set(map(name, thread.entries)) if entries else set()
    await thread.commit(*(entry for entry in entries if name(entry) not in known))
