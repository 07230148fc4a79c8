"""Telling a call's changes from what a person saved while it ran. A change with no evidence gets a doubt."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from deep_worker.pacing import give_way
from deep_worker.snapshots import editors, moves, products, versions
from deep_worker.snapshots.intent import Intent
from deep_worker.snapshots.versions import Change

UNEXPLAINED = "it changed while a call ran, and nothing shows that the call wrote it"
OUT_OF_REACH = "it changed while a command ran that writes no such file"
BY_EDITOR = "an editor was at work on it while a call ran"
MOMENT_NS = 10**9
_GAP_NS = MOMENT_NS // 4  # between two writes of one burst
_BURST, _LAST_BURST = 10, 3  # files. An editor's "save all" seldom has more; at a call's very end, fewer will do


class Run(NamedTuple):
    """The times of a call, in nanoseconds."""

    began: int
    until: int
    has_ended: bool
    written: Mapping[bytes, int]  # when each changed path was last written
    git_ran: int = 0  # when the repository's index was
    companions: Mapping[bytes, bytes] = {}  # see `editors`


def timed(
    root: bytes, changes: Iterable[Change], began: int, until: int, has_ended: bool, companions: Mapping[bytes, bytes]
) -> Run:
    written = {change.path: _written(root, change.path, began) for change in changes}
    # Where the kernel tells no names, a swap file that is still there shows the editor.
    swaps = {path: swap for path in written if _ctime(swap := editors.swap_of(path)) >= began}
    return Run(began, until, has_ended, written, _ctime(root + b"/.git/index"), {**swaps, **companions})


def with_doubts(changes: list[Change], intent: Intent, run: Run) -> list[Change]:
    changes = [change._replace(doubt=change.doubt or _objection(change, intent, run)) for change in changes]
    if run.until - run.began <= MOMENT_NS and not intent.waits:
        return changes
    bursts = _bursts([change for change in changes if not change.is_of_folder], intent, run)
    mentioned = {os.path.basename(name) for name in intent.mentions}

    def is_explained(change: Change) -> bool:
        give_way()
        path, time, burst = os.fsdecode(change.path), run.written[change.path], bursts.get(change.path, 0)
        status = change.status if not change.is_of_folder else "added" if change.new else "deleted"
        is_at = {
            "start": abs(time - run.began) <= MOMENT_NS,
            "end": run.has_ended and abs(run.until - time) <= MOMENT_NS,
            "any": True,
        }
        return (
            ((is_at["start"] or is_at["end"]) and os.path.basename(path) in mentioned)
            or (is_at["end"] and intent.ends_with_program and (status == "added" or burst >= _LAST_BURST))
            or (burst >= _BURST and (intent.has_program or status == "added"))
            or any(is_at[claim.when] and claim.covers(path, status) for claim in intent.claims)
            or products.is_machine_made(change.path)
        )

    return [
        change if change.doubt or is_explained(change) else change._replace(doubt=UNEXPLAINED) for change in changes
    ]


def _objection(change: Change, intent: Intent, run: Run) -> str:
    """Return what speaks against the call, which outweighs all that speaks for it."""
    give_way()
    if change.is_of_folder:
        return ""
    if (companion := run.companions.get(change.path)) and not intent.uses_editor:
        is_claimed = any(claim.covers(os.fsdecode(companion), "deleted") for claim in intent.claims)
        if not is_claimed or os.path.lexists(companion):  # `git clean` removes the swap files that it meets
            return BY_EDITOR
    path = os.fsdecode(change.path).lower()
    if intent.reach is None or any(claim.covers(path, change.status) for claim in intent.reach):
        return ""
    # A log may be that of a server which an earlier command left running.
    return "" if products.is_machine_made(change.path) or _has_other_names(change.path) else OUT_OF_REACH


def _has_other_names(path: bytes) -> bool:
    with suppress(OSError):
        return os.lstat(path).st_nlink > 1
    return False


def _bursts(changes: list[Change], intent: Intent, run: Run) -> dict[bytes, int]:
    """Count the files that were written together with each. Those of the user's own `git pull` count for nothing."""
    groups: list[list[bytes]] = []
    for path in sorted((change.path for change in changes), key=run.written.__getitem__):
        if not groups or run.written[path] - run.written[groups[-1][-1]] > _GAP_NS:
            groups.append([])
        groups[-1].append(path)
    return {
        path: len(group)
        for group in groups
        if intent.uses_git or not 0 <= run.git_ran - run.written[group[0]] <= _span(group, run) + MOMENT_NS
        for path in group
    }


def _span(group: list[bytes], run: Run) -> int:
    return run.written[group[-1]] - run.written[group[0]]


def _written(root: bytes, path: bytes, began: int) -> int:
    """A path that is gone, or that was moved with its folder, takes the time of the nearest folder that changed."""
    give_way()
    places = [path, *reversed(versions.folders_between(root, path)), root]
    return next((time for time in map(_ctime, places) if time >= began - moves.TICK_NS), 0)


def _ctime(path: bytes) -> int:
    with suppress(OSError):
        return os.lstat(path).st_ctime_ns
    return 0
