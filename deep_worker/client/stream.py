"""`follow` gives a thread's events as one unbroken stream, across model retries and crashes of the daemon."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from io import StringIO
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict, cast

from deep_worker.client.routes import RemoteThread, restart_daemon
from deep_worker.client.transport import DaemonGone
from deep_worker.errors import DeepWorkerError, NotFound

if TYPE_CHECKING:
    from deep_worker.log.events import Approval, Event, PieceEvent


class DiscardEvent(TypedDict):
    """The pieces of this kind that came since the last reply are void, because the model has started again."""

    type: Literal["discard"]
    what: Literal["text", "thinking"]


class ReconnectEvent(TypedDict):
    """The daemon went away, and the client is starting it again. A `live` event follows once it has caught up."""

    type: Literal["reconnect"]
    attempt: int


class IdleEvent(TypedDict):
    """Nothing more has arrived. A front end may wait for the keyboard until `fd` becomes readable."""

    type: Literal["idle"]
    fd: int


StreamEvent: TypeAlias = "Event | DiscardEvent | ReconnectEvent | IdleEvent"


class DaemonShutDown(DeepWorkerError):
    """The daemon was stopped on purpose, so a client must not start it again."""

    exit_code = 130


class PendingApprovals:
    """This keeps the list of what a thread and its sub-agents wait for, from their events alone."""

    def __init__(self) -> None:
        self.waiting: dict[str, Approval] = {}  # by id, oldest first
        self._live = False

    @property
    def first(self) -> Approval | None:
        return next(iter(self.waiting.copy().values()), None)  # a copy, since another thread may take an event

    def take(self, event: StreamEvent) -> None:
        match event["type"]:
            case "live":
                self._live, self.waiting = True, {approval["id"]: approval for approval in event["approvals"]}
            case "reconnect":
                self._live = False
            case "ask" if self._live:  # an earlier one may be answered already, and `live` lists it if not
                self.waiting.setdefault(event["id"], event)
            case "answer":
                self.waiting.pop(event["id"], None)
            case "child" if event["status"] not in ("running", "waiting"):
                self.waiting = {id: a for id, a in self.waiting.items() if a["thread_id"] != event["thread_id"]}
            case "turn_end":
                self.waiting = {}


class Draft:
    """A draft holds the text, or the thinking, of the reply under way.

    After a retry or a reconnection, the daemon sends the reply again from its start. The draft holds back the part
    that repeats, or yields `discard` if it differs. So the pieces since the last `discard` add up to the reply.
    """

    def __init__(self, kind: Literal["text", "thinking"]) -> None:
        self.kind = kind
        self.clear()

    def clear(self) -> None:
        self._passed = StringIO()  # what follows its position is expected again

    def rewind(self) -> None:
        self._passed.seek(0)

    def add(self, text: str) -> Iterator[PieceEvent | DiscardEvent]:
        matched, expected = self._passed.tell(), self._passed.read(len(text))
        if not text.startswith(expected):
            text, expected = self._passed.getvalue()[:matched] + text, ""
            yield self._discard()
        if new := text[len(expected) :]:
            self._passed.write(new)
            yield {"type": self.kind, "text": new}

    def finish(self, whole: str) -> Iterator[PieceEvent | DiscardEvent]:
        if not whole.startswith(self._passed.getvalue()):
            yield self._discard()
        self.rewind()
        yield from self.add(whole)
        self.clear()

    def _discard(self) -> DiscardEvent:
        self.clear()
        return {"type": "discard", "what": self.kind}


def follow(
    thread: RemoteThread, after: int | None = None, tail: int = 0, with_idle: bool = False
) -> Generator[StreamEvent, None, None]:
    """Yield the events after a cursor, or else from the last `tail` entries. Only an exception ends the stream."""
    drafts = {"thinking": Draft("thinking"), "text": Draft("text")}
    failures = 0
    while True:
        try:
            for received in thread.events(after, tail, with_idle):
                event, after = cast(StreamEvent, received), received.get("seq", after)
                match event["type"]:
                    case "text" | "thinking":
                        yield from drafts[event["type"]].add(event["text"])
                        continue
                    case "closing":
                        raise DaemonShutDown(f"The daemon was shut down. Go on with: dwcli resume {thread.id}")
                    case "gone":
                        raise NotFound(f"Thread {thread.id} was erased, or ended with its memory-only agent.")
                    case "reply":
                        for draft in drafts.values():
                            yield from draft.finish(event[draft.kind])
                    case "retry" | "live":
                        for draft in drafts.values():
                            draft.rewind()
                    case "turn_end":
                        failures, drafts = 0, {name: Draft(draft.kind) for name, draft in drafts.items()}
                    case "result":
                        failures = 0
                yield event
        except DaemonGone as error:
            failures += 1
            yield {"type": "reconnect", "attempt": failures}
            restart_daemon(thread.client, failures, error)
