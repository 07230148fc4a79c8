"""The system calls that the guard needs and Python lacks."""

from __future__ import annotations

import ctypes
import fcntl
import os
import stat
import struct
import sys
from collections.abc import Iterable

from deep_worker.execution.guard.saves import FIXED, HIDDEN

_libc = ctypes.CDLL(None, use_errno=True)
_IN_CLOSE_WRITE, _IN_MOVED_TO, _IN_CREATE = 0x8, 0x80, 0x100
_NS_GET_USERNS = 0xB701
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442  # the same on every processor
_CLONE, _EMPTY_PATH, _RECURSIVE, _BOTH_BY_DESCRIPTOR = 0x1, 0x1000, 0x8000, 0x44
_READ_ONLY, _NO_DEVICES = 0x1, 0x4


def watch(folders: Iterable[str], inotify: int | None = None) -> int | None:
    """Return a descriptor that a save in these folders makes readable, or None if there is none to be had."""
    if sys.platform != "linux":
        return None
    if inotify is None and (inotify := _libc.inotify_init1(os.O_CLOEXEC)) < 0:
        return None
    for folder in folders:
        _libc.inotify_add_watch(inotify, os.fsencode(folder), _IN_CLOSE_WRITE | _IN_MOVED_TO | _IN_CREATE)
    return inotify


def cover_again(pid: int, path: str, kind: str) -> bool:
    """Mount a cover in the sandbox of a process, and say whether that worked. It needs Linux 5.12."""
    if child := os.fork():  # there is no way back out of a namespace
        return not os.waitpid(child, 0)[1]
    try:
        mounts = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
        owner = fcntl.ioctl(mounts, _NS_GET_USERNS)
        if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
            _checked(_libc.setns(owner, 0))
        _checked(_libc.setns(mounts, 0))
        for _ in range(20):  # a file that is being saved again can be gone at any step
            try:
                _cover(path, kind)
                os._exit(0)
            except FileNotFoundError:
                if not os.path.lexists(path):
                    os._exit(0)
    finally:
        os._exit(1)


def _cover(path: str, kind: str) -> None:
    target = os.open(path, os.O_PATH | os.O_NOFOLLOW)  # by descriptor, since the command could swap it for a link
    if stat.S_ISLNK(mode := os.fstat(target).st_mode):
        raise OSError("a link cannot be covered")
    if kind == HIDDEN and stat.S_ISDIR(mode):
        _checked(_libc.mount(b"tmpfs", os.fsencode(path), b"tmpfs", ctypes.c_ulong(_READ_ONLY), None))
        return
    source = os.open(os.devnull, os.O_PATH) if kind == HIDDEN else target
    tree = _call(_OPEN_TREE, source, b"", _CLONE | _EMPTY_PATH | _RECURSIVE)
    attributes = struct.pack("4Q", _NO_DEVICES | _READ_ONLY * (kind in (HIDDEN, FIXED)), 0, 0, 0)
    _call(_MOUNT_SETATTR, tree, b"", _EMPTY_PATH | _RECURSIVE, attributes, len(attributes))
    _call(_MOVE_MOUNT, tree, b"", target, b"", _BOTH_BY_DESCRIPTOR)


def _call(*arguments: int | bytes) -> int:
    return _checked(_libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
