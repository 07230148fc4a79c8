"""Whether a daemon lives, told without its socket, which anyone may delete along with `.run/`."""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from deep_worker.config.paths import Home, try_lock
from deep_worker.errors import DeepWorkerError

if TYPE_CHECKING:
    from psutil import Process


class DaemonUnreachable(DeepWorkerError):
    """A daemon lives, but no client can speak to it."""

    def __init__(self, home: Home, pid: int | None = None) -> None:
        super().__init__(
            f"A daemon is running{f' as process {pid}' if pid else ''}, but it does not listen at {home.socket}, "
            "and its agents may still be working. Stop it with: deep-worker --shutdown"
        )


def lock_folder(home: Home, kind: int) -> int | None:
    """Lock the state folder itself until the returned descriptor closes. Only a daemon holds it exclusively."""
    descriptor = os.open(home.root, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, kind)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def folder_is_held(home: Home) -> bool:
    try:
        probe = lock_folder(home, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (FileNotFoundError, NotADirectoryError):
        return False
    if probe is not None:
        os.close(probe)
    return probe is None


def dismiss(home: Home) -> None:
    """Tell the watcher, and a service that stands by, that the daemon's end is wanted."""
    with suppress(OSError):  # a full disk must not prevent a shutdown
        _dismissal(home).touch(0o600)


def is_dismissed(home: Home) -> bool:
    return _dismissal(home).exists()


def forget_dismissal(home: Home) -> None:
    _dismissal(home).unlink(missing_ok=True)


def _dismissal(home: Home) -> Path:
    return home.run / "shut-down"


def service_lock(home: Home) -> Path:
    """The service's process holds this lock, whether it is the daemon or stands by."""
    return home.run / "service.lock"


def service_runs(home: Home) -> bool:
    if not service_lock(home).exists():
        return False
    if (lock := try_lock(service_lock(home))) is not None:
        os.close(lock)
    return lock is None


def find_daemon(home: Home) -> Process | None:
    """Search the user's processes for this state folder's daemon. This is slow, so try the socket first."""
    import psutil

    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if _serves(process := psutil.Process(pid), home):
                return process
    return None


def _serves(process: Process, home: Home) -> bool:
    if process.cmdline()[1:4] != ["-I", "-m", "deep_worker.daemon"] or process.uids().real != os.getuid():
        return False
    if os.path.isdir("/proc/self") and not os.path.samefile(f"/proc/{process.pid}/root", "/"):
        return False  # in a container, the same path is another folder
    env = process.environ()
    folder = env.get("DEEP_WORKER_HOME") or "~/.deep_worker"
    if folder.startswith("~/") and "HOME" in env:
        folder = env["HOME"] + folder[1:]
    if not os.path.isabs(folder) or Path(folder).resolve() != home.root:
        return False
    # A daemon has its listener and the pair of its event loop. A process that stands by has only its log stream.
    return len(process.net_connections("unix")) > 2
