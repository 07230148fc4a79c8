"""`!command` runs the user's own command in the thread's workspace, and the model then sees its output."""

from __future__ import annotations

import os
import re
import select
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from deep_worker.errors import Refused
from dwcli.interactive.slash.base import SlashContext, agent_of

_HALF = 15_000  # characters kept from the start of the output, and from its end
_LONGEST_LINE = 1 << 16
_GRACE_SECONDS = 2


def is_shell(text: str) -> bool:
    """A pasted block, a Markdown image and `!!!` are messages. So is a line that starts with a space."""
    return bool(re.fullmatch(r"!(?![!\[]) *\S[^\r\n]*\s*", text))


class OwnCommand:
    def __init__(self, chat: SlashContext, command: str) -> None:
        self._chat, self._command = chat, command
        self._ending = threading.Event()

    def end(self) -> None:
        self._ending.set()

    def run(self) -> None:
        chat, env = self._chat, self._chat.caller["env"]
        if "\0" in self._command:
            raise Refused("A command cannot hold a NUL character.")
        folder = agent_of(chat).workspace(chat.caller, chat.thread.id)["folder"]
        with subprocess.Popen(
            [env.get("SHELL") or "/bin/sh", "-c", self._command],
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            cwd=folder, start_new_session=True,
        ) as process:  # fmt: skip
            output = self._show(self._lines(process))
        code = None if self._ending.is_set() else process.returncode
        if code != 0:
            chat.say("Interrupted." if code is None else f"Exit code {code}.", "yellow")
        agent_of(chat).ran(chat.caller, chat.thread.id, self._command, output, code)

    def _show(self, lines: Iterator[str]) -> str:
        """Show the start as it comes, and then the end. Lines are kept whole, so that no key is cut in two."""
        head, tail = list[str](), deque[str]()
        in_head = in_tail = cut = 0
        for line in lines:
            if (in_head := in_head + len(line) + 1) <= _HALF:
                head.append(line)
                self._chat.say(line)
                continue
            tail.append(line)
            in_tail += len(line) + 1
            while in_tail > _HALF and len(tail) > 1:
                in_tail, cut = in_tail - len(tail.popleft()) - 1, cut + 1
        if rest := [f"[{cut:,} {'line is' if cut == 1 else 'lines are'} left out]"] * bool(cut) + list(tail):
            self._chat.say("\n".join(rest))
        return "\n".join(head + rest)

    def _lines(self, process: subprocess.Popen[bytes]) -> Iterator[str]:
        """Read until the shell has ended. A child in the background may keep the pipe open for longer."""
        assert process.stdout
        pipes, rest, last_reads = [process.stdout.fileno()], b"", 17  # more than the largest pipe holds
        while last_reads:
            if self._ending.is_set() and process.poll() is None:
                _end_group(process)
            ended = process.poll() is not None
            last_reads -= ended
            for pipe in select.select(pipes, [], [], 0 if ended else 0.05)[0]:
                if not (data := os.read(pipe, 1 << 16)):
                    pipes = []
                *whole, rest = (rest + data).split(b"\n")
                rest = rest[-_LONGEST_LINE:]
                yield from (line.decode(errors="replace").rstrip("\r") for line in whole)
        if rest:
            yield rest.decode(errors="replace")


def _end_group(process: subprocess.Popen[bytes]) -> None:
    for number in (signal.SIGINT, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(_GRACE_SECONDS)
