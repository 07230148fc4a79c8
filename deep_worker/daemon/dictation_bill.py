"""Counting a dictation against the agent, and the thread, that it is for."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from sqlite3 import Connection
from typing import Any

from deep_worker.agent.registry import Registry
from deep_worker.config.transcription import PRICE_KEY, Server
from deep_worker.engine.budget import is_capped
from deep_worker.engine.ledger import CapReached, Spent, check_caps
from deep_worker.errors import Conflict, DeepWorkerError
from deep_worker.log.entries import Charge
from deep_worker.models import speech_prices
from deep_worker.store import log as sql
from deep_worker.store import spend


@dataclass(slots=True)
class DictationBill:
    """A free server has no bill. A person waits for the text, so a paid one never queues behind the agent's calls."""

    agents: Registry
    agent: str
    server: Server
    seconds: float
    _trace: tuple[str, str] | None = None  # the thread and the key of the estimate in the `spend` table

    async def open(self, thread_id: str | None) -> None:
        """Store the estimate, which counts unless the bill is settled or cancelled. Raises Conflict at a cap."""
        dir = self.agents.find(self.agent)
        if self.server.price == 0:
            return
        estimate = await asyncio.to_thread(speech_prices.charge, self.server, self.seconds)
        key = spend.trace_key(spend.DICTATION, self.server.model)  # no thread's recovery must take it for its own

        def admit(db: Connection) -> str:
            row = sql.read_row(db, thread_id) if thread_id else None
            overrides = sql.read_settings(db, row.id) if row else sql.ThreadSettings()
            root_id, settings = [*overrides.ancestors, row.id][0] if row else None, agent.settings.current(overrides)
            if is_capped(settings) and estimate.cost_usd is None and not speech_prices.states_cost(self.server):
                raise Conflict(
                    f"The price of {self.server.model} is unknown, so no budget can be kept. "
                    f"Give it in USD a minute, or 0 if it is free: dwcli config set {PRICE_KEY} 0.006"
                )
            try:
                check_caps(settings, Spent(spend.of_thread(db, root_id) if root_id else 0, spend.of_today(db)))
            except CapReached as cap:
                raise Conflict(f"{cap} Dictation costs money too, so raise the cap or type the message.") from None
            spend.add_trace(db, root_id or spend.DICTATION, key, estimate)
            return root_id or spend.DICTATION

        async with self.agents.locked(dir) as agent:
            self._trace = await agent.store.write(admit), key

    async def settle(self, usage: Any) -> None:
        if self._trace:
            charge = await asyncio.to_thread(speech_prices.charge, self.server, self.seconds, usage)
            await self._replace_estimate(replace(charge, time=time.time()))

    async def cancel(self) -> None:
        await self._replace_estimate()

    async def _replace_estimate(self, *charges: Charge) -> None:
        if not (trace := self._trace):
            return

        def write(db: Connection) -> None:
            spend.drop_trace(db, *trace)
            spend.record(db, trace[0], charges)

        with suppress(DeepWorkerError):  # the estimate then stays, and the user still gets the words
            async with self.agents.locked(self.agents.find(self.agent)) as agent:
                await agent.store.write(write)
