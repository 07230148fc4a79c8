"""The interface of a place where commands run."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import Protocol

from deep_worker.execution.processes import tag_argument
from deep_worker.safety.paths import Workspace

RELAUNCHES = 3  # after a false start
# This shell leads the session. It never execs, so it keeps the tag even if the command clears its environment.
_LEADER = 'shift; "$@"; exit $?'


@dataclass(slots=True)
class Launch:
    """A local process to start, whose output and exit code are the command's. Close it once it has inherited `fds`."""

    argv: list[str]
    env: dict[str, str]
    fds: list[int] = field(default_factory=list)
    # A run whose only output starts with one of these never reached the command, and a new launch may.
    false_starts: list[str] = field(default_factory=list)
    as_job: list[str] = field(default_factory=list)  # further arguments for a command that may outlive the daemon
    news: Callable[[], str] | None = None  # returns, once, what the model should know of the place; it blocks

    def tagged_argv(self, tag: str) -> list[str]:
        """Return `argv` under a shell that carries the tag. Start it in a new session."""
        return ["/bin/sh", "-c", _LEADER, "sh", tag_argument(tag), *self.argv]

    def pass_data(self, data: bytes) -> int:
        """Return a descriptor from which the process can read what may hold keys, and so must stay out of argv."""
        # Linux keeps that folder in memory. conda's Python has no `os.memfd_create`.
        with TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as nameless:
            self.fds.append(os.dup(nameless.fileno()))
        os.pwrite(self.fds[-1], data, 0)
        return self.fds[-1]

    def was_false_start(self, code: int | None, stdout: bytes | bytearray, stderr: bytes | bytearray) -> bool:
        return code == 1 and not stdout and stderr.startswith(tuple(map(os.fsencode, self.false_starts)))

    def close(self) -> None:
        while self.fds:
            os.close(self.fds.pop())

    __del__ = close  # a call that is cancelled never receives the launch that a thread made for it


class Executor(Protocol):
    confined: bool  # commands cannot reach past the workspace, so they need no approval unless there is a `gap`
    limits: str  # a sentence that tells the model what commands cannot do; empty if there are no limits

    def check(self, env: Mapping[str, str]) -> None:
        """Raise CapabilityError, with the remedy, if commands cannot run here. This blocks."""

    def gap(self, tag: str, env: Mapping[str, str], workspace: Workspace, temp: Path) -> str:
        """Say why confinement does not hold in this workspace now, or return "". Blocks and raises as `check`."""

    def launch(self, command: str, tag: str, env: Mapping[str, str], workspace: Workspace, temp: Path) -> Launch:
        """Prepare to start a command under `tag`. `temp` may hold the thread's files. Blocks and raises as `check`."""

    async def end(self, tag: str, pid: int | None = None) -> int:
        """End what was started under `tag` or `tag/...`, even by a daemon that has crashed. Returns the count.

        `pid` is the local process of a launch, if the caller holds it.
        """
