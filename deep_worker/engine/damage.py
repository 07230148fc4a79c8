"""Failing a thread that cannot be read, so that its state is true and its owner hears of it."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress

from deep_worker.engine.thread import Thread, agent_tag
from deep_worker.errors import DeepWorkerError
from deep_worker.execution.executors import end_tagged
from deep_worker.log.entries import TurnEnd
from deep_worker.store import log as sql
from deep_worker.store.seals import Damaged
from deep_worker.store.writer import Store

logger = logging.getLogger(__name__)


async def fail_damaged(store: Store, thread_id: str, damage: Damaged, make: Callable[[sql.Loaded], Thread]) -> None:
    """End the thread's unfinished turn. Its open calls stay open until a repair closes them as unknown."""
    logger.error("Agent %s: %s", store.agent.name, damage)
    with suppress(DeepWorkerError):  # with a damaged record nothing can be added; a listing names such a thread
        row = await store.run(lambda db: sql.read_row(db, thread_id))
        if not row or not (row.unfinished or (row.code != "damaged" and await _has_queue(store, thread_id))):
            return
        await end_tagged(f"{agent_tag(store.agent)}/{thread_id}")
        settings = sql.ThreadSettings()
        with suppress(Damaged):
            settings = await store.run(lambda db: sql.read_settings(db, thread_id))
        await make(sql.Loaded(row, [], [], settings)).commit(TurnEnd("failed", str(damage), "damaged"))


async def _has_queue(store: Store, thread_id: str) -> bool:
    query = "SELECT 1 FROM inbox WHERE thread_id = ?"
    return bool(await store.run(lambda db: db.execute(query, (thread_id,)).fetchone()))
