"""The far end. `dwcli --link` joins its stdin and stdout to a holder, which it starts for a new link.

The holder is detached, so it outlives a connection. Only a link's first connection carries the request, so nothing
runs twice.
"""

from __future__ import annotations

import json
import os
import re
import select
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from deep_worker import __version__
from deep_worker.cli.remote.held import Command, Request, Tunnel
from deep_worker.cli.remote.link import (
    GREETING,
    HOLD_SECONDS,
    PROTOCOL,
    Kind,
    Link,
    background,
    chunks,
    frame,
    hang_up,
    write_all,
)
from deep_worker.client.transport import at_socket
from deep_worker.config.paths import Home, make_private_dir
from deep_worker.errors import Refused

_MOST_REQUEST = 1 << 24


def serve() -> int:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # a carrier on the same machine hands down its own
    write_all(1, b"\n%s%d %s\n" % (GREETING, PROTOCOL, __version__.encode()))
    line, _, early = _read_line().partition(b"\n")
    try:
        hello = json.loads(line)
        (id,) = re.findall(r"\A[0-9a-f]{16}\Z", hello["id"])
    except (ValueError, KeyError, TypeError):
        raise Refused("`dwcli --host` starts this by itself. See: dwcli help") from None
    path, connection = Home().run / f"link-{id}.sock", socket.socket(socket.AF_UNIX)
    try:
        if "request" in hello:
            _start_holder(path, hello["request"])
        at_socket(path, connection.connect)
    except OSError as error:
        gone = "The command ended while the link was down. A turn goes on without it; find it with `dwcli list` there."
        reason = f"Cannot make a socket in {path.parent}: {error.strerror}." if "request" in hello else gone
        write_all(1, frame(Kind.REFUSED, data=reason.encode()))
        return 1
    background(_pass_on, early, connection)
    with suppress(OSError):
        for chunk in chunks(connection.fileno()):
            write_all(1, chunk)
    return 0


def _read_line() -> bytes:
    heard = b""
    for chunk in chunks(0):
        heard += chunk
        if b"\n" in chunk or len(heard) > _MOST_REQUEST:
            break
    return heard


def _pass_on(early: bytes, connection: socket.socket) -> None:
    with suppress(OSError):
        connection.sendall(early)
        for chunk in chunks(0):
            connection.sendall(chunk)
    hang_up(connection)


def _start_holder(path: Path, request: Request) -> None:
    make_private_dir(path.parent)
    with socket.socket(socket.AF_UNIX) as listener:
        at_socket(path, listener.bind)
        listener.listen()
        if os.fork():
            return
        try:
            os.setsid()
            nothing = os.open(os.devnull, os.O_RDWR)
            for fd in (0, 1, 2):
                os.dup2(nothing, fd)
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
            Holder(request).hold(listener)
        finally:
            path.unlink(missing_ok=True)
            os._exit(0)


class Holder:
    def __init__(self, request: Request) -> None:
        self._link = Link(self._handle)
        self._done, self._finish = os.pipe()
        self._held = Tunnel(self._link, request["port"]) if "port" in request else Command(self._link, request)
        self._carrying = threading.Lock()
        self._heard = time.monotonic()

    def hold(self, listener: socket.socket, seconds: float = HOLD_SECONDS) -> None:
        """Serve the newest connection, until the client says goodbye or has been away for too long."""
        connection = None
        try:
            while self._carrying.locked() or time.monotonic() - self._heard < seconds:
                ready = select.select([listener.fileno(), self._done], [], [], seconds / 60)[0]
                if self._done in ready:
                    return
                if ready:
                    if connection:
                        hang_up(connection)
                    connection = listener.accept()[0]
                    self._carrying.acquire()
                    background(self._carry, connection)
        finally:
            self._held.end()

    def _carry(self, connection: socket.socket) -> None:
        try:
            self._link.carry(connection)
        finally:
            self._heard = time.monotonic()
            self._carrying.release()

    def _handle(self, kind: Kind, argument: int, data: bytes) -> None:
        if kind in (Kind.BYE, Kind.REFUSED):
            os.write(self._finish, b".")
        else:
            self._held.handle(kind, argument, data)
