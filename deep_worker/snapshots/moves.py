"""Finding the files that were moved in from where no snapshot looks. An undo would destroy their only copy."""

from __future__ import annotations

import ctypes
import os
import stat
import struct
from contextlib import suppress
from functools import cache
from typing import Any

from deep_worker.pacing import give_way
from deep_worker.snapshots.versions import Change

TICK_NS = 20_000_000  # a file's times can lag this far behind the clock
_MOVED = "it may have been moved from an ignored place, or from outside the workspace"
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX = struct.Struct("I76xqI164x")  # which fields are filled, and the time of birth


def with_doubts(changes: list[Change], seen_at: int) -> list[Change]:
    """Doubt each content that is new to the workspace, although its file is older than the last scan."""
    saved = {change.old.oid for change in changes if change.old}
    return [
        change._replace(doubt=_MOVED)
        if change.new
        and change.new.oid not in saved
        and not (change.doubt or change.is_carried)
        and _is_older(change.path, seen_at - TICK_NS)
        else change
        for change in changes
    ]


def _is_older(path: bytes, time: int) -> bool:
    """An unpacked file has an old date too, but was born just now."""
    give_way()
    with suppress(OSError):
        found = os.lstat(path)
        is_only_copy = stat.S_ISREG(found.st_mode) and found.st_nlink == 1
        return is_only_copy and found.st_mtime_ns < time and (birth(path) or 0) < time
    return False


def identity(path: bytes, found: os.stat_result) -> str:
    """Return what a folder keeps when it is renamed. Its inode alone could be that of one just deleted."""
    with suppress(OSError):
        return f"{found.st_ino:x} {birth(path) or 0:x}"
    return ""


def birth(path: bytes) -> int | None:
    """Return when a file was made, in nanoseconds, if the system tells. Python's `stat` does not on Linux."""
    answer = ctypes.create_string_buffer(_STATX.size)
    if not (statx := _statx()) or statx(_AT_FDCWD, path, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer):
        return int(getattr(os.lstat(path), "st_birthtime", 0) * 10**9) or None
    filled, seconds, nanoseconds = _STATX.unpack(answer.raw)
    return int(seconds * 10**9 + nanoseconds) if filled & _STATX_BTIME else None


@cache
def _statx() -> Any:
    return getattr(ctypes.CDLL(None), "statx", None)
