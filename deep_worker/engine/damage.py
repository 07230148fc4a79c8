"""Failing a thread that cannot be read, so that its state is true and its owner hears of it."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress

from deep_worker.engine.thread import Thread, agent_tag
from deep_worker.errors import DeepWorkerError
from deep_worker.execution.executors import end_tagged
from deep_worker.log.entries import TurnEnd
from deep_worker.log.state import ThreadRow
from deep_worker.store import log as sql
from deep_worker.store.seals import Damaged
from deep_worker.store.writer import Store

logger = logging.getLogger(__name__)
_told: set[str] = set()  # the tags of threads whose failure was announced because it cannot be stored


async def fail_damaged(store: Store, thread_id: str, damage: Damaged, make: Callable[[sql.Loaded], Thread]) -> None:
    """End the thread's unfinished turn. Its open calls stay open until a repair closes them as unknown."""
    logger.error("Agent %s: %s", store.agent.name, damage)
    tag, end = f"{agent_tag(store.agent)}/{thread_id}", TurnEnd("failed", str(damage), "damaged")
    settings = sql.ThreadSettings()
    with suppress(DeepWorkerError):
        settings = await store.run(lambda db: sql.read_settings(db, thread_id))
    with suppress(DeepWorkerError):  # the caller reports the damage, whatever else fails
        try:
            row = await store.run(lambda db: sql.read_row(db, thread_id))
        except Damaged:  # with no record, nothing can be added to the log
            if tag not in _told and tag.isprintable():
                _told.add(tag)
                await end_tagged(tag)
                make(sql.Loaded(ThreadRow(thread_id), [], [], settings)).announce_unstored(end)
            return
        if row and (row.unfinished or (row.code != "damaged" and await _has_queue(store, thread_id))):
            await end_tagged(tag)
            await make(sql.Loaded(row, [], [], settings)).commit(end)


async def _has_queue(store: Store, thread_id: str) -> bool:
    query = "SELECT 1 FROM inbox WHERE thread_id = ?"
    return bool(await store.run(lambda db: db.execute(query, (thread_id,)).fetchone()))
