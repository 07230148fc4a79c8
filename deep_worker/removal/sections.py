"""Finding and dropping the sections of a summary file, without holding the file in memory."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterable
from datetime import datetime
from math import inf
from pathlib import Path
from typing import NamedTuple

from deep_worker.config.paths import private_opener, sync_dir, sync_file
from deep_worker.store.summaries import HEADING

_HEADING = HEADING.encode()
_CHUNK_BYTES = 1 << 20


class Section(NamedTuple):
    time: float  # infinite if the heading has no valid time, so that the section is never pruned
    start: int
    end: int


def scan(path: Path, size: int) -> list[Section]:
    """Return the sections in the first `size` bytes."""
    times, starts = [], []
    with open(path, "rb") as file:
        offset = file.seek(len(BOM_UTF8) if file.read(len(BOM_UTF8)) == BOM_UTF8 else 0)
        at_line_start = True
        while offset < size and (line := file.readline(_CHUNK_BYTES)):
            if at_line_start and line.startswith(_HEADING):
                times.append(_time(line[len(_HEADING) :]))
                starts.append(offset)
            offset += len(line)
            at_line_start = line.endswith(b"\n")
    return list(map(Section, times, starts, [*starts[1:], size]))


def temporary(path: Path) -> Path:
    return path.with_name(path.name + ".tmp")


def drop(path: Path, sections: Iterable[Section]) -> None:
    """Rewrite the file without these sections. A crash leaves the old text or the new."""
    try:
        with open(path, "rb") as old, open(temporary(path), "wb", opener=private_opener) as new:
            size = os.fstat(old.fileno()).st_size
            for _, start, end in (*sections, Section(inf, size, size)):
                while chunk := old.read(min(_CHUNK_BYTES, start - old.tell())):
                    new.write(chunk)
                old.seek(end)
            new.flush()
            sync_file(new.fileno())
        os.replace(temporary(path), path)
    finally:
        temporary(path).unlink(missing_ok=True)
    sync_dir(path.parent)


def _time(text: bytes) -> float:
    try:
        return datetime.fromisoformat(text.decode().strip().upper()).timestamp()
    except (ValueError, OverflowError):
        return inf
