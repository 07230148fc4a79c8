"""Following a thread as server-sent events: the stored part from a cursor, then live."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from sqlite3 import Connection

from deep_worker.config.paths import AgentDir
from deep_worker.daemon.lookup import read, stored_state
from deep_worker.engine.feed import Feeds
from deep_worker.log.entries import Reply
from deep_worker.log.events import Event
from deep_worker.log.views import to_event
from deep_worker.store import log as sql

_PAGE = 500
_BATCH_SECONDS = 0.015  # about a screen refresh: deltas that arrive within it go out as one


async def encoded(coming: AsyncGenerator[list[Event]]) -> AsyncIterator[bytes]:
    async with aclosing(coming):
        async for events in coming:
            yield _encode(events)


async def batches(
    dir: AgentDir, thread_id: str, feeds: Feeds, after: int, tail: int | None, attends: bool
) -> AsyncGenerator[list[Event]]:
    # Joining before reading leaves no gap; the cursor then removes any repeat.
    with feeds.of(dir, thread_id).follow(attends) as follower:
        cursor = after
        if tail is not None:
            row = await read(dir, lambda db: sql.read_row(db, thread_id))
            cursor = max(row.last_seq - tail, after) if row else 0
        while True:
            page, cursor = await read(dir, lambda db, cursor=cursor: _page(db, dir.name, thread_id, cursor))  # type: ignore[misc]
            yield page
            if page[-1]["type"] == "live":
                break
        while not follower.dropped:
            events = await follower.take(cursor)
            yield events
            if any(event["type"] in ("closing", "gone") for event in events):
                return
            await asyncio.sleep(_BATCH_SECONDS)


def _page(db: Connection, agent: str, thread_id: str, cursor: int) -> tuple[list[Event], int]:
    """Return the stored events after the cursor. The last page ends with how the thread stands at that point."""
    page: list[Event] = []
    reply = sql.reply_before(db, thread_id, cursor)
    for entry in sql.read_entries(db, thread_id, cursor, _PAGE):
        reply = entry if isinstance(entry, Reply) else reply
        page.append(to_event(entry, reply, agent, thread_id))
        cursor = entry.seq
    if len(page) < _PAGE:
        state = stored_state(db, agent, thread_id)
        status, approvals, cursor = (state["status"], state["approvals"], state["cursor"]) if state else (None, [], 0)
        page.append({"type": "live", "status": status, "approvals": approvals})
    return page, cursor


def _encode(events: list[Event]) -> bytes:
    return "".join(
        (f"id: {seq}\n" if (seq := e.get("seq")) else "") + f"data: {json.dumps(e)}\n\n" for e in events
    ).encode()
