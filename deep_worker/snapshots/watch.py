"""Learning from the kernel which names have changed, so that a snapshot need not look at the others.

Linux queues an event before the call that caused it returns, so the queue is complete once a command has ended.
"""

from __future__ import annotations

import os
import sys
from collections import defaultdict

# Others, such as NFS or a folder shared with a virtual machine, can change without this kernel's knowledge.
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "bcachefs", "tmpfs", "overlay"}


class Watch:
    """If it cannot follow everything, it gives up, and each snapshot then looks at the whole workspace."""

    def __init__(self, root: bytes) -> None:
        self._folders: dict[int, bytes] = {}
        self._device = os.stat(root).st_dev
        self._inotify = None
        if sys.platform == "linux" and _is_local(os.fsdecode(root)):
            import inotify_simple

            flags = self._flags = inotify_simple.flags
            self._mask = flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | flags.CREATE | flags.DELETE
            self._mask |= flags.MOVED_FROM | flags.MOVED_TO | flags.ONLYDIR | flags.DONT_FOLLOW | flags.EXCL_UNLINK
            try:
                self._inotify = inotify_simple.INotify(nonblocking=True)
            except OSError:  # the user's limit is reached
                return

    def add(self, folder: bytes) -> None:
        """Follow a folder. Call this before listing it."""
        try:
            if self._inotify and os.lstat(folder).st_dev != self._device:
                self.close()
            elif self._inotify:
                self._folders[self._inotify.add_watch(folder, self._mask)] = folder
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            pass  # its parent tells of that, or of its end
        except OSError:
            self.close()

    def changed(self) -> dict[bytes, set[bytes]] | None:
        """Return the names that have changed since the last call, by folder, or None if that is unknown."""
        if not self._inotify:
            return None
        names, is_whole = defaultdict[bytes, set[bytes]](set), True
        for event in self._inotify.read(timeout=0):
            if event.mask & (self._flags.Q_OVERFLOW | self._flags.UNMOUNT):
                is_whole = False
            elif event.mask & self._flags.IGNORED:
                self._folders.pop(event.wd, None)
            elif event.name and event.wd in self._folders:
                names[self._folders[event.wd]].add(os.fsencode(event.name))
        return names if is_whole else None

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
        self._inotify, self._folders = None, {}


def _is_local(root: str) -> bool:
    import psutil

    mounts = [m for m in psutil.disk_partitions(all=True) if f"{root}/".startswith(os.path.join(m.mountpoint, ""))]
    return bool(mounts) and max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype in _LOCAL
