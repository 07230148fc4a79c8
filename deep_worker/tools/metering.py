"""Paid requests that tools make."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from deep_worker.log.entries import Charge
from deep_worker.log.parts import Usage
from deep_worker.tools.base import CallContext, Pay, ToolError


class Unanswered(ToolError):
    """A service took a request, and may bill for it, but its answer was too slow or too large to read."""


@asynccontextmanager
async def metered(context: CallContext, estimate: Charge, most_usd: float | None = None) -> AsyncIterator[Pay]:
    """Reserve one request with the call's meter; see `Meter.reserve`. Outside a thread, nothing is counted."""
    async with context.meter.reserve(estimate, most_usd) if context.meter else nullcontext(_uncounted) as pay:
        try:
            yield pay
        except Unanswered:
            await pay(estimate.model, estimate.usage, estimate.cost_usd)
            raise


async def _uncounted(model: str, usage: Usage, cost_usd: float | None) -> None:
    pass
