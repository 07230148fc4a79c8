"""Find and end local processes by a tag in their environment or arguments. This works after a crash too."""

from __future__ import annotations

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import psutil

TAG_VARIABLE = "DEEP_WORKER_CALL"
_ARGUMENT = "deep-worker-call:"
GRACE = 1.0  # seconds from TERM to KILL
_KILL_WAIT = 3.0  # seconds to wait after KILL, which cannot end a process that is stuck in the kernel
_BEAT = 0.1  # the most seconds between two looks at the processes
_pool = ThreadPoolExecutor(256, "ending")  # these threads mostly sleep, so they are not taken from the shared pool


def tag_argument(tag: str) -> str:
    """Return the argument that tags a process that we start. macOS hides the environment of system programs.

    It counts only as `argv[4]`, so that a command which merely mentions it is left alone.
    """
    return _ARGUMENT + tag


async def end_processes(tag: str, pid: int | None = None) -> int:
    """End `pid` and every process tagged `tag` or `tag/...`, with its session and children. Returns how many."""
    # Shielded, so that a second cancellation cannot drop it while it waits for a thread.
    return await asyncio.shield(asyncio.get_running_loop().run_in_executor(_pool, _end, tag, pid)) if tag else 0


def _end(prefix: str, pid: int | None) -> int:
    import psutil

    me = psutil.Process()
    spared = {me.pid, *(parent.pid for parent in me.parents())}
    seen: set[psutil.Process] = set()
    sessions: set[int] = set()
    started: set[psutil.Process] = set()
    if pid:
        with suppress(psutil.Error):
            started.add(psutil.Process(pid))
    start = due = time.monotonic()
    while True:
        found, sessions = _find(_TABLE.since(due), prefix, seen | started, sessions, spared)
        waited = time.monotonic() - start
        if not found or waited > GRACE + _KILL_WAIT:
            return len(seen)
        for process in found:
            # psutil compares start times first, so a reused pid gets no signal.
            with suppress(psutil.Error):
                if waited >= GRACE:
                    process.kill()
                elif process not in seen:
                    process.terminate()
                    process.send_signal(signal.SIGCONT)
        seen.update(found)
        now = time.monotonic()
        # All calls that wait look again on the same beat, so that one scan serves them.
        due = min(now + 0.005 + waited, now - now % _BEAT + _BEAT)
        time.sleep(due - now)


class _Row(NamedTuple):
    process: psutil.Process
    parent: int
    session: int
    tags: list[str]


class _Table:
    """The live processes. After a crash many calls are ended at once, so those that wait together share one scan."""

    def __init__(self) -> None:
        self._lock, self._began, self._rows = threading.Lock(), 0.0, dict[int, _Row]()

    def since(self, moment: float) -> dict[int, _Row]:
        """Return a scan that began after this moment."""
        import psutil

        with self._lock:
            if self._began <= moment:
                self._began = time.monotonic()
                self._rows = {pid: row for pid in psutil.pids() if (row := _row(pid))}
            return self._rows


_TABLE = _Table()


def _row(pid: int) -> _Row | None:
    import psutil

    with suppress(psutil.Error, OSError):
        if not (session := os.getsid(pid)) and os.getsid(0):  # a kernel thread, which is in no session
            return None
        process = psutil.Process(pid)
        with process.oneshot():
            if process.status() != psutil.STATUS_ZOMBIE:
                return _Row(process, process.ppid(), session, _tags(process))
    return None


def _tags(process: psutil.Process) -> list[str]:
    import psutil

    tags = []
    with suppress(psutil.Error, OSError):
        tags += [word.removeprefix(_ARGUMENT) for word in process.cmdline()[4:5] if word.startswith(_ARGUMENT)]
    with suppress(psutil.Error, OSError):
        tags += filter(None, [process.environ().get(TAG_VARIABLE)])
    return tags


def _find(
    rows: dict[int, _Row], prefix: str, seen: set[psutil.Process], sessions: set[int], spared: set[int]
) -> tuple[list[psutil.Process], set[int]]:
    """Return the live processes of this tag and their sessions. `seen` and `sessions` come from earlier scans."""
    table = {pid: row for pid, row in rows.items() if pid not in spared}
    ours = {
        pid
        for pid, row in table.items()
        if row.process in seen or any(f"{tag}/".startswith(f"{prefix}/") for tag in row.tags)
    }
    foreign = {0, os.getsid(0), *spared}
    while True:
        # A session whose live leader is not ours is left alone, even if one of our processes is in it.
        sessions = {
            session
            for session in sessions | {table[pid].session for pid in ours}
            if session not in foreign and (session in ours or session not in table)
        }
        more = {pid for pid, row in table.items() if row.parent in ours or row.session in sessions}
        if more <= ours:
            return [table[pid].process for pid in ours], {table[pid].session for pid in ours} & sessions
        ours |= more
