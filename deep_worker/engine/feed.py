"""A thread's live events, handed to whoever follows it. Publishing never waits."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal
from weakref import WeakValueDictionary

from deep_worker.config.paths import AgentDir
from deep_worker.engine.activity import Activity
from deep_worker.log.events import Event, PieceEvent
from deep_worker.log.text import clean_value

MAX_BACKLOG = 2000  # events; a follower further behind is dropped, and can return by its cursor

Piece = Literal["text", "thinking"]


class Follower:
    def __init__(self, attends: bool) -> None:
        self.attends = attends  # false for a viewer, whose looking must not take a turn's end out of the inbox
        self.dropped = False
        # A stored event's position is its seq. A piece of a reply lies between two entries, at seq + 0.5.
        self._backlog: list[tuple[float, Event]] = []
        self._wake = asyncio.Event()

    def put(self, position: float, event: Event) -> None:
        if len(self._backlog) >= MAX_BACKLOG:
            self.dropped = True
        if not self.dropped:
            self._backlog.append((position, event))
            self._wake.set()

    def put_delta(self, position: float, kind: Piece, text: str) -> None:
        last = self._backlog[-1][1] if self._backlog and not self.dropped else None
        if last and last["type"] == kind:
            last["text"] += text
        else:
            self.put(position, PieceEvent(type=kind, text=text))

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
        self._partial: dict[Piece, list[str]] = {}  # the reply under way, for a late joiner

    @property
    def attended(self) -> bool:
        return any(follower.attends for follower in self.followers)

    @contextmanager
    def follow(self, attends: bool = True) -> Iterator[Follower]:
        follower = Follower(attends)
        for kind, pieces in self._partial.items():
            follower.put_delta(self.seq + 0.5, kind, "".join(pieces))
        self.followers.add(follower)
        try:
            yield follower
        finally:
            self.followers.discard(follower)

    def stored(self, seq: int, event: Event | None) -> None:
        """Publish a committed entry. The event may be None when nobody follows."""
        self.seq = seq
        self._partial.clear()
        if event:
            for follower in self.followers:
                follower.put(seq, event)

    def delta(self, kind: Piece, text: str) -> None:
        self._partial.setdefault(kind, []).append(text := clean_value(text))
        for follower in self.followers:
            follower.put_delta(self.seq + 0.5, kind, text)

    def announce(self, event: Event) -> None:
        """Publish an event that is not stored."""
        if event["type"] in ("retry", "turn_end"):
            self._partial.clear()
        for follower in self.followers:
            follower.put(float("inf"), clean_value(event))


class Feeds:
    """The threads' feeds. Each lives while its thread is open or followed, even across a restart of its agent."""

    def __init__(self) -> None:
        self._feeds: WeakValueDictionary[tuple[str, str], Feed] = WeakValueDictionary()
        self.activity = Activity()

    def limited_to(self, agents: frozenset[str]) -> Feeds:
        view = Feeds()
        view._feeds, view.activity = self._feeds, self.activity.limited_to(agents)
        return view

    def of(self, agent: AgentDir, thread_id: str) -> Feed:
        """The agent is part of the key, so that nobody follows a thread by way of another agent."""
        return self._feeds.setdefault((agent.name, thread_id), Feed())

    def tell_gone(self, thread_ids: Iterable[str]) -> None:
        """End the streams of threads that were erased."""
        self.activity.changed()
        gone = set(thread_ids)
        for (_, thread_id), feed in list(self._feeds.items()):
            if thread_id in gone:
                feed.announce({"type": "gone"})

    def tell_closing(self) -> None:
        """End every stream, because the daemon is shutting down."""
        for feed in list(self._feeds.values()):
            feed.announce({"type": "closing"})
