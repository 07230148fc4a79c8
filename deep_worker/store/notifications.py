"""The `notifications` table lists the entries that each address has yet to hear of. Their text is in the log alone."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from sqlite3 import Connection

COMMAND = ""  # the address of `--notify`; any other is the name of a URL


@dataclass(slots=True)
class Notification:
    thread_id: str
    seq: int
    address: str = COMMAND
    tries: int = 0
    due: float = 0.0  # of the next try

    @property
    def key(self) -> tuple[str, int, str]:
        return self.thread_id, self.seq, self.address


def add(db: Connection, thread_id: str, seq: int, address: str) -> None:
    db.execute(
        "INSERT OR IGNORE INTO notifications (thread_id, seq, address) VALUES (?, ?, ?)", (thread_id, seq, address)
    )


def waiting(db: Connection) -> list[Notification]:
    """Return them in the order of their events. A file of format 1 has no such table until it is written to."""
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'notifications'").fetchone():
        return []
    table = "SELECT *, '' AS address FROM notifications"  # format 2 lacks the column; a real one comes first
    rows = db.execute(f"SELECT thread_id, seq, address, tries, due FROM ({table}) ORDER BY id")
    return [Notification(*row) for row in rows]


def holds(db: Connection, notification: Notification) -> bool:
    query = "SELECT 1 FROM notifications WHERE thread_id = ? AND seq = ? AND address = ?"
    return bool(db.execute(query, notification.key).fetchone())


def settle(db: Connection, put_off: Iterable[Notification], done: Iterable[Notification]) -> None:
    db.executemany(
        "UPDATE notifications SET tries = ?, due = ? WHERE thread_id = ? AND seq = ? AND address = ?",
        [(one.tries, one.due, *one.key) for one in put_off],
    )
    db.executemany(
        "DELETE FROM notifications WHERE thread_id = ? AND seq = ? AND address = ?", [one.key for one in done]
    )
