"""Erasing all of an agent's threads: for `--clean`, and when a memory-only agent stops."""

from __future__ import annotations

import asyncio
import os
import shutil

from deep_worker.config.paths import AgentDir
from deep_worker.engine.feed import Feeds
from deep_worker.errors import Conflict
from deep_worker.store.reader import list_threads


async def erase_history(dir: AgentDir, feeds: Feeds) -> None:
    """Remove the threads. The settings, the schedules, the memory file and the skills stay."""
    if dir.path.exists():
        await _end_streams(dir, feeds)
        await asyncio.to_thread(_remove_history, dir)


async def erase_scratch(dir: AgentDir, feeds: Feeds) -> None:
    await _end_streams(dir, feeds)
    await asyncio.to_thread(shutil.rmtree, dir.path, ignore_errors=True)


async def _end_streams(dir: AgentDir, feeds: Feeds) -> None:
    rows, _ = await asyncio.to_thread(list_threads, [dir])
    feeds.tell_gone(row["thread_id"] for row in rows)


def _remove_history(dir: AgentDir) -> None:
    lock = dir.try_lock()
    if lock is None:
        raise Conflict(f"Another process is using agent {dir.name}. Wait for it to finish.")
    try:
        for name in ("spill", "summaries"):
            shutil.rmtree(dir.path / name, ignore_errors=True)
        for suffix in ("-wal", "-shm", ""):
            dir.database.with_name(dir.database.name + suffix).unlink(missing_ok=True)
    finally:
        os.close(lock)
