"""A thread's live events, handed to whoever follows it. Publishing never waits."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from deep_worker.log.views import Event

MAX_BACKLOG = 2000  # events; a follower further behind is dropped, and can return by its cursor


class Follower:
    def __init__(self) -> None:
        self.dropped = False
        # Each event has a position: its seq, or for an unstored one, half past the entry before it.
        self._backlog: list[tuple[float, Event]] = []
        self._wake = asyncio.Event()

    def put(self, position: float, event: Event) -> None:
        if len(self._backlog) >= MAX_BACKLOG:
            self.dropped = True
        if not self.dropped:
            self._backlog.append((position, event))
            self._wake.set()

    def put_delta(self, position: float, kind: str, text: str) -> None:
        if self._backlog and self._backlog[-1][1]["type"] == kind and not self.dropped:
            self._backlog[-1][1]["text"] += text
        else:
            self.put(position, {"type": kind, "text": text})

    async def take(self, cursor: int) -> list[Event]:
        """Wait for events, and return all that follow the entry at `cursor`."""
        await self._wake.wait()
        self._wake.clear()
        backlog, self._backlog = self._backlog, []
        return [event for position, event in backlog if position > cursor]


class Feed:
    def __init__(self) -> None:
        self.followers: set[Follower] = set()
        self.seq = 0
        self._partial: dict[str, list[str]] = {}  # the reply under way, for a late joiner

    @contextmanager
    def follow(self) -> Iterator[Follower]:
        follower = Follower()
        for kind, pieces in self._partial.items():
            follower.put_delta(self.seq + 0.5, kind, "".join(pieces))
        self.followers.add(follower)
        try:
            yield follower
        finally:
            self.followers.discard(follower)

    def stored(self, seq: int, event: Event | None) -> None:
        """An entry is committed. The event may be left out when nobody follows."""
        self.seq = seq
        self._partial.clear()
        if event:
            for follower in self.followers:
                follower.put(seq, event)

    def delta(self, kind: str, text: str) -> None:
        self._partial.setdefault(kind, []).append(text)
        for follower in self.followers:
            follower.put_delta(self.seq + 0.5, kind, text)

    def announce(self, event: Event) -> None:
        """Publish an event that is not stored."""
        if event["type"] in ("retry", "turn_end"):
            self._partial.clear()
        for follower in self.followers:
            follower.put(float("inf"), event)
