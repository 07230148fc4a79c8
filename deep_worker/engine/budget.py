"""Spending caps. Every paid call reserves its cost before it is sent, and is charged however it ends."""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from sqlite3 import Connection

from deep_worker.config.settings import Settings
from deep_worker.engine.ledger import CapReached, Reservation, higher_cap, ledger_of
from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Charge, Reply
from deep_worker.log.parts import Usage
from deep_worker.store import spend
from deep_worker.store.schema import StoreError
from deep_worker.tools.base import Pay, ToolError


@dataclass(slots=True)
class Bill:
    """The bill of one request. A step or a summary has a reservation only under a cap."""

    thread: Thread
    reservation: Reservation | None = None
    settled: bool = False

    async def settle(self, *entries: Reply | Charge) -> None:
        """Commit what the request cost, in place of its trace."""
        if not entries:
            return
        self.settled = True  # if the commit fails, the trace stays as the cost
        held = self.reservation
        if held and sum(entry.cost_usd or 0 for entry in entries) > held.most:
            ledger_of(self.thread.store).mispriced.add(held.estimate.model)
        await self.thread.commit(*entries, also=self.drop_trace if held else None)

    def drop_trace(self, db: Connection) -> None:
        if self.reservation:
            spend.drop_trace(db, self.reservation.root_id, self.reservation.key)


@asynccontextmanager
async def reserve(thread: Thread, settings: Settings, estimate: Charge, most: float | None) -> AsyncIterator[Bill]:
    """Wait until a request that costs up to `most` fits under the caps. Raises CapReached.

    `estimate` is what it counts as if a crash cuts it off. If the bill is not settled, the request was free.
    """
    ledger = ledger_of(thread.store)
    if most is None or estimate.model in ledger.mispriced:
        most = math.inf
    reservation = Reservation(thread.root_id, spend.trace_key(thread.id, estimate.model), estimate, most)
    bill = Bill(thread, reservation)
    try:
        if is_capped(settings):
            await ledger.admit(thread.store, settings, reservation)
        else:
            await thread.store.write(lambda db: spend.add_trace(db, thread.root_id, reservation.key, estimate))
        yield bill
    finally:
        try:
            if bill.settled:
                await thread.settled()  # others must find the cost in the store once the reservation is gone
            else:
                with suppress(StoreError):
                    await asyncio.shield(thread.store.write(bill.drop_trace))
        finally:
            ledger.release(reservation)


@dataclass(slots=True)
class ThreadMeter:
    thread: Thread
    settings: Settings

    @asynccontextmanager
    async def reserve(self, estimate: Charge, most_usd: float | None = None) -> AsyncIterator[Pay]:
        try:
            async with reserve(self.thread, self.settings, estimate, most_usd) as bill:

                async def pay(model: str, usage: Usage, cost_usd: float | None) -> None:
                    await bill.settle(Charge(estimate.purpose, model, usage, cost_usd))

                try:
                    yield pay
                except asyncio.CancelledError:
                    if not bill.settled:
                        with suppress(StoreError):
                            await bill.settle(replace(estimate, purpose="interrupted"))
                    raise
        except CapReached as cap:
            raise ToolError(f"Not run. {cap}") from None


async def raising_flag(thread: Thread, settings: Settings) -> str:
    """Return the flag with which a thread that is paused at its budget can go on."""
    spent = await thread.store.run(lambda db: spend.of_thread(db, thread.root_id))
    return f"--budget {higher_cap(spent, settings.budget):.2f}"


def is_capped(settings: Settings) -> bool:
    return bool(settings.budget or settings.daily_budget)


def no_price(model: str | None) -> str:
    return (
        f"The price of {model} is unknown, so no budget can be kept. Give it in USD per million tokens with "
        f"`dwcli config set prices.{model} INPUT,OUTPUT`, or drop the budget."
    )
