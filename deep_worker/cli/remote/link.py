"""A link carries frames both ways, each once and in order, over one connection after another.

Frames are numbered, and kept until the other end has acknowledged them. A new connection sends all kept frames again,
and the receiver drops those that it has had. Streams of bytes ride on the frames, each with a window of its own, so a
stream that nobody reads holds up neither the others nor a signal.
"""

from __future__ import annotations

import os
import select
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from itertools import islice
from queue import SimpleQueue

PROTOCOL = 1
GREETING = b"deep-worker-link "  # the far end's first line goes on with the protocol and the version; keep it so
STDIN, STDOUT, STDERR, TERMINAL, FIRST_TUNNEL = range(5)
BEAT_SECONDS = 2
SILENT_SECONDS = 15  # a connection that brings no beat for this long is taken to hang
HOLD_SECONDS = 3600  # how long a command outlives its connection
_CHUNK = 1 << 16
_WINDOW = 32  # chunks of one stream that may be under way
_HEADER = struct.Struct("!BIQQI")  # kind, argument, this frame's number, frames received, length


class Kind(IntEnum):
    BEAT = 0  # it has no number
    REFUSED = 1  # with the reason; it needs no number, since it ends the link
    DATA = 2  # of the stream in the argument; empty at its end
    TOOK = 3  # a chunk of that stream was written
    QUIET = 4  # stdin is merely left open
    LINE = 5  # typed at a prompt; the argument counts the chunks of TERMINAL that the user had seen
    SIZE = 6
    SIGNAL = 7
    OPEN = 8  # a connection for the tunnel
    EXIT = 9
    BYE = 10


Handler = Callable[[Kind, int, bytes], None]


def frame(kind: Kind, argument: int = 0, data: bytes = b"", number: int = 0, received: int = 0) -> bytes:
    return _HEADER.pack(kind, argument, number, received, len(data)) + data


def background(work: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def chunks(fd: int) -> Iterator[bytes]:
    """Read to the end. A terminal or a socket may end with an error."""
    with suppress(OSError):
        while True:
            try:
                if not (chunk := os.read(fd, _CHUNK)):
                    return
                yield chunk
            except BlockingIOError:  # whoever shares the descriptor made it so
                select.select([fd], [], [])


def write_all(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:
            select.select([], [fd], [])


def hang_up(connection: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    with suppress(OSError):
        connection.shutdown(how)


class Link:
    """`handle` gets each frame that is not a stream's, and must not block."""

    def __init__(self, handle: Handler) -> None:
        self._handle = handle
        self._changed = threading.Condition()
        self._kept: deque[tuple[Kind, int, bytes]] = deque()
        self._acknowledged = self._received = 0
        self._windows: dict[int, threading.Semaphore] = {}
        self._arrived: dict[int, SimpleQueue[bytes]] = {}

    def send(self, kind: Kind, argument: int = 0, data: bytes = b"") -> None:
        with self._changed:
            self._kept.append((kind, argument, data))
            self._changed.notify_all()

    def pour(self, stream: int, source: Iterable[bytes]) -> None:
        """Send a stream to its end, no faster than the other end takes it."""
        window = self._windows[stream] = threading.Semaphore(_WINDOW)
        for chunk in source:
            self.send(Kind.DATA, stream, chunk)
            window.acquire()
        self.send(Kind.DATA, stream)
        del self._windows[stream]

    def drain(self, stream: int) -> Iterator[bytes]:
        """Yield a stream that the other end pours."""
        for chunk in iter(self._arrived.setdefault(stream, SimpleQueue()).get, b""):
            yield chunk
            self.send(Kind.TOOK, stream)
        del self._arrived[stream]

    def splice(self, stream: int, connection: socket.socket) -> None:
        """Join a socket to a stream in both directions, until both have ended."""
        with connection:
            pouring = background(self.pour, stream, chunks(connection.fileno()))
            for chunk in self.drain(stream):
                with suppress(OSError):
                    connection.sendall(chunk)
            hang_up(connection)  # HTTP has no use for half a connection
            pouring.join()

    def carry(self, connection: socket.socket, silent_seconds: float = SILENT_SECONDS) -> None:
        """Use a connection until it ends or falls silent. Only one call may be under way."""
        connection.settimeout(silent_seconds)
        over = threading.Event()
        writer = background(self._write, connection, over)
        try:
            with suppress(OSError, ValueError), connection.makefile("rb") as reader:
                while len(header := reader.read(_HEADER.size)) == _HEADER.size:
                    kind, argument, number, received, length = _HEADER.unpack(header)
                    if length > _CHUNK or len(data := reader.read(length)) < length:
                        break
                    self._receive(Kind(kind), argument, number, received, data)
        finally:
            with self._changed:
                over.set()
                self._changed.notify_all()
            hang_up(connection)
            writer.join()

    def _receive(self, kind: Kind, argument: int, number: int, received: int, data: bytes) -> None:
        with self._changed:
            while self._acknowledged < received and self._kept:
                self._kept.popleft()
                self._acknowledged += 1
            if kind != Kind.REFUSED and number != self._received + 1:
                return
            self._received += 1
        if kind == Kind.DATA:
            self._arrived.setdefault(argument, SimpleQueue()).put(data)
        elif kind != Kind.TOOK:
            self._handle(kind, argument, data)
        elif window := self._windows.get(argument):
            window.release()

    def _write(self, connection: socket.socket, over: threading.Event) -> None:
        sent = 0
        while not over.is_set():
            with self._changed:
                if sent >= self._acknowledged + len(self._kept) and not over.is_set():
                    self._changed.wait(BEAT_SECONDS)
                sent = max(sent, self._acknowledged)
                due = enumerate(islice(self._kept, sent - self._acknowledged, None), sent + 1)
                frames = [frame(*kept, number, self._received) for number, kept in due]
                sent += len(frames)
            try:
                for each in frames or [frame(Kind.BEAT, received=self._received)]:
                    connection.sendall(each)
            except OSError:
                hang_up(connection, socket.SHUT_WR)  # what has already arrived is still to be read
                return
