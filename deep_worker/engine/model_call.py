"""Getting one reply from the model, with any compaction, repair or second try that this needs."""

from __future__ import annotations

from deep_worker.engine.compaction import compact_if_needed
from deep_worker.engine.corrections import corrected
from deep_worker.engine.recovery import charge_untraced_call
from deep_worker.engine.repair import Repairs
from deep_worker.engine.requests import Halt, announce_retry, request
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread, note
from deep_worker.log.entries import Charge, Notice, Reply
from deep_worker.log.parts import Call, Part, Text, Thinking
from deep_worker.providers.base import Completion, ModelError
from deep_worker.safety.secrets import HOLDS_KEY, holds_key

MAX_TRIES = 3
_NOT_A_CALL = (
    "Your last reply wrote a tool call as text, so it was not run or shown. To use a tool, make a real tool call. "
    "If you only meant to quote one, give that answer again."
)


async def ask_model(thread: Thread, runtime: Runtime) -> None:
    """Get the next reply, and commit it. Raises ModelError or Halt when nothing more can be tried."""
    provider, model = runtime.settings.provider, runtime.settings.model or ""
    repairs, empty, as_text = Repairs(thread, runtime), 0, 0
    larger_output = bool(runtime.settings.max_output_tokens)  # the user's own limit is never raised

    def record(done: Completion, duration: int) -> Reply | Charge:
        if flaw := _flaw(done, larger_output, as_text):
            return Charge(flaw, model, done.usage, done.cost_usd)
        step, parts = thread.row.steps + 1, _parts(done)
        if thread.small_model:
            parts = corrected(parts, thread, runtime)
        return Reply(step, parts, provider, model, done.stop, done.usage, done.cost_usd, duration)

    await charge_untraced_call(thread, runtime)
    await compact_if_needed(thread, runtime)
    while True:
        try:
            done = await request(thread, runtime, thread.conversation(), thread.feed.delta, record, larger_output)
        except ModelError as error:
            await repairs.mend(error)
            continue
        await thread.commit(*map(Notice, done.notices))
        if not (flaw := _flaw(done, larger_output, as_text)):
            return
        if flaw == "call_as_text":
            as_text += 1
            await _after_call_as_text(thread, model, as_text)
            continue
        if flaw == "empty":
            empty += 1
            await _after_empty_reply(thread, model, done, empty)
            continue
        announce_retry(thread, "The reply was cut off; asking again with more room.")
        if done.stop == "context_full":
            await repairs.mend(ModelError("overflow", "The reply ran into the end of the context window."))
        larger_output = done.stop == "max_tokens"


def _flaw(done: Completion, larger_output: bool, as_text: int) -> str | None:
    """Say why a reply is no step and must be asked for again, if it is so."""
    if done.stop == "context_full" or (done.stop == "max_tokens" and not larger_output):
        return "cut_off"
    # Prose that quotes a call again, when asked whether it meant one, is an answer about a call.
    if done.call_as_text == "certain" or (done.call_as_text and not as_text):
        return "call_as_text"
    said = any(isinstance(part, Call) or (isinstance(part, Text) and part.text.strip()) for part in done.parts)
    return "empty" if done.stop == "end" and not said else None


async def _after_empty_reply(thread: Thread, model: str, done: Completion, count: int) -> None:
    if count == MAX_TRIES:
        held = "only reasoning" if any(isinstance(part, Thinking) and part.text for part in done.parts) else "nothing"
        raise Halt(
            f"{model} gave {MAX_TRIES} empty replies in a row. The last held {held}, with no text and no call. "
            f"Try again, or with another --model: dwcli resume {thread.root_id}",
            "empty_reply",
            failed=True,
        )
    announce_retry(thread, "The reply was empty; asking again.", count, MAX_TRIES - 1)
    if count == 1:  # a model that thinks it has finished would answer the same request in the same way
        await thread.commit(note("Your last reply was empty. Go on with the task, or give your answer in words."))


async def _after_call_as_text(thread: Thread, model: str, count: int) -> None:
    if count == MAX_TRIES:
        raise Halt(
            f"{model} wrote a tool call as text {count} times in a row, so nothing was run. Try again with "
            f"--tool-mode json, or with another --model: dwcli resume {thread.root_id}",
            "call_as_text",
            failed=True,
        )
    announce_retry(thread, "The reply held a tool call as text; asking again.", count, MAX_TRIES - 1)
    if count == 1:
        await thread.commit(note(_NOT_A_CALL))


def _parts(done: Completion) -> list[Part]:
    parts = done.parts
    if done.stop == "refusal":
        parts = [part for part in parts if not isinstance(part, Call)]
        parts += [Text(f"\n{done.stop_detail}")] if done.stop_detail else []
    for call in parts:
        # The log gets the call masked, and running that would put the mask where the key was meant to go.
        if isinstance(call, Call) and call.malformed is None and holds_key(call.arguments):
            call.malformed = HOLDS_KEY
    return parts
