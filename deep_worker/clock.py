"""Waiting for a moment of the wall clock. The soak run replaces `time.time`, and shortens `LONGEST_NAP`."""

from __future__ import annotations

import asyncio
import time

# The event loop's clock stands still while a laptop sleeps, and does not follow a clock that is set.
LONGEST_NAP = 30.0


async def sleep_until(when: float) -> None:
    while (left := when - time.time()) > 0:  # noqa: ASYNC110 (no event tells of a clock that is set)
        await asyncio.sleep(min(left, LONGEST_NAP))
