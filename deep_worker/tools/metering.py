"""Paid requests that tools make."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager, nullcontext

from deep_worker.log.entries import Charge
from deep_worker.log.parts import Usage
from deep_worker.tools.base import CallContext, Pay


def metered(context: CallContext, estimate: Charge, most_usd: float | None = None) -> AbstractAsyncContextManager[Pay]:
    """Reserve one request with the call's meter; see `Meter.reserve`. Outside a thread, nothing is counted."""
    return context.meter.reserve(estimate, most_usd) if context.meter else nullcontext(_uncounted)


async def _uncounted(model: str, usage: Usage, cost_usd: float | None) -> None:
    pass
