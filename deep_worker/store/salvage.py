"""Copying the rows that can still be read out of a database with damaged pages, into a new one."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from sqlite3 import Connection, DatabaseError, IntegrityError, connect
from typing import Any

from deep_worker.config.paths import AgentDir
from deep_worker.store.schema import PAGE_BYTES, VERSION, any_text, migrate, open_for_writing, transaction

_UNREADABLE = (DatabaseError, UnicodeError, MemoryError)
# The search indexes are left out, since they are made again from the log.
_TABLES = """
    SELECT name, sql LIKE '%WITHOUT ROWID' FROM sqlite_master WHERE type = 'table'
    AND name NOT LIKE 'search%' AND name NOT LIKE 'vector%' AND name NOT LIKE 'sqlite%' AND name != 'pack_progress'
"""
_PAGE_COUNT_AT = 28  # in the file's header. If it is zero, SQLite goes by the size of the file
_OLDER_PAGE_BYTES = 16384  # of a file that was made in format 1 or 2
_ROOT = b"\1\0\0\0\0"  # the second page maps the others, and begins with this once for each table and index
_FURTHEST_GUESS = 100_000  # row ids to try past the last one known, when the end of a table is unknown


def salvage(kept: Path, fresh: AgentDir) -> list[str]:
    """Fill the new agent's database from the copy `kept`. Return the tables that could not be read to their end."""
    open_for_writing(fresh).close()
    with closing(_open_leniently(kept, fresh)) as old, closing(open_for_writing(fresh)) as new, transaction(new):
        known = {name for (name,) in _rows(old, "SELECT name FROM sqlite_master")[0]}
        # The log comes first, as it names the threads to look for in the other tables.
        tables = sorted(new.execute(_TABLES), key=lambda table: table[0] != "entries")
        return [name for name, keyed in tables if name in known and not _copy(old, new, name, keyed)]


def _open_leniently(kept: Path, fresh: AgentDir) -> Connection:
    scratch = fresh.path / "old.db"
    for graft in (False, True):
        for suffix in ("", "-wal"):
            with suppress(FileNotFoundError):
                shutil.copy(f"{kept}{suffix}", f"{scratch}{suffix}")
        with open(scratch, "r+b") as file:
            if graft:
                page = _first_page(file.read(2 * _OLDER_PAGE_BYTES))
                file.seek(0)
                file.write(page)
            file.seek(_PAGE_COUNT_AT)
            file.write(bytes(4))
        db = connect(scratch, isolation_level=None)
        db.text_factory = any_text
        _rows(db, "PRAGMA cell_size_check = ON")
        if graft or _has_schema(db):
            break
        db.close()
    return db


def _empty(version: int, page_bytes: int = PAGE_BYTES) -> closing[Connection]:
    db = connect(":memory:", isolation_level=None)
    db.executescript(f"PRAGMA page_size = {page_bytes}; PRAGMA auto_vacuum = INCREMENTAL")
    migrate(db, 0, version)
    return closing(db)


def _first_page(start: bytes) -> bytes:
    """Return the header and the schema for a file that begins so. They are the same in every file of one format."""
    size = _OLDER_PAGE_BYTES if start.startswith(_ROOT * 8, _OLDER_PAGE_BYTES) else PAGE_BYTES
    with _empty(VERSION, size) as db:
        roots = db.execute("SELECT count(*) FROM sqlite_master WHERE rootpage").fetchone()[0]
    is_older = size == _OLDER_PAGE_BYTES and not start.startswith(_ROOT * roots, size)
    with _empty(1 if is_older else VERSION, size) as db:  # the tables that format 2 added have no fixed place
        return db.serialize()[:size]


def _has_schema(db: Connection) -> bool:
    query = "SELECT name, rtrim(sql, char(10, 32)) FROM sqlite_master"
    found, whole = _rows(db, query)
    known: set[tuple[str, str]] = set()
    for version in range(1, VERSION + 1):
        with _empty(version) as empty:
            known.update(empty.execute(query))
    return whole and bool(found) and set(found) <= known


def _rows(db: Connection, query: str, *parameters: object) -> tuple[list[Any], bool]:
    """Return the rows up to the first failure, and whether there was none."""
    rows: list[Any] = []
    try:
        rows.extend(db.execute(query, parameters))
    except _UNREADABLE:
        return rows, False
    return rows, True


def _copy(old: Connection, new: Connection, table: str, keyed: bool) -> bool:
    columns = ", ".join(name for (name,) in _rows(old, "SELECT name FROM pragma_table_info(?)", table)[0])
    target = f"{table} ({columns})"  # an older format may have fewer
    try:
        whole = _insert(new, target, _scan(old, table))
    except _Unread:
        for query, *parameters in _by_key(new, table) if keyed else _by_row_id(old, new, table):
            _insert(new, target, _rows(old, query, *parameters)[0])
        return False
    return whole


class _Unread(Exception):
    """The old database failed, as opposed to the new one, whose failure must end the repair."""


def _insert(new: Connection, target: str, rows: Iterable[Sequence[Any]]) -> bool:
    """Return whether every row was fit to store."""
    whole = True
    for row in rows:
        # Bytes that are not UTF-8 go in as they are, so that their checksum still tells of them.
        marks = ", ".join("CAST(? AS TEXT)" if isinstance(value, str) else "?" for value in row)
        values = [value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value for value in row]
        try:
            new.execute(f"INSERT INTO {target} VALUES ({marks})", values)
        except IntegrityError:
            whole = False
    return whole


def _scan(old: Connection, table: str) -> Iterator[Sequence[Any]]:
    try:
        yield from old.execute(f"SELECT * FROM {table} NOT INDEXED")
    except _UNREADABLE as error:
        raise _Unread from error


def _by_row_id(old: Connection, new: Connection, table: str) -> Iterator[tuple[Any, ...]]:
    """Ask for each later row by itself, which gets past a bad page."""
    reached = new.execute(f"SELECT coalesce(max(rowid), 0) FROM {table}").fetchone()[0]
    ends = _rows(old, "SELECT seq FROM sqlite_sequence WHERE name = ?", table)[0]
    ends += _rows(old, f"SELECT max(rowid) FROM {table}")[0]
    end = min((end for (end,) in ends if isinstance(end, int) and end >= reached), default=reached + _FURTHEST_GUESS)
    for id in range(reached + 1, min(end, reached + 100 * _FURTHEST_GUESS) + 1):
        yield f"SELECT * FROM {table} WHERE rowid = ?", id


def _by_key(new: Connection, table: str) -> Iterator[tuple[Any, ...]]:
    """Read from the far end, and then ask for each known thread or entry."""
    key = new.execute("SELECT name FROM pragma_table_info(?) WHERE pk = 1", (table,)).fetchone()[0]
    yield (f"SELECT * FROM {table} ORDER BY {key} DESC",)
    for (id,) in new.execute(f"SELECT DISTINCT {'id' if key == 'entry_id' else 'thread_id'} FROM entries").fetchall():
        yield f"SELECT * FROM {table} WHERE {key} = ?", id
