"""The ids of removed threads whose logs are still being deleted. Without them, such a log would look like damage."""

from __future__ import annotations

from sqlite3 import Connection


def add(db: Connection, thread_id: str) -> None:
    db.execute("INSERT OR IGNORE INTO tombstones VALUES (?)", (thread_id,))


def drop(db: Connection, thread_id: str) -> None:
    db.execute("DELETE FROM tombstones WHERE id = ?", (thread_id,))


def ids(db: Connection) -> list[str]:
    """A file of an older format may have no such table until it is written to."""
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'tombstones'").fetchone():
        return []
    return [id for (id,) in db.execute("SELECT id FROM tombstones")]
