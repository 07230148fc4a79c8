"""Giving unused memory back to the system. Without this, a daemon that works for weeks keeps growing."""

from __future__ import annotations

import asyncio
import ctypes
import gc

_M_ARENA_MAX = -8


def use_one_heap() -> None:
    """glibc would give each thread a heap whose free end it never returns, and the daemon's threads come and go."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


async def release_memory() -> None:
    # Ended turns leave cycles, and Python seldom looks at old objects in a process that keeps few new ones.
    gc.collect()
    # glibc keeps what was freed in the middle of its heap, until it is asked.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        await asyncio.to_thread(trim, 0)
