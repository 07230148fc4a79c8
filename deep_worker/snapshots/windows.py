"""A window is the time in which one call or job may change files. What changes inside it is put down to its thread.

The system does not tell who wrote a file. Where windows overlap, or the user may have been at work, a change is
therefore recorded with a doubt, and an undo does not take it unasked.
"""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from deep_worker.snapshots import evidence, intent, versions
from deep_worker.snapshots.versions import Change, Version

_lock = threading.Lock()
_open: set[Window] = set()  # those of every agent in this process


@dataclass(eq=False, slots=True)
class Window:
    tag: str
    thread_id: str
    step: int
    root: bytes
    env: dict[str, str] = field(default_factory=dict)  # where the user's git settings are
    paths: dict[bytes, Version | None] | None = None  # if it changes only these: each with what it held before
    is_job: bool = False
    is_lost: bool = False  # an earlier process opened it
    agent: str = ""  # the folder of its agent
    words: str | tuple[str, Any] | None = None  # see `intent.of_call`. None is for what deep-worker writes itself
    began: int = 0  # in nanoseconds: when the call started, or went on after a question
    ended: int = 0
    is_asking: bool = False
    changes: list[Change] = field(default_factory=list)
    # What closed windows did that this one's workspace has not been scanned for yet.
    _rivals: set[str] = field(default_factory=set)
    _claimed: dict[bytes, Change] = field(default_factory=dict)

    def dump(self) -> str:
        paths = {os.fsdecode(path): versions.dump(old) for path, old in (self.paths or {}).items()} or None
        return json.dumps([self.step, os.fsdecode(self.root), self.env, paths, self.is_job])

    @classmethod
    def parse(cls, tag: str, thread_id: str, data: str) -> Window:
        step, root, env, paths, is_job = json.loads(data)
        paths = paths and {os.fsencode(path): versions.parse(old) for path, old in paths.items()}
        return cls(tag, thread_id, step, os.fsencode(root), env, paths, is_job, is_lost=True)

    def enter(self) -> None:
        with _lock:
            _open.add(self)

    def leave(self) -> None:
        with _lock:
            _open.discard(self)
            for other in self._overlapping():
                if other.paths is not None or other._is_scanned_with(self):
                    continue
                if self.paths is None:
                    other._rivals.add(self.thread_id)
                    continue
                for change in self.changes:
                    first = other._claimed.get(change.path, change)
                    other._claimed[change.path] = change._replace(old=first.old)

    def share_of(self, changes: list[Change], companions: Mapping[bytes, bytes]) -> list[Change]:
        """Return the changes since the last scan that may be this window's, each with its doubt."""
        with _lock:
            others, claimed, rivals = self._overlapping(), self._claimed, self._rivals
            self._rivals, self._claimed = set(), {}
        rivals = (rivals | {other.thread_id for other in others if other.paths is None}) - {self.thread_id}
        held = {path: old for other in others for path, old in (other.paths or {}).items()}
        doubt = f"thread {min(rivals)} was at work there at the same time" if rivals else self.doubt
        share = []
        for change in changes:
            claim = claimed.get(change.path)
            if (claim and claim[:3] == change[:3]) or (change.path in held and held[change.path] == change.old):
                continue
            contested = "another thread edited it at the same time" if claim or change.path in held else ""
            share.append(change._replace(doubt=change.doubt or contested or doubt))
        return self._weighed(share, companions)

    def aimed_at(self, changes: list[Change]) -> list[Change]:
        """Return those of the changes whose file the call's words point to. Without words, all may be meant."""
        if self.words is None or not changes:
            return changes
        text, own = str(self.words), intent.of_call(self.words, self.root)
        return [
            change
            for change in changes
            if (name := os.path.basename(path := os.fsdecode(change.path))) in text
            or any(os.path.basename(each) == name for each in own.mentions)
            or (not change.doubt and any(claim.covers(path, change.status) for claim in own.claims))
        ]

    @property
    def doubt(self) -> str:
        if self.is_job:
            return "it changed while a background job ran"
        if self.is_asking:
            return "it changed while a question waited for you"
        return "it changed in a call that a crash cut off, or after that" if self.is_lost else ""

    def _weighed(self, changes: list[Change], companions: Mapping[bytes, bytes]) -> list[Change]:
        if self.words is None or all(change.doubt for change in changes):
            return changes
        run = evidence.timed(self.root, changes, self.began, self.ended or time.time_ns(), bool(self.ended), companions)
        return evidence.with_doubts(changes, intent.of_call(self.words, self.root), run)

    def _is_scanned_with(self, other: Window) -> bool:
        """Their workspace is scanned whenever either opens or closes."""
        return (self.agent, self.root) == (other.agent, other.root)

    def _overlapping(self) -> list[Window]:
        return [other for other in _open if other is not self and overlap(self.root, other.root)]


def shares(
    windows: list[Window], changes: list[Change], companions: Mapping[bytes, bytes], rewritten: Set[bytes]
) -> Iterator[tuple[Window, list[Change]]]:
    """Share one scan's changes among the open windows, those with no doubt first. See `Scanner` for the last two."""
    own = {window: window.share_of(changes, companions) for window in windows}
    # Sub-agents make several calls at once, and a change needs only one of them to explain it.
    sure = {(window.thread_id, change.path) for window in windows for change in own[window] if not change.doubt}
    # An ignored file that is rewritten unasked is some program's state, as an IDE's is, and must block no undo.
    meant = {
        (window.thread_id, change.path)
        for window in windows
        for change in window.aimed_at([change for change in own[window] if change.path in rewritten])
    }
    for window in sorted(windows, key=lambda window: bool(window.doubt)):
        kept = [each for each in own[window] if each.path not in rewritten or (window.thread_id, each.path) in meant]
        yield window, [each._replace(doubt="") if (window.thread_id, each.path) in sure else each for each in kept]


def overlap(one: bytes, other: bytes) -> bool:
    return versions.is_within(one, other) or versions.is_within(other, one)
