"""Moving the text of entries into packs. It happens later than their commit, so that it never slows a step.

Each batch is one transaction, and an entry reads the same before and after. So the entries of an older format need no
other migration, and packing may stop at any point.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from sqlite3 import Connection
from typing import Any
from zlib import crc32

from deep_worker.store import packs
from deep_worker.store.packs import Piece, Unpacker
from deep_worker.store.schema import transaction
from deep_worker.store.seals import FAULTS, KEY, is_sealed, seal, unseal

PACK_BYTES = 64_000  # a larger pack compresses little better, and loses more to a bad byte
LEAST_BYTES = 32_000  # less than this waits for more, since it would compress poorly
SHARED_BYTES = 512  # a shorter text is not worth the rows that sharing takes
_BATCH_BYTES, _BATCH_ENTRIES = 4 * PACK_BYTES, 1000
_FREED_PAGES = 256  # by one batch
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_WAITING = "FROM entries WHERE id > (SELECT last_id FROM pack_progress) ORDER BY id"


def is_behind(db: Connection) -> bool:
    """Tell whether there is enough to pack. It only reads, and takes a file of any format."""
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'pack_progress'").fetchone():
        return True
    size = 0
    with closing(db.execute(f"SELECT {packs.LENGTH} {_WAITING}")) as lengths:
        return any((size := size + (length or 0)) >= LEAST_BYTES for (length,) in lengths)


def pack_some(db: Connection) -> bool:
    """Pack one batch if there is enough, give the freed room back, and return whether to go on."""
    if packed := is_behind(db):
        with transaction(db):
            _pack_batch(db)
    free = _free_pages(db)
    if free:  # this runs as a script, because `execute` would stop the vacuum after the first page
        db.executescript(f"PRAGMA incremental_vacuum({_FREED_PAGES})")
    return packed or 0 < _free_pages(db) < free


def _free_pages(db: Connection) -> int:
    return int(db.execute("PRAGMA freelist_count").fetchone()[0])


def _pack_batch(db: Connection) -> None:
    threads: dict[str, list[tuple[Any, ...]]] = {}
    last_id, size = 0, 0
    with closing(db.execute(f"SELECT id, thread_id, kind, seq, time, data {_WAITING} LIMIT {_BATCH_ENTRIES}")) as rows:
        for last_id, *columns, data in rows:
            with suppress(*FAULTS):  # a damaged entry stays as it is, and so does a packed one
                text = _sealed(data, columns).encode()
                threads.setdefault(columns[0], []).append((last_id, *columns, text))
                size += len(text)
            if size >= _BATCH_BYTES:
                break
    for entries in threads.values():  # each has packs of its own, so that damage to one spreads no further than it must
        pack = _OpenPack(db)
        for id, _, kind, _, _, text in entries:
            pack.add(id, _split(kind, text))
        pack.close()
    # SQLite joins emptied pages after a DELETE, but not after an UPDATE.
    moved = sorted((*entry[:-1], len(entry[-1])) for entries in threads.values() for entry in entries)
    db.executemany("DELETE FROM entries WHERE id = ?", [entry[:1] for entry in moved])
    db.executemany("INSERT INTO entries (id, thread_id, kind, seq, time, data) VALUES (?, ?, ?, ?, ?, ?)", moved)
    db.execute("UPDATE pack_progress SET last_id = ?", (last_id,))


def _sealed(text: str, columns: list[Any]) -> str:
    """An entry of format 1 gets its checksum here, since nothing else would tell of damage to its pack."""
    if is_sealed(text, *columns):
        return text
    if not isinstance(unseal(text, *columns), dict):
        raise ValueError("it is no JSON object")
    return seal(text, *columns)


def _split(kind: str, text: bytes) -> Iterator[bytes]:
    """Yield the parts of an entry. Every second one may recur in other entries: a long string, or a list of tools."""
    if kind == "toolset":
        spans = [(0, text.rindex(KEY.encode()))]
    else:
        spans = [string.span() for string in _STRING.finditer(text)]
    at = 0
    for start, end in spans:
        if end - start >= SHARED_BYTES:
            yield from (text[at:start], text[start:end])
            at = end
    yield text[at:]


class _OpenPack:
    """The pack that is being filled. Once it is full, it is stored and the next one begins."""

    def __init__(self, db: Connection) -> None:
        self._db, self._stored = db, Unpacker(db)
        # A damaged database may have pieces whose pack is lost, and they must not point into a new one.
        taken = "SELECT max(id) AS id FROM packs UNION SELECT max(pack) FROM pieces WHERE pack < 1e15"
        self._id: int = db.execute(f"SELECT coalesce(max(id), 0) + 1 FROM ({taken})").fetchone()[0]
        self._text = bytearray()

    def add(self, entry_id: int, parts: Iterator[bytes]) -> None:
        pieces: list[Piece] = []
        for number, part in enumerate(parts):
            if not part:
                continue
            piece = self._shared(part) if number % 2 else self._append(part)
            if pieces and (last := pieces[-1]).pack == piece.pack and last.start + last.size == piece.start:
                pieces[-1] = last._replace(size=last.size + piece.size)
            else:
                pieces.append(piece)
        rows = [(entry_id, place, *piece) for place, piece in enumerate(pieces)]
        self._db.executemany("INSERT INTO pieces VALUES (?, ?, ?, ?, ?)", rows)
        if len(self._text) >= PACK_BYTES:
            self.close()

    def close(self) -> None:
        if self._text:
            packs.save(self._db, self._id, self._text)
            self._id, self._text = self._id + 1, bytearray()

    def _shared(self, part: bytes) -> Piece:
        """Return where this text is stored. The bytes are compared, so a damaged copy is never shared any further."""
        key = crc32(part), len(part)
        found = self._db.execute("SELECT pack, start, size FROM contents WHERE crc = ? AND size = ? LIMIT 4", key)
        for piece in map(Piece._make, found.fetchall()):
            if self._read(piece) == part:
                return piece
        piece = self._append(part)
        self._db.execute("REPLACE INTO contents VALUES (?, ?, ?, ?)", (*piece, key[0]))
        return piece

    def _read(self, piece: Piece) -> bytes | bytearray:
        return (
            self._text[piece.start : piece.start + piece.size] if piece.pack == self._id else self._stored.read(piece)
        )

    def _append(self, part: bytes) -> Piece:
        if len(part) > PACK_BYTES:  # or each read of a small neighbour would inflate it
            self.close()
        piece = Piece(self._id, len(self._text), len(part))
        self._text += part
        if len(part) > PACK_BYTES:
            self.close()
        return piece
