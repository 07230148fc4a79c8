"""The `offers` table lists the approvals and questions that an ntfy topic may answer, each with its own secret."""

from __future__ import annotations

import hmac
from secrets import token_hex
from sqlite3 import Connection
from typing import Literal, NamedTuple

CODE_DIGITS = 8


class Offer(NamedTuple):
    thread_id: str
    ask_id: str
    address: str
    secret: str

    def button(self, verb: Literal["approve", "deny"]) -> str:
        """Return what a button posts. One verb's text tells nothing of the other's, so only one that was sent works."""
        return f"{verb} {self._sign(verb)[:32]}"

    @property
    def code(self) -> str:
        """The digits that start a typed reply."""
        return f"{int(self._sign('reply'), 16) % 10**CODE_DIGITS:0{CODE_DIGITS}}"

    def _sign(self, purpose: str) -> str:
        return hmac.new(self.secret.encode(), purpose.encode(), "sha256").hexdigest()


def add(db: Connection, thread_id: str, ask_id: str, address: str) -> None:
    db.execute("INSERT OR IGNORE INTO offers VALUES (?, ?, ?, ?)", (thread_id, ask_id, address, token_hex(32)))


def standing(db: Connection) -> list[Offer]:
    """A file of an older format has no such table until it is written to."""
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'offers'").fetchone():
        return []
    return [Offer(*row) for row in db.execute("SELECT thread_id, ask_id, address, secret FROM offers")]


def withdraw(db: Connection, thread_id: str, ask_id: str | None = None) -> list[str]:
    """Remove the offers of one ask, or all of a thread's, and return their addresses."""
    which = "FROM offers WHERE thread_id = ? AND ask_id = coalesce(?, ask_id)"
    if addresses := [address for (address,) in db.execute(f"SELECT DISTINCT address {which}", (thread_id, ask_id))]:
        db.execute(f"DELETE {which}", (thread_id, ask_id))
    return addresses
