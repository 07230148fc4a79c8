"""Each stored JSON object ends in a checksum, since most changed bytes would still parse and then mean something else.

The checksum also covers the other columns of its row. Format 1 wrote none, so an object without one is accepted.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from zlib import crc32

from deep_worker.errors import DeepWorkerError

KEY = "##"
_MARK = f'"{KEY}":"'
_TAIL = len('01234567"}')
# What reading changed bytes can raise.
FAULTS = (ValueError, TypeError, LookupError, AttributeError, OverflowError)


class Damaged(DeepWorkerError):
    """A part of one thread cannot be read. Other threads are not affected."""

    def __init__(self, thread_id: object, part: str) -> None:
        super().__init__(
            f"Thread {ascii(str(thread_id)[:40])[1:-1]} is damaged: {part} cannot be read. "
            "Save the rest of it with: deep-worker --doctor --repair"
        )


def is_corrupt(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


@contextmanager
def naming(thread_id: str, part: str) -> Iterator[None]:
    """Blame the thread for whatever cannot be read in this block."""
    try:
        yield
    except FAULTS as error:
        raise Damaged(thread_id, part) from error
    except sqlite3.DatabaseError as error:
        if is_corrupt(error):
            raise Damaged(thread_id, part) from error
        raise


def seal(text: str, *columns: object) -> str:
    """Add the checksum to the text of a JSON object."""
    head = f"{text[:-1]}{',' * (text != '{}')}{_MARK}"
    return f'{head}{_checksum(head, columns)}"}}'


def is_sealed(text: str, *columns: object) -> bool:
    """Return whether the text has a checksum, and raise ValueError if that is wrong."""
    head = text[:-_TAIL]
    if not head.endswith(_MARK):
        return False
    if text[-_TAIL:] != f'{_checksum(head, columns)}"}}':
        raise ValueError("the checksum is wrong")
    return True


def unseal(text: str, *columns: object) -> dict[str, Any]:
    """Return the object without its checksum. This raises one of `FAULTS` for damage."""
    data: dict[str, Any] = json.loads(text)
    if is_sealed(text, *columns):
        del data[KEY]
    elif any("#" in name for name in data):
        raise ValueError("the checksum is broken")
    else:
        _checksum(text, columns)  # which fails for bytes that are not UTF-8
    return data


def _checksum(head: str, columns: tuple[Any, ...]) -> str:
    # SQLite gives a whole number back as an int or a float, by the type of its column.
    plain = [value if isinstance(value, str) else "" if value is None else (value + 0.0).hex() for value in columns]
    return f"{crc32((chr(0).join(plain) + head).encode()):08x}"
