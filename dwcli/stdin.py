"""Text from stdin: in place of a `-`, or piped in beside a task."""

from __future__ import annotations

import os
import select
import stat
import sys
import time

from deep_worker.cli.output import note
from deep_worker.cli.pipes import is_output_of_a_command
from deep_worker.errors import DeepWorkerError, Refused

MAX_BYTES = 8_000_000
QUIET_SECONDS = 2  # after this long a silence, a pipe that no command writes to is taken to be merely left open
PIPELINE_SECONDS = 600  # the longest wait for the end of a command that does write to it


def read_stdin() -> str:
    return _decode(sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b"")


class PipedInput:
    """What a pipe or a file on stdin holds. CI runners and parent programs often leave a pipe open for good."""

    def __init__(self) -> None:
        self._left_open = False

    def read(self) -> str:
        if not sys.stdin or stat.S_ISCHR(os.fstat(0).st_mode):  # closed, a terminal or /dev/null
            return ""
        raw, deadline, in_pipeline = bytearray(), time.monotonic() + PIPELINE_SECONDS, False
        while len(raw) <= MAX_BYTES:
            if time.monotonic() > deadline:
                raise Refused(
                    f"stdin has not ended after {PIPELINE_SECONDS} s, so nothing was sent. "
                    "Save the input to a file first, or add < /dev/null to send the task alone."
                )
            if _readable(QUIET_SECONDS):
                if not (chunk := os.read(0, 1 << 16)):
                    break
                raw += chunk
            elif is_output_of_a_command():
                if not in_pipeline:
                    note("Waiting for the command that writes to stdin to end.")
                in_pipeline = True
            elif not _readable(0):  # the command may have ended during the search for it
                self._left_open = True
                sent = "with what came so far" if raw else "alone"
                note(f"stdin is open but silent, so the task is sent {sent}. To skip this wait, add < /dev/null.")
                break
        return _decode(bytes(raw))

    def check_nothing_came_late(self) -> None:
        if self._left_open and _readable(0) and os.read(0, 1 << 16).strip():
            raise DeepWorkerError(
                "Input came on stdin after the task was sent, so the model did not see it. "
                "Save it to a file, and run the command again with < FILE."
            )


def _readable(seconds: float) -> bool:
    return bool(select.select([0], [], [], seconds)[0])


def _decode(raw: bytes) -> str:
    if len(raw) > MAX_BYTES:
        raise Refused(f"stdin holds over {MAX_BYTES:,} bytes. Save it as a file, and name that in the task.")
    text = raw.decode("utf-8-sig", "backslashreplace")  # a diff may hold a few lines of a file in another encoding
    if "\0" in text:
        raise Refused("stdin holds NUL bytes, so it is binary or UTF-16. Give it as UTF-8 text.")
    return text.replace("\r\n", "\n").strip("\n")
