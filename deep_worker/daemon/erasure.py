"""Erasing all of an agent's threads: for `--clean`, and when a memory-only agent stops."""

from __future__ import annotations

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from deep_worker.config.paths import AgentDir
from deep_worker.engine.feed import Feeds
from deep_worker.errors import Conflict
from deep_worker.store import spend
from deep_worker.store.reader import list_threads
from deep_worker.store.schema import StoreError, explain, open_for_writing, reading, transaction


async def erase_history(dir: AgentDir, feeds: Feeds) -> None:
    """Remove the threads. The settings, the schedules, the memory file, the skills and the spend stay."""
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
    from deep_worker.worktrees.removing import drop_all

    lock = dir.try_lock()
    if lock is None:
        raise Conflict(f"Another process is using agent {dir.name}. Wait for it to finish.")
    scratch = AgentDir(dir.path / "cleaned")
    try:
        drop_all(dir)
        fresh = _only_spend(dir, scratch)
        for name in ("spill", "summaries", "snapshots"):
            shutil.rmtree(dir.path / name, ignore_errors=True)
        for suffix in ("-wal", "-shm"):
            dir.database.with_name(dir.database.name + suffix).unlink(missing_ok=True)
        if fresh:
            fresh.replace(dir.database)
        else:
            dir.database.unlink(missing_ok=True)
    finally:
        shutil.rmtree(scratch.path, ignore_errors=True)
        os.close(lock)


def _only_spend(dir: AgentDir, scratch: AgentDir) -> Path | None:
    """Write a new database with the agent's spend, if it has any, so that erasing it does not lift the daily cap."""
    try:
        with reading(dir) as db:
            rows = spend.rows(db)
    except StoreError:  # erasing is also the way out of a damaged database
        return None
    if not rows:
        return None
    shutil.rmtree(scratch.path, ignore_errors=True)
    try:
        with closing(open_for_writing(scratch)) as db, transaction(db):
            spend.restore(db, rows)
    except (sqlite3.Error, OSError) as error:
        raise explain(dir, error) from error
    return scratch.database
