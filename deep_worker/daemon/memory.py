"""Giving unused memory back to the system. Without this, a daemon that works for weeks keeps growing."""

from __future__ import annotations

import asyncio
import ctypes
import gc


async def release_memory() -> None:
    # Ended turns leave cycles, and Python seldom looks at old objects in a process that keeps few new ones.
    gc.collect()
    # glibc keeps what was freed in a heap for each thread, and every reopened database brings a new thread.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        await asyncio.to_thread(trim, 0)
