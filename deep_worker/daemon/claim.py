"""A daemon's claim on its state folder: the locks and the socket, which it renews if they are deleted."""

from __future__ import annotations

import fcntl
import os
import socket
from pathlib import Path

from deep_worker.client.presence import lock_folder
from deep_worker.client.transport import at_socket
from deep_worker.config.paths import Home, make_private_dir, try_lock


class Claim:
    """The folder's lock keeps other daemons out. The lock file also keeps out commands that work with no daemon.

    Both are held until this process ends.
    """

    def __init__(self, home: Home, folder: int, lock: int) -> None:
        self.home, self._folder, self._lock = home, folder, lock
        self._bound: os.stat_result | None = None

    @classmethod
    def take(cls, home: Home) -> Claim | None:
        """Return None if another process holds either lock."""
        if (lock := try_lock(home.lock)) is None:
            return None
        if (folder := lock_folder(home, fcntl.LOCK_EX | fcntl.LOCK_NB)) is None:
            os.close(lock)
            return None
        return cls(home, folder, lock)

    def has_folder(self) -> bool:
        return _is_at(self.home.root, os.fstat(self._folder))

    def has_socket(self) -> bool:
        return self._bound is not None and _is_at(self.home.socket, self._bound)

    def renew_lock(self) -> None:
        if not _is_at(self.home.lock, os.fstat(self._lock)) and (lock := try_lock(self.home.lock)) is not None:
            self._lock = lock

    def listen(self) -> socket.socket:
        make_private_dir(self.home.run)
        self.home.socket.unlink(missing_ok=True)  # we hold the folder, so it is stale
        listener = socket.socket(socket.AF_UNIX)
        try:
            at_socket(self.home.socket, listener.bind)
            self.home.socket.chmod(0o600)
            listener.listen(1024)
            self._bound = self.home.socket.stat()
        except OSError:
            listener.close()
            raise
        return listener


def _is_at(path: Path, known: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.stat(), known)
    except (FileNotFoundError, NotADirectoryError):
        return False
