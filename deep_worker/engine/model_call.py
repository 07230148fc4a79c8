"""Getting one reply from the model, with any compaction, repair or second try that this needs."""

from __future__ import annotations

import time

from deep_worker.engine.compaction import compact_if_needed
from deep_worker.engine.repair import Repairs
from deep_worker.engine.requests import announce_retry, request
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Call, Charge, Part, Reply, Text
from deep_worker.providers.base import Completion, ModelError
from deep_worker.safety.secrets import HOLDS_KEY, holds_key


async def ask_model(thread: Thread, runtime: Runtime) -> Reply:
    """Return the next reply, not yet committed. Raises ModelError or Halt when nothing more can be tried."""
    provider, model = runtime.settings.provider, runtime.settings.model or ""
    repairs, larger_output = Repairs(thread, runtime), False
    await compact_if_needed(thread, runtime)
    while True:
        started = time.monotonic()
        try:
            done = await request(thread, runtime, thread.conversation(), thread.feed.delta, larger_output)
        except ModelError as error:
            await repairs.mend(error)
            continue
        if done.stop == "context_full" or (done.stop == "max_tokens" and not larger_output):
            await thread.commit(Charge("cut_off", model, done.usage, done.cost_usd))
            announce_retry(thread, "The reply was cut off; asking again with more room.")
            if done.stop == "context_full":
                await repairs.mend(ModelError("overflow", "The reply ran into the end of the context window."))
            larger_output = done.stop == "max_tokens"
            continue
        duration = round((time.monotonic() - started) * 1000)
        return Reply(
            thread.row.steps + 1, _parts(done), provider, model, done.stop, done.usage, done.cost_usd, duration
        )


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
