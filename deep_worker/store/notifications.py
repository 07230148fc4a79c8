"""The `notifications` table lists the entries that `--notify` has yet to tell of. Their text is in the log alone."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from sqlite3 import Connection


@dataclass(slots=True)
class Notification:
    thread_id: str
    seq: int
    tries: int = 0
    due: float = 0.0  # of the next try

    @property
    def key(self) -> tuple[str, int]:
        return self.thread_id, self.seq


def add(db: Connection, thread_id: str, seq: int) -> None:
    db.execute("INSERT OR IGNORE INTO notifications (thread_id, seq) VALUES (?, ?)", (thread_id, seq))


def waiting(db: Connection) -> list[Notification]:
    """Return them in the order of their events. A file of format 1 has no such table until it is written to."""
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'notifications'").fetchone():
        return []
    return [
        Notification(*row) for row in db.execute("SELECT thread_id, seq, tries, due FROM notifications ORDER BY id")
    ]


def holds(db: Connection, notification: Notification) -> bool:
    return bool(db.execute("SELECT 1 FROM notifications WHERE thread_id = ? AND seq = ?", notification.key).fetchone())


def settle(db: Connection, put_off: Iterable[Notification], done: Iterable[Notification]) -> None:
    db.executemany(
        "UPDATE notifications SET tries = ?, due = ? WHERE thread_id = ? AND seq = ?",
        [(one.tries, one.due, *one.key) for one in put_off],
    )
    db.executemany("DELETE FROM notifications WHERE thread_id = ? AND seq = ?", [one.key for one in done])
