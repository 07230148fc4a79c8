"""Packs hold the text of entries in compressed form. This module reads and erases them, and `packer` makes them.

A packed entry keeps only its length in `entries.data`. Its text is its `pieces` in order, each a range of bytes in a
pack. The text comes back byte for byte, so the entry's own checksum covers the packs and the pieces too.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from contextlib import suppress
from sqlite3 import Connection
from typing import Any, NamedTuple

from deep_worker.store.schema import any_text

IS_PACKED = "(data GLOB '[1-9]*')"  # any other `data` is a JSON object
LENGTH = f"(CASE WHEN {IS_PACKED} THEN CAST(data AS INTEGER) ELSE length(CAST(data AS BLOB)) END)"
_KEPT_OPEN = 8  # packs
_RESCUE_BYTES = 256


class Piece(NamedTuple):
    pack: int
    start: int
    size: int


class Unpacker:
    """This keeps the latest packs open, so use one only while no pack is erased."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._open: dict[int, bytes] = {}

    def text(self, entry_id: int, data: Any) -> Any:
        """Return an entry's JSON, given its `data` column. Damage is let through to the checksum."""
        if not (isinstance(data, str) and data.isdigit()):
            return data
        pieces = self._db.execute("SELECT pack, start, size FROM pieces WHERE entry_id = ? ORDER BY place", (entry_id,))
        return any_text(b"".join(self.read(Piece(*piece)) for piece in pieces.fetchall()))

    def read(self, piece: Piece) -> bytes:
        if not _is_sound(piece):
            return b""
        if (whole := self._open.pop(piece.pack, None)) is None:
            whole = _inflate(self._db, piece.pack)
        self._open[piece.pack] = whole
        if len(self._open) > _KEPT_OPEN:
            del self._open[next(iter(self._open))]
        return whole[piece.start : piece.start + piece.size]


def save(db: Connection, pack: int, text: bytes | bytearray) -> None:
    """Store a pack as SQLite's archives do, so that the `sqlite3` shell reads it: as it is, unless zlib shrinks it."""
    db.execute("REPLACE INTO packs VALUES (?, ?, ?)", (pack, len(text), min(text, zlib.compress(text), key=len)))


def release(db: Connection, entry_ids: Iterable[int]) -> None:
    """Erase the packed text of deleted entries, but for what other entries share."""
    freed: set[tuple[Any, ...]] = set()
    for id in entry_ids:
        freed.update(db.execute("SELECT pack, start, size FROM pieces WHERE entry_id = ?", (id,)))
        db.execute("DELETE FROM pieces WHERE entry_id = ?", (id,))
    shared = "SELECT 1 FROM pieces WHERE pack = ? AND start = ? AND size = ?"
    for pack in {piece[0] for piece in freed if _is_sound(piece) and not db.execute(shared, piece).fetchone()}:
        _scrub(db, pack)


def sweep(db: Connection) -> None:
    """Erase all packed text that no entry has. After damage, the pieces no longer tell where that is."""
    db.execute(f"DELETE FROM pieces WHERE entry_id NOT IN (SELECT id FROM entries WHERE {IS_PACKED})")
    db.execute("DELETE FROM contents WHERE pack NOT IN (SELECT id FROM packs)")
    for (pack,) in db.execute("SELECT id FROM packs").fetchall():
        _scrub(db, pack)


def _scrub(db: Connection, pack: int) -> None:
    """Put zeros where no piece points. They compress to nearly nothing, and leave every other piece in its place."""
    old = _inflate(db, pack)
    new = bytearray(len(old))
    used = db.execute("SELECT DISTINCT start, size FROM pieces WHERE pack = ?", (pack,)).fetchall()
    for start, size in filter(_is_sound, used):
        new[start : start + size] = old[start : start + size]
    for row in db.execute("SELECT start, size FROM contents WHERE pack = ?", (pack,)).fetchall():
        if _is_sound(row) and not any(new[row[0] : row[0] + 1]):
            db.execute("DELETE FROM contents WHERE pack = ? AND start = ?", (pack, row[0]))
    if not used:
        db.execute("DELETE FROM packs WHERE id = ?", (pack,))
    elif new != old:
        save(db, pack, new)


def _is_sound(numbers: Iterable[object]) -> bool:
    return all(isinstance(number, int) for number in numbers)


def _inflate(db: Connection, pack: int) -> bytes:
    """Return a pack's text. Of a damaged one, return what comes out, since the checksums tell which entries hold."""
    size, data = db.execute("SELECT size, CAST(data AS BLOB) FROM packs WHERE id = ?", (pack,)).fetchone() or (0, None)
    if not data or len(data) == size:
        return data or b""
    with suppress(zlib.error):
        return zlib.decompress(data)
    stream, parts = zlib.decompressobj(-zlib.MAX_WBITS), []  # raw, and so past zlib's two bytes of header
    with suppress(zlib.error):
        for start in range(2, len(data), _RESCUE_BYTES):
            parts.append(stream.decompress(data[start : start + _RESCUE_BYTES]))
    return b"".join(parts)
