"""Working out what files would hold without some changes, and with all that others have done to them since."""

from __future__ import annotations

import os
import stat
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from deep_worker.snapshots import carried, git, versions
from deep_worker.snapshots.objects import Objects
from deep_worker.snapshots.vault import Locked
from deep_worker.snapshots.versions import Change, Version

_NEW_FOLDER = Version(stat.S_IFDIR | 0o755)
_UNSAVED = f"it was over {versions.MAX_FILE_BYTES // 10**6} MB or unreadable, so its content is not saved"


class Clash(Exception):
    """A change cannot be taken back without losing another. The message says why."""


@dataclass
class Plan:
    """What must be done to one workspace."""

    root: bytes
    changes: dict[bytes, Change] = field(default_factory=dict)
    conflicts: dict[bytes, str] = field(default_factory=dict)
    moves: list[carried.Move] = field(default_factory=list)


def by_path(changes: Iterable[Change]) -> dict[bytes, list[Change]]:
    """Group changes by path, and join those that nobody else's came between."""
    grouped = defaultdict[bytes, list[Change]](list)
    for change in changes:
        if change.is_carried:
            continue
        own = grouped[change.path]
        if own and own[-1].new == change.old:
            earlier = own.pop()
            change = Change(change.path, earlier.old, change.new, earlier.doubt or change.doubt)
        own += [change] if change.old != change.new else []
    return {path: own for path, own in grouped.items() if own}


def without(objects: Objects, now: Version | None, changes: list[Change]) -> Version | None:
    """Take one path's changes out of `now`, the latest first. Raises Clash."""
    for change in reversed(changes):
        now = _merge(objects, change.new, now, change.old)
    return now


def plan(objects: Objects, root: bytes, changes: list[Change]) -> Plan:
    """Look at the workspace, and change nothing in it. What would be replaced is saved, for a redo."""
    result = Plan(root)
    moves = carried.joined(carried.among(root, changes))
    result.moves = [move.reversed() for move in moves if carried.exists(root, move.target)]
    for path, own in by_path(changes).items():
        try:
            now = objects.look(root, path)
            if (wanted := without(objects, now, own)) == now:
                continue
            if any(version and not version.is_saved for version in (now, wanted)):
                raise Clash(_UNSAVED)
            if wanted:
                objects.vault.read(wanted.oid)  # a lost key must stop the undo before it begins
            result.changes[path] = Change(path, now, wanted, next((c.doubt for c in own if c.doubt), ""))
        except (Clash, Locked) as why:
            result.conflicts[path] = str(why)
        except PermissionError:
            result.conflicts[path] = "its folder cannot be read"
    return result


def fit_folders(objects: Objects, plan: Plan) -> None:
    """Keep the folders that still hold something, add those that are needed, and find what stands in the way."""
    changes = plan.changes

    def will_be_folder(path: bytes) -> bool:
        final = changes[path].new if path in changes else objects.look(plan.root, path, save=False)
        return bool(final and final.is_folder)

    plan.moves = [move for move in plan.moves if will_be_folder(os.path.dirname(move.target))]
    leaving = {move.source for move in plan.moves}
    for path in sorted(changes, reverse=True):  # a folder comes after what is in it
        old, new = changes[path].old, changes[path].new
        if not (old and old.is_folder) or (new and new.is_folder):
            continue
        inside = (os.path.join(path, name) for name in os.listdir(path))
        if any(inner not in changes or changes[inner].new for inner in inside if inner not in leaving):
            del changes[path]
            if new:
                plan.conflicts[path] = "it is now a folder that holds other files"
    for path in sorted(changes):
        for folder in versions.folders_between(plan.root, path) if changes[path].new else ():
            now = objects.look(plan.root, folder, save=False) if folder not in changes else changes[folder].old
            final = changes[folder].new if folder in changes else now
            if final and not final.is_folder:
                plan.conflicts[path] = f"{versions.shown(folder, plan.root)} is no longer a folder"
            elif not final:
                changes[folder] = Change(folder, now, now if now and now.is_folder else _NEW_FOLDER)
        parent = os.path.dirname(path)
        if parent not in changes and os.path.isdir(parent) and not os.access(parent, os.W_OK | os.X_OK):
            plan.conflicts[path] = "its folder is read-only"


def _merge(objects: Objects, base: Version | None, ours: Version | None, theirs: Version | None) -> Version | None:
    if base in (ours, theirs) or ours == theirs:
        return theirs if ours == base else ours
    if all(version is None or version.is_folder for version in (base, ours, theirs)):
        return ours
    if not ours:
        raise Clash("it has been deleted or moved since")
    if not base:
        raise Clash("another file has its name now")
    if not theirs:
        raise Clash("it would be deleted, but has been changed since")
    if not all(stat.S_ISREG(version.mode) for version in (base, ours, theirs)):
        raise Clash("it has been replaced since")
    mode = ours.mode ^ ((base.mode ^ theirs.mode) & ~(base.mode ^ ours.mode))
    if base.oid in (ours.oid, theirs.oid) or ours.oid == theirs.oid:
        return Version(mode, theirs.oid if ours.oid == base.oid else ours.oid)
    if not all(version.is_saved for version in (base, ours, theirs)):
        raise Clash(_UNSAVED)
    oids = [version.oid for version in (ours, base, theirs)]
    try:
        merged = _merge_lines(*map(objects.read, oids))
    except Locked as why:
        raise Clash(str(why)) from None
    return Version(mode, objects.add(merged, is_secret=any(oid in objects.vault for oid in oids)))


def _merge_lines(*texts: bytes) -> bytes:
    if not git.find():
        raise Clash("it has been changed since, and merging needs git")
    if any(b"\0" in text for text in texts):
        raise Clash("it has been changed since, and is not text")
    with tempfile.TemporaryDirectory() as folder:
        names = "now", "changed", "original"
        for name, text in zip(names, texts, strict=True):
            Path(folder, name).write_bytes(text)
        try:
            return git.run("merge-file", "--stdout", "--quiet", *names, env={"GIT_DIR": os.devnull}, cwd=folder)
        except git.GitFailed:
            raise Clash("the same lines, or those next to them, have been changed since") from None
