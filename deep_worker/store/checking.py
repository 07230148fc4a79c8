"""Reading all of a database to find its damage. Nothing is changed."""

from __future__ import annotations

from contextlib import suppress
from sqlite3 import Connection, DatabaseError
from typing import NamedTuple

from deep_worker.config.paths import AgentDir
from deep_worker.store import log as sql
from deep_worker.store import tombstones
from deep_worker.store.schema import StoreError, reading
from deep_worker.store.seals import FAULTS, Damaged, is_corrupt, unseal

PLACES = {"threads": "id", "entries": "thread_id", "inbox": "thread_id", "thread_settings": "thread_id"}
_THREAD_IDS = " UNION ".join(f"SELECT {column} FROM {table}" for table, column in PLACES.items())


class Findings(NamedTuple):
    file: str  # what SQLite finds wrong with its own pages, or empty
    threads: dict[str, str]  # a message for each damaged thread


def examine(agent: AgentDir) -> Findings:
    """This raises StoreError for what is no damage that a repair could help with, such as a lock or a newer format."""
    verdict, threads = "", {}
    try:
        with reading(agent) as db:
            with suppress(DatabaseError):  # the check below says why
                threads = damaged_threads(db)
            verdict = db.execute("PRAGMA integrity_check(1)").fetchone()[0]
    except StoreError as error:
        # A changed byte in the header or the schema gives a plain SQLITE_ERROR.
        if not is_corrupt(error.__cause__) and getattr(error.__cause__, "sqlite_errorname", "") != "SQLITE_ERROR":
            raise
        verdict = str(error.__cause__)
    except UnicodeError:  # SQLite's message quotes the bad bytes
        verdict = "its schema cannot be read"
    return Findings("" if verdict == "ok" else ascii(" ".join(verdict.split()))[1:-1], threads)


def damaged_threads(db: Connection) -> dict[str, str]:
    removed = set(tombstones.ids(db))
    ids = [id for (id,) in db.execute(_THREAD_IDS) if id not in removed]
    found = {id: str(Damaged(id, "the receipt of a message")) for id in damaged_receipts(db).values()}
    return found | {id: str(damage) for id in ids if (damage := damage_of(db, id))}


def damage_of(db: Connection, thread_id: str) -> Damaged | None:
    try:
        row = sql.read_row(db, thread_id)
        if (count := sum(1 for _ in sql.read_entries(db, thread_id))) != (row.last_seq if row else 0):
            return Damaged(thread_id, "its record" if count and not row else "a part of its log")
        sql.read_settings(db, thread_id), sql.read_inbox(db, thread_id)
    except Damaged as damage:
        return damage
    return None


def damaged_receipts(db: Connection) -> dict[str, str]:
    """Return the key and the thread of each receipt that cannot be read."""
    found = {}
    for key, thread_id, answer in db.execute("SELECT key, thread_id, answer FROM receipts"):
        try:
            unseal(answer)
        except FAULTS:
            found[key] = thread_id
    return found
