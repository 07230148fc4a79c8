"""A thread's changes as a patch, and as counts of lines."""

from __future__ import annotations

import difflib
import os
import re
import stat
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from deep_worker.log.events import ChangedFile
from deep_worker.safety import secrets
from deep_worker.safety.secret_files import has_secret_name
from deep_worker.snapshots import git, reversal, versions
from deep_worker.snapshots.ignore import repository_top
from deep_worker.snapshots.objects import Objects
from deep_worker.snapshots.store import Recorded
from deep_worker.snapshots.versions import Change, Version


def by_root(recorded: Iterable[Recorded]) -> dict[bytes, list[Change]]:
    grouped = defaultdict[bytes, list[Change]](list)
    for row in recorded:
        grouped[row.root].append(row.change)
    return grouped


def net_changes(objects: Objects, changes: Iterable[Change]) -> list[Change]:
    """Return one change for each file. What others did to it between two steps is left out, where it can be."""
    net = []
    for path, own in sorted(reversal.by_path(changes).items()):
        try:
            old = reversal.without(objects, own[-1].new, own)
        except reversal.Clash:
            old = own[0].old
        change = Change(path, old, own[-1].new, next((each.doubt for each in own if each.doubt), ""))
        net += [change] if change.old != change.new and not change.is_of_folder else []
    return net


def describe(objects: Objects, root: bytes, changes: list[Change]) -> list[ChangedFile]:
    """`changes` has one change for each path."""
    files = [change for change in changes if not change.is_of_folder]
    shown = {change.path: change for change in files if not _why_left_out(objects, change)}
    counts = _counts(objects, root, list(shown.values()))
    return [
        ChangedFile(
            path=versions.shown(change.path, root),
            status=change.status,
            added=added,
            removed=removed,
            doubt=change.doubt,
        )
        for change in sorted(files, key=lambda change: change.path)
        for added, removed in [counts.get(change.path, (0, 0)) if change.path in shown else (None, None)]
    ]


def patch(objects: Objects, root: bytes, changes: list[Change]) -> bytes:
    """A key that became known only after its file was saved is masked."""
    changes = [change for change in changes if not _why_left_out(objects, change)]
    if not git.find():
        return secrets.mask_bytes(b"".join(_plain_patch(objects, root, change) for change in changes))
    # `git apply` takes paths from the top of the repository, in whichever of its folders it runs.
    lead = (root[len(repository_top(root) or root) :] + b"/").lstrip(b"/")
    prefixes = b"--src-prefix=a/" + lead, b"--dst-prefix=b/" + lead
    return secrets.mask_bytes(_diff(objects, root, changes, "--patch", "--binary", *prefixes))


def omissions(objects: Objects, root: bytes, changes: list[Change]) -> list[str]:
    return [
        f"{versions.shown(change.path, root)} was {change.status}. It {why}, so the patch lacks it."
        for change in changes
        if (why := _why_left_out(objects, change))
    ]


def _why_left_out(objects: Objects, change: Change) -> str:
    sides = [version for version in (change.old, change.new) if version]
    if not all(version.is_saved for version in sides):
        return f"is over {versions.MAX_FILE_BYTES // 10**6} MB or unreadable"
    is_secret = has_secret_name([os.fsdecode(change.path)]) or any(version.oid in objects.vault for version in sides)
    return "may hold secrets" if is_secret else ""


def _counts(objects: Objects, root: bytes, changes: list[Change]) -> dict[bytes, tuple[int | None, int | None]]:
    counts: dict[bytes, tuple[int | None, int | None]] = {}
    if not git.find():
        for change in changes:
            marks = [line[:1] for line in _plain_patch(objects, root, change).split(b"\n")[2:]]
            counts[change.path] = marks.count(b"+"), marks.count(b"-")
        return counts
    for row in _diff(objects, root, changes, "--numstat", "-z").split(b"\0")[:-1]:
        added, removed, name = row.split(b"\t", 2)
        counts[os.path.join(root, name)] = (None, None) if added == b"-" else (int(added), int(removed))
    return counts


def _diff(objects: Objects, root: bytes, changes: list[Change], *options: git.Word) -> bytes:
    """The trees and the index that git needs for this are kept out of the store."""
    if not (files := [change for change in changes if not change.is_of_folder]):
        return b""
    with tempfile.TemporaryDirectory() as folder:
        objects.export({side.oid for change in files for side in (change.old, change.new) if side}, Path(folder))
        shared = '"{}"'.format(re.sub(r'(["\\])', r"\\\1", str(objects.folder / "objects")))  # it may hold a colon
        env = objects.env | {"GIT_OBJECT_DIRECTORY": folder, "GIT_ALTERNATE_OBJECT_DIRECTORIES": shared}
        envs = [env | {"GIT_INDEX_FILE": f"{folder}/{side}"} for side in ("old", "new")]
        for side, own in enumerate(envs, 1):
            rows = b"".join(
                _index_row(change.path[len(root) :].lstrip(b"/"), (change.old, change.new)[side - 1])
                for change in files
            )
            git.run("-c", "core.protectNTFS=false", "update-index", "-z", "--index-info", env=own, input=rows)
        tree = git.run("write-tree", "--missing-ok", env=envs[0]).strip()
        return git.run("-c", "core.quotePath=false", "diff-index", "--cached", *options, tree, env=envs[1])


def _index_row(name: bytes, version: Version | None) -> bytes:
    if not version or version.is_folder:
        return b""
    mode = 0o120000 if version.is_link else 0o100755 if version.mode & stat.S_IXUSR else 0o100644
    return b"%o %b\t%b\0" % (mode, version.oid.encode(), name)


def _plain_patch(objects: Objects, root: bytes, change: Change) -> bytes:
    """Without git, only the file tools' changes are known, and those are of text."""
    sides = [version if version and not version.is_folder else None for version in (change.old, change.new)]
    old, new = (re.findall(rb"[^\n]*\n|[^\n]+", objects.read(side.oid)) if side else [] for side in sides)
    name = os.path.relpath(change.path, root)
    names = [lead + name if side else b"/dev/null" for lead, side in zip((b"a/", b"b/"), sides, strict=True)]
    lines = difflib.diff_bytes(difflib.unified_diff, old, new, names[0], names[1])
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)
