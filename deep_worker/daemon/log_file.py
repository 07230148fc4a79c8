"""`daemon.log` is the daemon's stderr, and that of some of its children."""

from __future__ import annotations

import os
from contextlib import suppress

from deep_worker.config.paths import Home, private_opener

MAX_BYTES = 5_000_000


def attach(home: Home) -> None:
    with open(home.daemon_log, "ab", opener=private_opener) as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)


def needs_care(home: Home) -> bool:
    return not _is_attached(home) or os.fstat(2).st_size > MAX_BYTES


def tend(home: Home) -> None:
    """Make the file again if it was deleted or moved, and rotate it if it is full."""
    if not _is_attached(home):
        attach(home)
    if os.fstat(2).st_size <= MAX_BYTES:
        return
    # It is copied and emptied, not renamed: a child that has it open would go on filling the renamed file.
    with (
        suppress(OSError),  # on a full disk, emptying it matters more than the copy
        open(home.daemon_log, "rb") as log,
        open(f"{home.daemon_log}.1", "wb", opener=private_opener) as copy,
    ):
        log.seek(-MAX_BYTES, os.SEEK_END)
        copy.write(log.read(MAX_BYTES))
        copy.write(log.read(MAX_BYTES // 10))  # what came meanwhile
    os.ftruncate(2, 0)


def _is_attached(home: Home) -> bool:
    try:
        return os.path.samestat(home.daemon_log.stat(), os.fstat(2))
    except FileNotFoundError:
        return False
