"""A port on this machine's loopback that leads to one on the other's. It rides on a link, so any carrier will do."""

from __future__ import annotations

import signal
import socket
from itertools import count

from deep_worker.cli.remote.link import FIRST_TUNNEL, Kind, background
from deep_worker.cli.remote.session import Session
from deep_worker.config.hosts import Host


def listen(port: int) -> socket.socket:
    """Take the same port if it is free, since a browser keeps its sign-in for each port."""
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError:
        return socket.create_server(("127.0.0.1", 0))


def forward(host: Host, listener: socket.socket, port: int) -> int:
    """Serve until a signal comes."""
    session = Session(host)

    def accept() -> None:
        for stream in count(FIRST_TUNNEL):
            connection = listener.accept()[0]
            session.link.send(Kind.OPEN, stream)
            background(session.link.splice, stream, connection)

    def leave(*_: object) -> None:
        if not session.connected or session.leaving:
            raise KeyboardInterrupt
        background(session.leave)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, leave)
    background(accept)
    return session.run({"port": port})
