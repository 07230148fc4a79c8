"""Every call to a model passes here: for a step, or for a summary."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from deep_worker.engine import estimates
from deep_worker.engine.budget import Bill, is_capped, no_price, reserve
from deep_worker.engine.ledger import CapReached
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Charge, Parked, Reply
from deep_worker.log.events import RetryEvent
from deep_worker.models.prices import ModelFacts
from deep_worker.providers.base import Completion, Conversation, Model, ModelError, OnDelta
from deep_worker.safety.secrets import mask
from deep_worker.store.schema import StoreError

FIRST_DELAY, LONGEST_DELAY = 0.5, 30.0
PARK_AFTER, LONGEST_PARKING = 60.0, 86_400.0  # seconds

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
    """Return a completion after any retries, and commit the entry that `record` makes of it. Raises ModelError."""
    model, facts = await runtime.open_model()
    attempt, most = 0, runtime.settings.max_retries
    if is_capped(runtime.settings) and not facts.priced and not runtime.settings.row.states_cost:
        raise Halt(no_price(runtime.settings.model), "no_price")
    while True:
        await _while_parked(thread, model.name)
        try:
            return await _attempt(thread, runtime, model, facts, conversation, on_delta, record, larger_output)
        except CapReached as cap:
            raise Halt(str(cap), cap.code) from None
        except ModelError as error:
            if error.adapted:
                announce_retry(thread, str(error))
                continue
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
