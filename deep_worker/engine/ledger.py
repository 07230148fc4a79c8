"""An agent's capped calls under way, and the rule that admits one more.

A call starts only if the spend so far, plus the most that the calls under way can cost, is below each cap. So only
the last call to start can pass one. A reservation lasts for one request, never across a tool or a sub-agent, so
whoever waits here waits for something that ends by itself.
"""

from __future__ import annotations

import asyncio
import math
from dataclasses import dataclass
from functools import partial
from sqlite3 import Connection
from typing import NamedTuple
from weakref import WeakKeyDictionary

from deep_worker.config.options import money
from deep_worker.config.settings import Settings
from deep_worker.log.entries import Charge
from deep_worker.store import spend
from deep_worker.store.schema import transaction
from deep_worker.store.writer import Store


class CapReached(Exception):
    def __init__(self, reason: str, code: str) -> None:
        super().__init__(reason)
        self.code = code


@dataclass(slots=True, eq=False)
class Reservation:
    root_id: str
    key: str  # of its row in the `spend` table
    estimate: Charge  # what it counts as if a crash cuts it off
    most: float  # in USD; infinite when no bound is known, so that no call starts beside it


class Spent(NamedTuple):
    thread: float = 0.0
    today: float = 0.0


class Ledger:
    def __init__(self) -> None:
        self.mispriced: set[str] = set()  # the models that have cost more than their prices allow
        self._held: set[Reservation] = set()
        self._admitting = asyncio.Lock()
        self._released = asyncio.Event()

    async def admit(self, store: Store, settings: Settings, wanted: Reservation) -> None:
        """Wait until the call fits, and store its trace. Raises CapReached."""
        spent = Spent()
        while True:
            async with self._admitting:
                # Both are taken before the store is read, so a call that ends meanwhile is neither lost nor waited for.
                held, released = list(self._held), self._released
                if _has_room(settings, wanted, held, spent):  # the old figures spare a crowd of waiters the store
                    spent = await store.run(partial(_try_to_admit, settings, wanted, held))
                    if _has_room(settings, wanted, held, spent):
                        self._held.add(wanted)
                        return
                    check_caps(settings, spent)
            await released.wait()

    def release(self, reservation: Reservation) -> None:
        if reservation in self._held:
            self._held.remove(reservation)
            self._released.set()
            self._released = asyncio.Event()


_ledgers: WeakKeyDictionary[Store, Ledger] = WeakKeyDictionary()


def ledger_of(store: Store) -> Ledger:
    return _ledgers.get(store) or _ledgers.setdefault(store, Ledger())


def _try_to_admit(settings: Settings, wanted: Reservation, held: list[Reservation], db: Connection) -> Spent:
    keys = [other.key for other in held]
    spent = Spent(spend.of_thread(db, wanted.root_id, keys), spend.of_today(db, keys))
    if _has_room(settings, wanted, held, spent):
        with transaction(db):
            spend.add_trace(db, wanted.root_id, wanted.key, wanted.estimate)
    return spent


def _has_room(settings: Settings, wanted: Reservation, held: list[Reservation], spent: Spent) -> bool:
    thread = spent.thread + sum(other.most for other in held if other.root_id == wanted.root_id)
    today = spent.today + sum(other.most for other in held)
    return not reached(thread, settings.budget) and not reached(today, settings.daily_budget)


def check_caps(settings: Settings, spent: Spent) -> None:
    if settings.budget and reached(spent.thread, settings.budget):
        reason = f"This thread has spent {money(spent.thread)} of its {money(settings.budget)} budget."
        raise CapReached(reason, "budget")
    if settings.daily_budget and reached(spent.today, settings.daily_budget):
        reason = f"This agent has spent {money(spent.today)} today, of its {money(settings.daily_budget)} a day."
        raise CapReached(reason, "daily_budget")


def reached(spent: float, cap: float | None) -> bool:
    return bool(cap and round(spent, 9) >= cap)  # ten times 0.1 is a little under 1


def higher_cap(spent: float, cap: float | None) -> float:
    """Return a cap to suggest, in whole cents, that leaves as much room again as the old one gave."""
    return math.ceil(round((spent + (cap or 0)) * 100, 6)) / 100
