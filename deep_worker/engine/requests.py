"""Every call to a model passes here: for a step, or for a summary."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from deep_worker import clock
from deep_worker.engine import estimates
from deep_worker.engine.budget import Bill, is_capped, no_price, reserve
from deep_worker.engine.ledger import CapReached
from deep_worker.engine.parking import Postponed
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Charge, Reply
from deep_worker.log.events import RetryEvent
from deep_worker.models.answered import has_answered, note_answer
from deep_worker.models.prices import ModelFacts
from deep_worker.providers.base import Completion, Conversation, Model, ModelError, OnDelta
from deep_worker.safety.secrets import mask
from deep_worker.store.schema import StoreError

FIRST_DELAY, LONGEST_DELAY = 0.5, 30.0
PARK_AFTER = 60.0  # seconds; a longer wait that a server asks for is stored
RETRIES, RETRIES_BEFORE_PARKING = 6, 3

# It makes the entry that carries a completion's cost, given the milliseconds that the request took.
Record = Callable[[Completion, int], Reply | Charge]


class Halt(Exception):
    """The turn cannot go on, for a reason that the user can put right."""

    def __init__(self, reason: str, code: str, failed: bool = False) -> None:
        super().__init__(reason)
        self.code, self.failed = code, failed


async def request(
    thread: Thread,
    runtime: Runtime,
    conversation: Conversation,
    on_delta: OnDelta,
    record: Record,
    larger_output: bool = False,
) -> Completion:
    """Return a completion after any retries, and commit the entry that `record` makes of it.

    Raises ModelError, or Postponed if the fault should pass.
    """
    settings, attempt = runtime.settings, 0
    while True:
        try:
            model, facts = await runtime.open_model()
            if is_capped(settings) and not facts.priced and not settings.row.states_cost:
                raise Halt(no_price(settings.model), "no_price")
            done = await _attempt(thread, runtime, model, facts, conversation, on_delta, record, larger_output)
        except CapReached as cap:
            raise Postponed(str(cap)) if cap.code == "daily_budget" else Halt(str(cap), cap.code) from None
        except ModelError as error:
            if error.adapted:
                announce_retry(thread, str(error))
                continue
            attempt += 1
            most = await _retries_for(thread, runtime, error, attempt)
            # Jitter keeps agents that failed together from returning together.
            backoff = min(FIRST_DELAY * 2 ** min(attempt - 1, 10), LONGEST_DELAY) * random.uniform(0.75, 1)
            delay = backoff if error.retry_after is None else error.retry_after
            announce_retry(thread, str(error), attempt, most, delay)
            await clock.sleep_until(time.time() + delay)
        else:
            await note_answer(runtime.workspace.state, settings)
            return done


async def _retries_for(thread: Thread, runtime: Runtime, error: ModelError, attempt: int) -> int:
    """Return how many quick retries this error gets, or raise if there is to be no further one."""
    settings, state, turn = runtime.settings, runtime.workspace.state, thread.row.turn
    if error.fault != "transient":
        # A fallback that is set up wrongly must not fail a turn that could wait for its own model.
        raise Postponed(str(error), error) if runtime.is_fallback and error.fault in ("account", "fatal") else error
    if error.status:
        await note_answer(state, settings)
    if (error.retry_after or 0) > PARK_AFTER:
        raise Postponed(str(error), error)
    is_out = runtime.is_fallback or bool(error.status) or await has_answered(state, settings)
    known_to_be_out = turn.out_since or (turn.fallback and not runtime.is_fallback)
    most = RETRIES if not is_out else 0 if known_to_be_out else RETRIES_BEFORE_PARKING
    most = most if settings.max_retries is None else settings.max_retries
    if attempt <= most:
        return most
    goes_on = is_out and (settings.max_retries is None or runtime.fallbacks)
    raise Postponed(str(error), error) if goes_on else error


async def _attempt(
    thread: Thread,
    runtime: Runtime,
    model: Model,
    facts: ModelFacts,
    conversation: Conversation,
    on_delta: OnDelta,
    record: Record,
    larger_output: bool,
) -> Completion:
    """Send one request within the caps, and pay for it however it ends."""
    settings = runtime.settings
    name = settings.model or ""

    def unfinished(purpose: str) -> list[Charge]:
        seen, conversation.unfinished[:] = list(conversation.unfinished), []
        return [estimates.unfinished_charge(purpose, thread, name, facts, conversation, each) for each in seen]

    billing: AbstractAsyncContextManager[Bill] = nullcontext(Bill(thread))
    if is_capped(settings):
        most = estimates.most_cost(settings, facts, conversation, larger_output)
        billing = reserve(thread, settings, estimates.crash_charge(thread, name, facts, conversation), most)
    async with billing as bill:
        started = time.monotonic()
        try:
            done = await model.complete(conversation, on_delta, larger_output=larger_output)
        except asyncio.CancelledError:
            with suppress(StoreError):  # a broken store must not keep the turn from stopping
                await bill.settle(*unfinished("interrupted"))
            raise
        except Exception:
            await bill.settle(*unfinished("broken"))
            raise
        done.cost_usd = estimates.whole_cost(facts, conversation, done)
        await bill.settle(*unfinished("broken"), record(done, round((time.monotonic() - started) * 1000)))
        return done


def announce_retry(thread: Thread, reason: str, attempt: int = 1, most: int = 1, delay: float = 0) -> None:
    event = RetryEvent(type="retry", attempt=attempt, of=most, delay=round(delay, 2), reason=mask(reason))
    thread.feed.announce(event)
    thread.log("retry", attempt=attempt, of=most, delay=event["delay"], reason=reason)
