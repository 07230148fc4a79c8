"""The near end of a link. It connects, and connects again after each cut, until the far end is done."""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from deep_worker import __version__
from deep_worker.cli.output import note
from deep_worker.cli.remote.carrier import Carrier, Unreachable
from deep_worker.cli.remote.held import Request
from deep_worker.cli.remote.link import HOLD_SECONDS, Kind, Link
from deep_worker.config.hosts import Host
from deep_worker.errors import DeepWorkerError

_LONGEST_PAUSE = 10
_FOR_GOOD = ("Permission denied", "Host key verification failed")  # trying on could get the user's address banned


class Session:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.link = Link(self._handle)
        self.has_begun = self.connected = False
        self.leaving = False  # once set, a cut ends the session
        self._code: int | None = None
        self._refusal = ""

    @property
    def has_ended(self) -> bool:
        return self._code is not None

    def run(self, request: Request, on_change: Callable[[bool], None] = lambda connected: None) -> int:
        """Return the far end's exit code. `on_change` hears when a connection begins and when it ends."""
        carrier, hello = Carrier(self.host), {"id": os.urandom(8).hex()}
        try:
            connection = carrier.connect(again=False)
            if carrier.version != __version__:
                note(
                    f"Warning: {self.host.name} has deep-worker {carrier.version}, and this machine has {__version__}. "
                    "Commands and flags are those of its version."
                )
            self._use(connection, hello | {"request": request}, on_change)
            while self._code is None:
                if self._refusal:
                    raise DeepWorkerError(f"{self.host.name}: {self._refusal}")
                if self.leaving:
                    raise KeyboardInterrupt
                note(f"\nThe link to {self.host.name} is down. Connecting again; Ctrl-C gives up.")
                self._use(self._reconnect(carrier), hello, on_change)
            return self._code
        finally:
            carrier.close()

    def leave(self) -> None:
        """Have the holder end, and with it the session."""
        self.leaving = True
        self.link.send(Kind.BYE)

    def _use(self, connection: socket.socket, hello: object, on_change: Callable[[bool], None]) -> None:
        with connection:
            connection.settimeout(None)
            with suppress(OSError):  # the link then finds the connection closed
                connection.sendall(json.dumps(hello).encode() + b"\n")
            self.has_begun = self.connected = True
            on_change(True)
            try:
                self.link.carry(connection)
            finally:
                self.connected = False
                on_change(False)

    def _reconnect(self, carrier: Carrier) -> socket.socket:
        pause, deadline = 0.1, time.monotonic() + HOLD_SECONDS
        while True:
            carrier.close()
            time.sleep(pause)
            try:
                return carrier.connect(again=True)
            except Unreachable as error:
                if time.monotonic() > deadline or any(words in str(error) for words in _FOR_GOOD):
                    raise Unreachable(f"{error}\nA turn that was under way goes on there.") from None
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _handle(self, kind: Kind, argument: int, data: bytes) -> None:
        if kind == Kind.EXIT:
            self._code = argument
        elif kind == Kind.REFUSED:
            self._refusal = data.decode(errors="replace")
        self.leave()
