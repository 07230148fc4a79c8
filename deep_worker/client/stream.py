"""A thread's events as one unbroken stream, across retries and deaths of the daemon."""

from __future__ import annotations

from collections.abc import Generator, Iterator

from deep_worker.client.threads import RemoteThread, revive
from deep_worker.client.transport import DaemonGone, Json
from deep_worker.errors import DeepWorkerError, NotFound


class Stopped(DeepWorkerError):
    """The daemon was stopped on purpose, so a follower must not bring it back."""

    exit_code = 130


class Draft:
    """The text, or the thinking, of the reply under way.

    A retry or a reconnection sends it again from its start. What repeats is held back; if it
    comes out differently, `discard` voids what was passed on. So the deltas since the last
    `discard` always add up to the reply.
    """

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.clear()

    def clear(self) -> None:
        self._passed: list[str] = []
        self._repeating = ""  # all that was passed on, while it is being sent again
        self._matched = 0

    def rewind(self) -> None:
        self._repeating, self._matched = "".join(self._passed), 0

    def add(self, text: str) -> Iterator[Json]:
        if self._matched < len(self._repeating):
            expected = self._repeating[self._matched : self._matched + len(text)]
            if text.startswith(expected):
                self._matched += len(expected)
                text = text[len(expected) :]
            else:
                text = self._repeating[: self._matched] + text
                yield self._discard()
        if text:
            self._passed.append(text)
            yield {"type": self.kind, "text": text}

    def finish(self, whole: str) -> Iterator[Json]:
        if not whole.startswith("".join(self._passed)):
            yield self._discard()
        self.rewind()
        yield from self.add(whole)
        self.clear()

    def _discard(self) -> Json:
        self.clear()
        return {"type": "discard", "what": self.kind}


def follow(thread: RemoteThread, after: int | None = None, tail: int = 0) -> Generator[Json, None, None]:
    """Events after a cursor, or else from the last `tail` entries, without end."""
    drafts = {kind: Draft(kind) for kind in ("thinking", "text")}
    failures = 0
    while True:
        start = f"&tail={tail}" if after is None else f"&after={after}"
        try:
            for event in thread.client.events(thread.path("/events") + start):
                kind = event["type"]
                if kind in drafts:
                    yield from drafts[kind].add(event["text"])
                    continue
                if kind == "closing":
                    raise Stopped(f"The daemon was shut down. Go on with: dwcli resume {thread.id}")
                if kind == "gone":
                    raise NotFound(f"Thread {thread.id} was erased, or ended with its memory-only agent.")
                after = event.get("seq", after)
                if kind in ("result", "turn_end"):
                    failures = 0
                for draft in drafts.values():
                    if kind == "reply":
                        yield from draft.finish(event[draft.kind])
                    elif kind in ("retry", "live"):
                        draft.rewind()
                    elif kind == "turn_end":
                        draft.clear()
                yield event
        except DaemonGone as error:
            failures += 1
            yield {"type": "reconnect", "attempt": failures}
            revive(thread.client, failures, error)
