"""Ignored files that a moved folder carried along. No snapshot has their content, so an undo moves them back.

Such a move is recorded as a change of the new path, whose version names the old one. It passes for an empty folder,
so that no diff shows it.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from deep_worker.config.paths import sync_dir
from deep_worker.snapshots import versions
from deep_worker.snapshots.versions import Change, Version


class Move(NamedTuple):
    source: bytes
    target: bytes

    def as_change(self, root: bytes) -> Change:
        return Change(self.target, None, Version(stat.S_IFDIR, versions.CARRIED + self.source[len(root) :].hex()))

    def reversed(self) -> Move:
        return Move(self.target, self.source)


def added_to(changes: list[Change], root: bytes, sources: Mapping[bytes, bytes], ignored: list[bytes]) -> list[Change]:
    """`sources` has the old path of each ignored entry that was carried off, and `ignored` the newly ignored paths.

    What no rule ignores in its new place has been saved, so it becomes an ordinary rename.
    """
    if not sources:
        return changes

    def source_of(path: bytes) -> bytes | None:
        top = next((each for each in [path, *versions.folders_between(root, path)] if each in sources), None)
        return top and sources[top] + path[len(top) :]

    gone = [Change(source, each.new, None) for each in changes if not each.old and (source := source_of(each.path))]
    saved = {change.old.oid for change in (*changes, *gone) if change.old and not change.new}
    changes = [each._replace(doubt="") if each.new and each.new.oid in saved else each for each in changes]
    return [*changes, *gone, *(Move(source, path).as_change(root) for path in ignored if (source := source_of(path)))]


def among(root: bytes, changes: Iterable[Change]) -> list[Move]:
    return [
        Move(root + bytes.fromhex(change.new.oid.removeprefix(versions.CARRIED)), change.path)
        for change in changes
        if change.new and change.is_carried
    ]


def joined(moves: Iterable[Move]) -> list[Move]:
    """Join the successive moves of each file into one."""
    sources: dict[bytes, bytes] = {}
    for source, target in moves:
        sources[target] = sources.pop(source, source)
    return [Move(source, target) for target, source in sources.items() if source != target]


def in_order(moves: Iterable[Move]) -> list[Move]:
    """Order moves that happen at once, so that one which makes way comes first and `joined` keeps them apart."""
    by_source, ordered = {move.source: move for move in moves}, list[Move]()
    while by_source:
        chain = [by_source.pop(next(iter(by_source)))]
        while following := by_source.pop(chain[-1].target, None):
            chain.append(following)
        ordered += reversed(chain)
    return ordered


def exists(root: bytes, path: bytes) -> bool:
    return _has_folder(root, path) and os.path.lexists(path)


def move(root: bytes, moves: Collection[Move], emptied: Iterable[bytes]) -> list[Move]:
    """Do what is left of the moves, and remove those of the folders that are then empty. Nothing is overwritten."""
    left = [each for each in moves if exists(root, each.source)]
    while ready := {each.target: each for each in left if _is_free(root, each.target)}:  # one can make way for another
        for each in ready.values():
            os.rename(*each)
        for folder in {os.path.dirname(path) for each in ready.values() for path in each}:
            sync_dir(Path(os.fsdecode(folder)))
        left = [each for each in left if ready.get(each.target) != each]
    for folder in sorted(emptied, reverse=True) if moves else ():
        with suppress(OSError):
            if exists(root, folder):
                os.rmdir(folder)
    return left


def _is_free(root: bytes, path: bytes) -> bool:
    return _has_folder(root, path) and not os.path.lexists(path)


def _has_folder(root: bytes, path: bytes) -> bool:
    """No link on the way is followed."""
    return all(os.path.isdir(each) and not os.path.islink(each) for each in versions.folders_between(root, path))
