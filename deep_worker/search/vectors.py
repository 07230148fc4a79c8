"""The `vectors` table holds embeddings of an agent's messages. They are added in the background, all by one model."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from contextlib import closing
from sqlite3 import Connection
from typing import NamedTuple

from deep_worker.search.index import GAP, indexed_text
from deep_worker.store.packs import Unpacker

_BATCH_ENTRIES = 50
_BATCH_CHARS = 5000
_SCAN_ROWS = 2048


class Position(NamedTuple):
    """This is a place in the log: an entry, and an offset in its text."""

    entry_id: int
    start: int  # in characters


class Query(NamedTuple):
    model: str  # the embedding model's fingerprint
    similarities: Callable[[Sequence[bytes]], list[float]]
    floor: float  # a passage that is less similar than this is not a hit


def embedded_text(kind: str, data: str) -> str:
    return indexed_text(kind, data).replace(GAP, "")


def pending(db: Connection, model: str) -> tuple[Position, list[tuple[int, str]]]:
    """Return where embedding stopped, and the ids and texts of the next few entries. A new model starts over."""
    row = db.execute("SELECT entry_id, start FROM vector_progress WHERE model = ?", (model,)).fetchone()
    position = Position(*row) if row else Position(0, 0)
    texts, size, unpacker = [], 0, Unpacker(db)
    query = "SELECT id, kind, data FROM entries WHERE id >= ? ORDER BY id LIMIT ?"
    with closing(db.execute(query, (position.entry_id, _BATCH_ENTRIES))) as rows:
        for id, kind, data in rows:
            texts.append((id, embedded_text(kind, unpacker.text(id, data))))
            size += len(texts[-1][1])
            if size >= _BATCH_CHARS:
                break
    return position, texts


def save(db: Connection, model: str, vectors: Sequence[tuple[Position, bytes]], end: Position) -> None:
    """Store vectors, inside the caller's transaction. Those of a thread removed since `pending` are dropped."""
    if not db.execute("SELECT 1 FROM vector_progress WHERE model = ?", (model,)).fetchone():
        db.execute("DELETE FROM vectors")
    db.executemany(
        "INSERT OR REPLACE INTO vectors SELECT thread_id, id, ?, ? FROM entries WHERE id = ?",
        [(place.start, vector, place.entry_id) for place, vector in vectors],
    )
    db.execute("UPDATE vector_progress SET model = ?, entry_id = ?, start = ?", (model, *end))


def nearest(db: Connection, query: Query, limit: int) -> dict[int, int]:
    """Return the ids of related entries, the nearest first, each with the start of its best passage."""
    if not db.execute("SELECT 1 FROM vector_progress WHERE model = ?", (query.model,)).fetchone():
        return {}
    best: dict[int, tuple[float, int]] = {}
    cursor = db.execute("SELECT entry_id, start, vector FROM vectors")
    while rows := cursor.fetchmany(_SCAN_ROWS):
        for (id, start, _), score in zip(rows, query.similarities([row[2] for row in rows]), strict=True):
            if score >= query.floor:
                best[id] = max(best.get(id, (score, start)), (score, start))
    return {id: best[id][1] for id in heapq.nlargest(limit, best, key=lambda id: (best[id][0], id))}
