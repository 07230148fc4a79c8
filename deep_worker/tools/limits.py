"""Keep results within their size, and work within its time."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from deep_worker.config.paths import make_private_dir, private_opener

T = TypeVar("T")


async def fit(text: str, limit: int, file: Path) -> str:
    """The text if it is within the limit; else its head and tail, with the whole saved to `file`."""
    if len(text) <= limit:
        return text
    where = await asyncio.to_thread(lambda: spill(text.encode(errors="replace"), file))
    return excerpt(text, text, f"cut from {len(text):,} characters; {where}", limit)


def spill(data: bytes | bytearray, file: Path, what: str = "all of it") -> str:
    """Save output, and say how to get at it. A full disk must not cost the result too."""
    try:
        make_private_dir(file.parent)
        with open(file, "wb", opener=private_opener) as opened:
            opened.write(data)
    except OSError as error:
        return f"the rest could not be saved: {error.strerror}"
    return f"read_file or grep {what} in {file}"


def excerpt(head: str, tail: str, note: str, limit: int) -> str:
    """The start of `head` and the end of `tail` around a note, in `limit` characters."""
    marker = f"\n[{note}]\n"
    room = limit - len(marker)
    if room < 2:
        return marker.strip()[-limit:]
    return head[: room - room // 2] + marker + tail[-(room // 2) :]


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
