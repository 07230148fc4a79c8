"""Following a thread as server-sent events: the stored part from a cursor, then live."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator
from sqlite3 import Connection

from deep_worker.config.paths import AgentDir
from deep_worker.daemon.lookup import read, stored_outcome
from deep_worker.engine.feed import Feed
from deep_worker.log.entries import Reply
from deep_worker.log.views import Event, to_event
from deep_worker.store import log as sql

_PAGE = 500
_BATCH_SECONDS = 0.015  # about a screen refresh: deltas that arrive within it go out as one


async def follow(dir: AgentDir, thread_id: str, feed: Feed, after: int, tail: int | None) -> AsyncIterator[bytes]:
    # Joining before reading leaves no gap; the cursor then removes any repeat.
    with feed.follow() as follower:
        cursor = after
        if tail is not None:
            row = await read(dir, lambda db: sql.read_row(db, thread_id))
            cursor = max(row.last_seq - tail, after) if row else 0
        while True:
            page, cursor = await read(dir, lambda db, cursor=cursor: _page(db, dir.name, thread_id, cursor))  # type: ignore[misc]
            yield _encode(page)
            if page[-1]["type"] == "live":
                break
        while not follower.dropped:
            events = await follower.take(cursor)
            yield _encode(events)
            if any(event["type"] in ("closing", "gone") for event in events):
                return
            await asyncio.sleep(_BATCH_SECONDS)


def _page(db: Connection, agent: str, thread_id: str, cursor: int) -> tuple[list[Event], int]:
    """Stored events after the cursor. The last page ends with how the thread stands at that point."""
    page = []
    reply = sql.reply_before(db, thread_id, cursor)
    for entry in sql.read_entries(db, thread_id, cursor, _PAGE):
        reply = entry if isinstance(entry, Reply) else reply
        page.append(to_event(entry, reply, thread_id))
        cursor = entry.seq
    if len(page) < _PAGE:
        outcome = stored_outcome(db, agent, thread_id) or {}
        page.append({"type": "live", "status": outcome.get("status"), "approvals": outcome.get("approvals", [])})
        cursor = outcome.get("cursor", 0)
    return page, cursor


def _encode(events: list[Event]) -> bytes:
    lines = (
        f"id: {e['seq']}\ndata: {json.dumps(e)}\n\n" if "seq" in e else f"data: {json.dumps(e)}\n\n" for e in events
    )
    return "".join(lines).encode()
