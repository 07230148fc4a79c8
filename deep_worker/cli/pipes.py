"""What can be known about the pipe on stdin."""

from __future__ import annotations

import os
import stat
from contextlib import suppress


def is_output_of_a_command() -> bool:
    """Say whether stdin is the stdout of a live process, as in a shell's pipeline. Only Linux shows that."""
    pipe = os.fstat(0)
    for pid in os.listdir("/proc") if stat.S_ISFIFO(pipe.st_mode) and os.path.isdir("/proc") else ():
        with suppress(OSError):
            if pid.isdigit() and os.path.samestat(os.stat(f"/proc/{pid}/fd/1"), pipe):
                return True
    return False
