"""The user's terminal, as the input of a command on another machine."""

from __future__ import annotations

import os
import select
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from deep_worker.cli.output import in_foreground
from deep_worker.cli.remote.link import TERMINAL, Kind, Link, background


class Keyboard:
    """If `raw`, every key is sent. Otherwise the terminal stays as it is, and a line is read only at a prompt.

    So a pager keeps its keys, and what is typed ahead is left for the shell. While the link is down nothing is read,
    because ssh may ask for a password.
    """

    def __init__(self, link: Link, raw: bool) -> None:
        self._link, self._raw = link, raw
        self._modes: list[Any] | None = None
        self._changed = threading.Condition()
        self._connected = self._at_prompt = self._was_cut = False
        self._seen = 0
        background(self._send)

    def connected(self, connected: bool) -> None:
        with self._changed, suppress(termios.error):  # the terminal may have been closed
            self._connected = connected
            self._changed.notify()
            if self._raw and connected:
                self._modes = termios.tcgetattr(0)
                # Keys that were pressed during a cut must not answer what the user has yet to see.
                tty.setraw(0, termios.TCSAFLUSH if self._was_cut else termios.TCSANOW)
            elif self._modes:
                termios.tcsetattr(0, termios.TCSADRAIN, self._modes)
            self._was_cut = True

    def showing(self, output: bytes) -> None:
        """Hear of each chunk before the terminal gets it. Every prompt ends in a space."""
        with self._changed, suppress(termios.error):
            self._seen += 1
            was_at_prompt, self._at_prompt = self._at_prompt, output.endswith(b" ")
            if not self._raw and (self._at_prompt or was_at_prompt) and in_foreground():
                termios.tcflush(0, termios.TCIFLUSH)  # what was typed before a question is no answer to it
            self._changed.notify()

    def _send(self) -> None:
        if self._raw:
            self._link.pour(TERMINAL, (keys for keys, _ in self._typed() if keys))
        else:
            for line, seen in self._typed():
                self._link.send(Kind.LINE, seen, line or b"\x04")

    def _wanted(self) -> bool:
        return self._connected and (self._raw or self._at_prompt)

    def _typed(self) -> Iterator[tuple[bytes, int]]:
        with suppress(OSError):
            while os.isatty(0):  # it no longer is one after a hang-up
                select.select([0], [], [])
                with self._changed:
                    if not (self._wanted() and in_foreground()):
                        self._changed.wait(1)
                        continue
                    if not select.select([0], [], [], 0)[0]:
                        continue
                    typed = os.read(0, 4096), self._seen
                yield typed
