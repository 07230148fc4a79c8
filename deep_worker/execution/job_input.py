"""A job's standard input: a named pipe that its keeper holds open, so that it outlasts the daemon. It blocks."""

from __future__ import annotations

import errno
import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from deep_worker.config.paths import write_private
from deep_worker.errors import Refused

SEND_SECONDS = 5.0


class JobInput:
    def __init__(self, stem: Path) -> None:
        self._pipe, self._closer, self._last_call = (Path(f"{stem}.{kind}") for kind in ("in", "close", "sent"))

    def create(self, stack: ExitStack) -> dict[str, int]:
        """Make the pipes, and return the descriptors for the keeper. `stack` closes ours."""
        os.mkfifo(self._pipe, 0o600)
        os.mkfifo(self._closer, 0o600)
        stack.callback(os.close, writer := os.open(self._pipe, os.O_RDWR))
        stack.callback(os.close, reader := os.open(self._pipe, os.O_RDONLY))
        stack.callback(os.close, closer := os.open(self._closer, os.O_RDWR))
        return {"writer": writer, "reader": reader, "closer": closer}

    def send(self, call: str, data: bytes, close: bool) -> None:
        """Send the data, unless this call has been here before, as when it is run again after a crash."""
        with suppress(FileNotFoundError):
            if self._last_call.read_text() == call:
                raise Refused("A crash cut this call off, so the input may or may not have arrived. Read the job.")
        if not self._pipe.exists():
            raise Refused("That job takes no input: it has ended, its input was closed, or it lacks stdin=true.")
        write_private(self._last_call, call)
        try:
            if (sent := _write(self._pipe, data)) < len(data):
                raise Refused(f"The job is not reading. Only {sent:,} of {len(data):,} bytes were sent.")
            if close:
                _write(self._closer, b".")
                self._pipe.unlink(missing_ok=True)
        except OSError as error:
            if error.errno in (errno.ENXIO, errno.EPIPE, errno.ENOENT):
                raise Refused("That job has ended, so it takes no more input.") from None
            raise

    def remove(self) -> None:
        for path in (self._pipe, self._closer, self._last_call):
            path.unlink(missing_ok=True)


def _write(pipe: Path, data: bytes) -> int:
    """Return how much of the data the pipe took in time."""
    sent, end = 0, time.monotonic() + SEND_SECONDS
    with open(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as file:
        while sent < len(data) and time.monotonic() < end:
            if not (count := file.write(data[sent : sent + (1 << 16)])):
                time.sleep(0.01)
            sent += count or 0
    return sent
