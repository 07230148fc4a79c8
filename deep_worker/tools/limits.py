"""Limits on the size of a result, and on the time that work in a thread may take."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from deep_worker.config.paths import make_private_dir, private_opener
from deep_worker.execution.output import excerpt
from deep_worker.pacing import current_piece, paced

T = TypeVar("T")


async def fit(text: str, limit: int, file: Path) -> str:
    """Return the text if it is within the limit. Otherwise save it to `file`, and return its head and tail."""
    if len(text) <= limit:
        return text
    where = await asyncio.to_thread(lambda: spill(text.encode(errors="replace"), file))
    return excerpt(text, text, f"cut from {len(text):,} characters; {where}", limit)


def spill(data: bytes | bytearray, file: Path, what: str = "all of it") -> str:
    """Save output, and say how to read it. A full disk is reported, not raised, so the result is not lost."""
    try:
        make_private_dir(file.parent)
        with open(file, "wb", opener=private_opener) as opened:
            opened.write(data)
    except OSError as error:
        return f"the rest could not be saved: {error.strerror}"
    return f"read_file or grep {what} in {file}"


class OutOfTime(Exception):
    """Work in a thread was cancelled, or passed its deadline."""


class Deadline:
    """A limit on the time of the thread that makes it. Time that the work gives to others does not count."""

    def __init__(self, seconds: float) -> None:
        self._piece = current_piece()
        self._end = time.monotonic() + seconds - (self._piece.waited if self._piece else 0)

    def check(self) -> None:
        """Call this often: it is also where long work lets others run."""
        end = self._end
        if piece := self._piece:
            piece.give_way()
            end = 0 if piece.cancelled else end + piece.waited
        if time.monotonic() >= end:
            raise OutOfTime


async def in_thread(work: Callable[[Deadline], T], seconds: float, owner: str = "") -> T:
    """Run blocking work that checks a deadline, on the share of `owner`. Cancelling makes the deadline pass."""
    return await paced(lambda: work(Deadline(seconds)), owner)
