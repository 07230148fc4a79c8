"""Limits on the size of a result, and on the time that work in a thread may take."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from deep_worker.config.paths import make_private_dir, private_opener
from deep_worker.execution.output import excerpt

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
    def __init__(self, seconds: float) -> None:
        self.end = time.monotonic() + seconds

    def check(self) -> None:
        if time.monotonic() >= self.end:
            raise OutOfTime


async def in_thread(work: Callable[[Deadline], T], seconds: float) -> T:
    """Run blocking work that checks a deadline. Cancelling makes the deadline pass."""
    deadline = Deadline(seconds)
    try:
        return await asyncio.to_thread(work, deadline)
    finally:
        deadline.end = 0
