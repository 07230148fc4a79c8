"""Reading a file without waiting for a disk. The event loop may do that, and it costs less than a hop to a thread."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from pathlib import Path


def cached_start(real: Path | str, most: int, local: Path) -> bytes:
    """Return up to `most` bytes of a plain file from Linux's cache. Raises BlockingIOError if they are not there.

    The file must be on the file system of the folder `local`. On a remote one, even opening a file can be slow.
    """
    if hasattr(os, "RWF_NOWAIT"):  # only on Linux, and not in conda's Python
        with suppress(OSError):
            found = os.stat(real)
            if stat.S_ISREG(found.st_mode) and found.st_dev == os.stat(local).st_dev:
                handle, start = os.open(real, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), bytearray(most)
                try:
                    size = os.preadv(handle, [start], 0, os.RWF_NOWAIT)
                finally:
                    os.close(handle)
                if size == min(found.st_size, most):
                    return bytes(start[:size])
    raise BlockingIOError
