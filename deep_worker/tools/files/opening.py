"""Opening a file that may turn out to be anything."""

from __future__ import annotations

import io
import os
import stat
from pathlib import Path

from deep_worker.tools.base import ToolError

SNIFF = 8192


def open_regular(path: Path | str, shown: str) -> io.BufferedReader:
    """Open a plain file. A FIFO would block for ever, and opening a device can act on it."""
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        raise ToolError(f"{shown} is a folder. List it with ls.")
    if not stat.S_ISREG(mode):
        raise ToolError(f"{shown} is a pipe, socket or device, not a regular file.")
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOFOLLOW))


def read_up_to(file: io.BufferedReader, most: int) -> bytes:
    """Read as `file.read(most)` does, without setting aside that much memory for a small file."""
    expected = min(os.fstat(file.fileno()).st_size + 1, most)
    data = file.read(expected)
    return data + file.read(most - expected) if len(data) == expected else data
