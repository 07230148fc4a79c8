"""Every call to a model passes here: for a step, or for a summary."""

from __future__ import annotations

import asyncio
import random
import time

from deep_worker.engine.budget import is_capped, no_price, over_budget
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Call, Parked, Usage
from deep_worker.log.events import RetryEvent
from deep_worker.providers.base import Completion, Conversation, ModelError, OnDelta
from deep_worker.safety.secrets import mask

FIRST_DELAY, LONGEST_DELAY = 0.5, 30.0
PARK_AFTER, LONGEST_PARKING = 60.0, 86_400.0  # seconds
_BYTES_A_TOKEN = 3  # few, so that the guess errs towards the cap


class Halt(Exception):
    """The turn cannot go on, for a reason that the user can put right."""

    def __init__(self, reason: str, code: str, failed: bool = False) -> None:
        super().__init__(reason)
        self.code, self.failed = code, failed


async def request(
    thread: Thread, runtime: Runtime, conversation: Conversation, on_delta: OnDelta, larger_output: bool = False
) -> Completion:
    """Return a completion with its cost, after any retries. Raises ModelError."""
    model, facts = await runtime.open_model()
    attempt, most = 0, runtime.settings.max_retries
    if is_capped(runtime.settings) and not facts.priced and not runtime.settings.row.states_cost:
        raise Halt(no_price(runtime.settings.model), "no_price")
    while True:
        await _while_parked(thread, model.name)
        if over := await over_budget(thread, runtime.settings):
            raise Halt(*over)
        try:
            completion = await model.complete(conversation, on_delta, larger_output=larger_output)
        except ModelError as error:
            if error.fault == "transient" and (error.retry_after or 0) > PARK_AFTER and thread.row.unfinished:
                await _park(thread, model.name, error)
                continue
            attempt += 1
            if error.fault != "transient" or attempt > most:
                raise
            # Jitter keeps agents that failed together from returning together.
            backoff = min(FIRST_DELAY * 2 ** min(attempt - 1, 10), LONGEST_DELAY) * random.uniform(0.75, 1)
            delay = backoff if error.retry_after is None else min(error.retry_after, PARK_AFTER)
            announce_retry(thread, str(error), attempt, most, delay)
            await asyncio.sleep(delay)
            continue
        if completion.cost_usd is None:
            completion.cost_usd = facts.cost(
                completion.usage if completion.usage.input_tokens else _guess(conversation, completion)
            )
        return completion


def _guess(conversation: Conversation, completion: Completion) -> Usage:
    """Estimate the usage for a server that reports none, since its calls must still count against a budget."""
    said = sum(len(str(part.arguments) if isinstance(part, Call) else part.text) for part in completion.parts)
    return Usage(conversation.sent_bytes() // _BYTES_A_TOKEN, said // _BYTES_A_TOKEN)


async def _park(thread: Thread, model: str, error: ModelError) -> None:
    """The wait is stored, so that a restart neither forgets it nor counts it as a crash. It uses up no retry."""
    until = time.time() + min(error.retry_after or 0, LONGEST_PARKING)
    when = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(until))
    await thread.commit(Parked(until, model, f"Rate limited until {when}, and goes on by itself then. {error}"))


async def _while_parked(thread: Thread, model: str) -> None:
    # It sleeps in short pieces, since the event loop's clock stands still while a laptop sleeps.
    while thread.row.turn.parked_model == model and (left := thread.row.turn.parked_until - time.time()) > 0:
        if not thread.row.unfinished:
            return
        await asyncio.sleep(min(left, PARK_AFTER))


def announce_retry(thread: Thread, reason: str, attempt: int = 1, most: int = 1, delay: float = 0) -> None:
    event = RetryEvent(type="retry", attempt=attempt, of=most, delay=round(delay, 2), reason=mask(reason))
    thread.feed.announce(event)
    thread.log("retry", attempt=attempt, of=most, delay=event["delay"], reason=reason)
