"""Sharing the interpreter between long work in threads and everything else.

Python runs one thread at a time, and gives each an equal chance, so 64 searches would leave the event loop a 65th.
Here work that turns out to be long runs one piece at a time, in short slices. Conversations get equal time, however
many pieces each has, and between slices the work rests for as long as the rest of the process is busy.
"""

from __future__ import annotations

import asyncio
import contextvars
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

AT_ONCE = 4  # pieces of one conversation that hold a thread; the others wait without one
_FREE = 0.003  # seconds of CPU within which work is short, and never waits
_SLICE = 0.001  # seconds of CPU
_LONGEST_SLICE = 0.01  # on the clock, since work that waits for a disk uses no CPU
_IN_A_ROW = 10  # slices before the next piece of the same conversation, since a change of thread costs time
_STUCK = 0.05  # a slice that has lasted this long holds nobody up any more
_SHORTEST_REST = 0.00002  # lets a thread that waits for the interpreter take it
_LONGEST_REST = 0.004  # so that long work goes on in a process that is always busy
_HEAD_START = 50  # slices of a conversation with only the shortest rest, so that a small search is soon over
_REST_FACTOR = 4  # times the CPU that others have used
_HANDOVER = 0.0001  # CPU that passing the turn on takes, which is not a sign of other work

_pool = ThreadPoolExecutor(512, "paced")  # made on demand, and apart from the threads that the engine needs
_places: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Semaphore] = WeakValueDictionary()
_current: contextvars.ContextVar[Piece | None] = contextvars.ContextVar("piece", default=None)


class Piece:
    """One call's work, in its thread."""

    def __init__(self, owner: str) -> None:
        self.owner = owner
        self.cancelled = False
        self.waited = 0.0  # seconds given to others
        self.slices = 0
        self.called = threading.Event()
        self._long = False
        self._began = self._cpu = self._due = 0.0

    def run(self, work: Callable[[], T]) -> T:
        _current.set(self)
        self._begin(_FREE)
        try:
            return work()
        finally:
            if self._long:
                _LINE.leave(self)

    def give_way(self) -> None:
        """Let others run, if this slice is used up."""
        if (now := time.monotonic()) < self._due or self.cancelled:
            return
        used = time.thread_time() - self._cpu
        left = (_SLICE if self._long else _FREE) - used
        if left > _SLICE / 5 and not (self._long and now - self._began > _LONGEST_SLICE):
            self._due = now + left
            return
        if self._long:
            _LINE.rest(self, used)
        self._long = True
        _LINE.wait(self, time.monotonic() - self._began)
        self._begin(_SLICE)
        self.waited += self._began - now

    def _begin(self, seconds: float) -> None:
        self._began, self._cpu = time.monotonic(), time.thread_time()
        self._due = self._began + seconds


class _Line:
    """The long pieces. One has the turn, and the next is of the conversation that has had the least time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pieces: set[Piece] = set()
        self._waiting: list[Piece] = []
        self._served: dict[str, float] = {}
        self._slices: Counter[str] = Counter()
        self._running: Piece | None = None
        self._since = self._process_cpu = 0.0

    def rest(self, piece: Piece, own_cpu: float) -> None:
        before, self._process_cpu = self._process_cpu, time.process_time()
        others = self._process_cpu - before - own_cpu - _HANDOVER
        longest = _LONGEST_REST if self._slices[piece.owner] > _HEAD_START else 0
        time.sleep(max(min(others * _REST_FACTOR, longest), _SHORTEST_REST))

    def wait(self, piece: Piece, served: float) -> None:
        """Return when the piece has the turn, or is cancelled. `served` is how long its last slice and rest took."""
        with self._lock:
            if piece in self._pieces:
                self._served[piece.owner] += served
                self._slices[piece.owner] += 1
            else:
                self._pieces.add(piece)
                self._served.setdefault(piece.owner, min(self._served.values(), default=0))
            piece.called.clear()
            self._waiting.insert(0 if piece.slices % _IN_A_ROW else len(self._waiting), piece)
            piece.slices += 1
            if self._running in (piece, None):
                self._call_next()
        while not piece.called.wait(_STUCK) and not piece.cancelled:
            with self._lock:
                if self._running and (taken := time.monotonic() - self._since) >= _STUCK:
                    self._served[self._running.owner] += taken
                    self._call_next()
        if piece.cancelled:
            self.leave(piece)

    def leave(self, piece: Piece) -> None:
        with self._lock:
            self._pieces.discard(piece)
            if piece in self._waiting:
                self._waiting.remove(piece)
            if all(other.owner != piece.owner for other in self._pieces):
                self._served.pop(piece.owner, None)
                self._slices.pop(piece.owner, None)
            if self._running is piece:
                self._call_next()

    def _call_next(self) -> None:
        self._running = min(self._waiting, key=lambda piece: self._served[piece.owner], default=None)
        self._since = time.monotonic()
        if self._running:
            self._waiting.remove(self._running)
            self._running.called.set()


_LINE = _Line()


def current_piece() -> Piece | None:
    return _current.get()


def give_way() -> None:
    """Call this often in a loop that may be long. Outside `paced` it does nothing."""
    if piece := _current.get():
        piece.give_way()


async def paced(work: Callable[[], T], owner: str) -> T:
    """Run blocking work in a thread, on the share of the conversation `owner`."""
    loop, piece = asyncio.get_running_loop(), Piece(owner)
    async with _places.setdefault((loop, owner), asyncio.Semaphore(AT_ONCE)):
        try:
            return await loop.run_in_executor(_pool, contextvars.copy_context().run, piece.run, work)
        finally:
            piece.cancelled = True
