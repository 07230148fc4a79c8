"""Bringing the daemon back after a crash.

The daemon holds a pipe to a sleeping shell, the watcher. It writes a line there when it is told to end. If the pipe
closes without one, the daemon has died, and the watcher runs this module.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from deep_worker.client import presence
from deep_worker.client.transport import Client
from deep_worker.config.file import Env
from deep_worker.config.paths import Home, iso, private_opener
from deep_worker.errors import DeepWorkerError

MAX_RESTARTS = 5  # in a row, which is more than the daemon needs to pause a thread that keeps crashing it
STEADY_SECONDS = 60  # a daemon that lives this long ends the row
_SERVICE_SECONDS = 1  # a service that stands by lets go of its lock for a moment as it takes over
_RETRY_SECONDS = 2


class Watcher:
    """The daemon's side. `restarts` is the number of restarts in a row that led to this daemon."""

    def __init__(self, env: Env, restarts: int) -> None:
        self._env = env
        self._command = [sys.executable, "-I", "-m", __name__, str(restarts), str(time.monotonic())]
        self._pid, self._pipe, self._released = 0, -1, False

    def ensure(self) -> None:
        """Start the watcher, or another if it was killed. Raises OSError."""
        if self._released or self._lives():
            return
        if self._pipe >= 0:
            stale, self._pipe = self._pipe, -1
            os.close(stale)
        theirs, self._pipe = os.pipe()
        try:
            argv = ["sh", "-c", 'read -r line || exec "$@"', "deep-worker-watcher", *self._command]
            actions = [(os.POSIX_SPAWN_DUP2, theirs, 0)]
            # In a process group of its own, it outlasts a kill of the daemon's group.
            self._pid = os.posix_spawn("/bin/sh", argv, self._env, file_actions=actions, setpgroup=0)
        finally:
            os.close(theirs)
            if self._released:  # a signal came meanwhile
                self.release()

    def release(self) -> None:
        """Let the daemon stay down, however it ends from now on. A signal handler may call this."""
        self._released = True
        with suppress(OSError):
            os.write(self._pipe, b"\n")

    def _lives(self) -> bool:
        with suppress(ChildProcessError):
            if self._pid and not os.waitpid(self._pid, os.WNOHANG)[0]:
                return True
        self._pid = 0
        return False


def revive(home: Home, restarts: int, lived: float) -> None:
    """Start a daemon in place of one that died after `lived` seconds, unless that is unwanted or of no use."""
    restarts = 0 if lived >= STEADY_SECONDS else restarts
    if presence.service_lock(home).exists():
        time.sleep(_SERVICE_SECONDS)
    client = Client(home)
    while home.root.is_dir() and not presence.is_dismissed(home) and not presence.service_runs(home):
        if answers(client):  # a command was quicker
            return None
        if restarts >= MAX_RESTARTS:
            return _give_up(home)
        restarts += 1
        try:
            return client.start_daemon(f"--restarts={restarts}")
        except (DeepWorkerError, OSError):
            time.sleep(_RETRY_SECONDS)
    return None


def answers(client: Client) -> bool:
    """A daemon that is still dying holds its lock and its socket, so only an answer shows that one lives."""
    try:
        return bool(client.health())
    except (DeepWorkerError, OSError):
        return False


def _give_up(home: Home) -> None:
    with suppress(OSError):  # the file is empty, so that a full disk does not prevent it
        _mark(home).touch(0o600)
        with open(home.daemon_log, "a", opener=private_opener) as log:
            print(crash_loop(home), file=log)


def crash_loop(home: Home) -> str | None:
    """Explain why the daemon stays down, if it does so because it kept crashing."""
    try:
        since = iso(_mark(home).stat().st_mtime)
    except OSError:
        return None
    if presence.is_dismissed(home):
        return None
    return (
        f"The daemon crashed again after {MAX_RESTARTS} restarts in a row, and has been left down since {since}. "
        f"Look for the cause in {home.daemon_log}, then start it with: deep-worker NAME"
    )


def forget_crash_loop(home: Home) -> None:
    _mark(home).unlink(missing_ok=True)


def _mark(home: Home) -> Path:
    return home.run / "crash-loop"


if __name__ == "__main__":
    revive(Home(), int(sys.argv[1]), time.monotonic() - float(sys.argv[2]))
