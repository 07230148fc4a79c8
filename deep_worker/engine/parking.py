"""A fault that will pass parks a turn: the wait is stored, and the turn goes on by itself, also after a restart."""

from __future__ import annotations

import datetime
import random
import time

from deep_worker import clock
from deep_worker.engine.ledger import higher_cap
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Parked, TurnEnd
from deep_worker.providers.base import ModelError
from deep_worker.store import spend

LONGEST_OUTAGE = 86_400.0  # seconds
SHORTEST_WAIT, LONGEST_WAIT = 5.0, 900.0
FALLBACK_SECONDS = 300.0  # how long a fallback model works before the first one is tried again
_LOOK_SECONDS = 30.0


class Postponed(Exception):
    """A request cannot be made now. `error` is the model's, or None if the day's budget is spent."""

    def __init__(self, reason: str, error: ModelError | None = None) -> None:
        super().__init__(reason)
        self.error = error


async def park(thread: Thread, runtime: Runtime, why: Postponed) -> TurnEnd | None:
    """Store the wait, or hand over to a fallback model. Returns the turn's end if the fault has lasted too long."""
    now, turn, model = time.time(), thread.row.turn, runtime.settings.model or ""
    if not why.error:
        tomorrow = datetime.date.fromtimestamp(now) + datetime.timedelta(days=1)
        midnight = time.mktime(tomorrow.timetuple())
        cap = higher_cap(await thread.store.run(spend.of_today), runtime.settings.daily_budget)
        reason = f"{why} It goes on at midnight, or now with: dwcli resume {thread.root_id} --daily-budget {cap:.2f}"
        await thread.commit(Parked(midnight, model, reason, "daily_budget", now))
        return None
    since, asked = turn.out_since or now, min(why.error.retry_after or 0, LONGEST_OUTAGE)
    cause = "rate_limit" if why.error.status == 429 else "outage"
    if runtime.fallbacks:
        until, other = now + max(asked * (not runtime.is_fallback), FALLBACK_SECONDS), runtime.fallbacks[0]
        await thread.commit(Parked(until, model, f"{other} takes over from {model}. {why}", cause, since, other))
        return None
    if now - since >= LONGEST_OUTAGE:
        return TurnEnd("failed", f"The model has been out for a day. {why}", "outage")
    if runtime.settings.max_retries is not None and not asked:
        return TurnEnd("failed", str(why), why.error.fault)
    # The wait grows with the outage. Jitter keeps agents that failed together from returning together.
    backoff = min(max((now - since) / 4, SHORTEST_WAIT), LONGEST_WAIT) * random.uniform(0.75, 1)
    until = now + (backoff if runtime.is_fallback else max(backoff, asked))
    when = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(until))
    lead = "Rate limited until" if cause == "rate_limit" else "The model is out. The turn waits until"
    waiting = "" if runtime.is_fallback else model
    await thread.commit(Parked(until, waiting, f"{lead} {when}, and goes on by itself then. {why}", cause, since))
    return None


async def naps(thread: Thread, runtime: Runtime) -> bool:
    """Sleep a little if the turn is parked, and say so. The caller then looks again, as its settings may change."""
    turn, settings, now = thread.row.turn, runtime.settings, time.time()
    if now >= turn.parked_until:
        return False
    if turn.parked_for == "daily_budget":
        if not settings.daily_budget or round(await thread.store.run(spend.of_today), 9) < settings.daily_budget:
            return False
    elif turn.parked_model not in ("", settings.model):
        return False
    await clock.sleep_until(min(turn.parked_until, now + _LOOK_SECONDS))
    return True


def stand_in(thread: Thread) -> str:
    """Return the fallback model that has taken over for now, if any."""
    turn = thread.row.turn
    return turn.fallback if turn.fallback and time.time() < turn.fallback_until else ""
