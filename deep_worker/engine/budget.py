"""Spending caps. They are read from the store before every model call, so they cover sub-agents and restarts."""

from __future__ import annotations

from dataclasses import dataclass

from deep_worker.config.settings import Settings
from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Charge, Usage
from deep_worker.store import spend
from deep_worker.tools.base import ToolError


@dataclass(slots=True)
class ThreadMeter:
    thread: Thread
    settings: Settings

    async def check(self) -> None:
        if over := await over_budget(self.thread, self.settings):
            raise ToolError(f"Not run. {over[0]}")

    async def charge(self, purpose: str, model: str, usage: Usage, cost_usd: float | None) -> None:
        await self.thread.commit(Charge(purpose, model, usage, cost_usd))


def is_capped(settings: Settings) -> bool:
    return bool(settings.budget or settings.daily_budget)


def no_price(model: str | None) -> str:
    return (
        f"The price of {model} is unknown, so no budget can be kept. Give it in USD per million tokens with "
        f"`dwcli config set prices.{model} INPUT,OUTPUT`, or drop the budget."
    )


async def over_budget(thread: Thread, settings: Settings) -> tuple[str, str] | None:
    """Return the reason and its code, if a cap is reached."""
    if not is_capped(settings):
        return None
    total, today = await thread.store.run(lambda db: (spend.of_thread(db, thread.root_id), spend.of_today(db)))
    if settings.budget and _reached(total, settings.budget):
        reason = f"This thread has spent ${total:.4f} of its ${settings.budget:g} budget."
        return f"{reason} Raise it by adding --budget USD below.", "budget"
    if settings.daily_budget and _reached(today, settings.daily_budget):
        reason = f"This agent has spent ${today:.4f} today, of its ${settings.daily_budget:g} a day."
        return f"{reason} Wait for midnight, or raise it by adding --daily-budget USD below.", "daily_budget"
    return None


def _reached(spent: float, cap: float) -> bool:
    return round(spent, 9) >= cap  # ten times 0.1 is a little under 1
