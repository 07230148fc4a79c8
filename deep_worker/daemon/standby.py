"""If a client has already started a daemon, the service's process waits here, and takes over after a crash."""

from __future__ import annotations

import fcntl
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from deep_worker.client.presence import lock_folder
from deep_worker.config.paths import Home, make_private_dir, private_opener
from deep_worker.daemon.claim import Claim


def take_over(home: Home) -> Claim | None:
    """Claim the state folder, however long that takes. Returns None if its daemon was stopped on purpose."""
    _wait_for(make_private_dir(home.run) / "service.lock", fcntl.LOCK_SH)  # tells --doctor that the service runs
    forget_dismissal(home)
    if claim := Claim.take(home):
        return claim
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    print(f"Another process holds {home.lock}. Standing by.", file=sys.stderr, flush=True)
    if (folder := lock_folder(home, fcntl.LOCK_SH)) is not None:  # this returns once no daemon lives
        os.close(folder)
    make_private_dir(home.run)
    _wait_for(home.lock, fcntl.LOCK_EX)
    if not _dismissal(home).exists():
        # Start afresh: the package may have been upgraded during the wait, and old modules must not meet new ones.
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    return None


def dismiss(home: Home) -> None:
    """Tell a process that stands by that this daemon's end is wanted."""
    with suppress(OSError):  # a full disk must not prevent a shutdown
        _dismissal(home).touch(0o600)


def forget_dismissal(home: Home) -> None:
    _dismissal(home).unlink(missing_ok=True)


def _dismissal(home: Home) -> Path:
    return home.run / "shut-down"


def _wait_for(lock: Path, kind: int) -> None:
    """Sleep in the kernel until the lock is ours. It is held until this program ends."""
    fcntl.flock(private_opener(str(lock), os.O_RDWR | os.O_CREAT), kind)
