"""Spare the tests the wait for the drive, which on a busy machine can hold up every worker for seconds.

Only a power cut could show the difference, and `tests/chaos/disk.py` plays those from the calls that a program makes
to the C library. Its programs start anew, so they make every such call.
"""

import ctypes
import os
import platform
import struct
import sys
import tempfile

_FDATASYNC = {"x86_64": 75, "aarch64": 83}
_PR_SET_SECCOMP, _MODE_FILTER = 22, 2
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_SUCCEED_UNDONE, _ALLOW = 0x0005_0000, 0x7FFF_0000


def skip_fsync():
    """Do so in this process and its forks. A file system that a test has mounted may refuse it, so is still asked."""
    fsync, usual = os.fsync, os.stat(tempfile.gettempdir()).st_dev
    os.fsync = lambda descriptor: None if os.fstat(descriptor).st_dev == usual else fsync(descriptor)


def skip_fdatasync():
    """SQLite's call then returns at once, here and in all children. It takes root on Linux, or else nothing changes."""
    if sys.platform != "linux" or not (call := _FDATASYNC.get(platform.machine())):
        return
    steps = [(_LOAD, 0, 0, 0), (_JUMP_IF_EQUAL, 0, 1, call), (_RETURN, 0, 0, _SUCCEED_UNDONE), (_RETURN, 0, 0, _ALLOW)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    ctypes.CDLL(None).prctl(_PR_SET_SECCOMP, _MODE_FILTER, struct.pack("HP", len(steps), ctypes.addressof(program)))
