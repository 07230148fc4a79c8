"""The ids of removed threads whose logs are still being deleted. Without them, such a log would look like damage.

The table is made by the first removal, so a database that never had one lacks it.
"""

from __future__ import annotations

from sqlite3 import Connection

CREATE = "CREATE TABLE IF NOT EXISTS tombstones (id TEXT PRIMARY KEY) WITHOUT ROWID"


def add(db: Connection, thread_id: str) -> None:
    db.execute(CREATE)
    db.execute("INSERT OR IGNORE INTO tombstones VALUES (?)", (thread_id,))


def drop(db: Connection, thread_id: str) -> None:
    db.execute("DELETE FROM tombstones WHERE id = ?", (thread_id,))


def ids(db: Connection) -> list[str]:
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'tombstones'").fetchone():
        return []
    return [id for (id,) in db.execute("SELECT id FROM tombstones")]
