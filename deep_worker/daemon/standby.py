"""If a client has already started a daemon, the service's process waits here, and takes over after a crash."""

from __future__ import annotations

import fcntl
import os
import signal
import sys
from pathlib import Path

from deep_worker.client.presence import forget_dismissal, is_dismissed, lock_folder, service_lock
from deep_worker.config.paths import Home, make_private_dir, private_opener
from deep_worker.daemon.claim import Claim


def take_over(home: Home) -> Claim | None:
    """Claim the state folder, however long that takes. Returns None if its daemon was stopped on purpose."""
    make_private_dir(home.run)
    _wait_for(service_lock(home), fcntl.LOCK_SH)
    forget_dismissal(home)
    if claim := Claim.take(home):
        return claim
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    print(f"Another process holds {home.lock}. Standing by.", file=sys.stderr, flush=True)
    if (folder := lock_folder(home, fcntl.LOCK_SH)) is not None:  # this returns once no daemon lives
        os.close(folder)
    make_private_dir(home.run)
    _wait_for(home.lock, fcntl.LOCK_EX)
    if not is_dismissed(home):
        # Start afresh: the package may have been upgraded during the wait, and old modules must not meet new ones.
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    return None


def _wait_for(lock: Path, kind: int) -> None:
    """Sleep in the kernel until the lock is ours. It is held until this program ends."""
    fcntl.flock(private_opener(str(lock), os.O_RDWR | os.O_CREAT), kind)
