"""Reading a working tree's present files into git's objects, and changing them to those of another commit."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePath
from typing import NamedTuple

from deep_worker.errors import Conflict
from deep_worker.snapshots.ignore import ALWAYS
from deep_worker.worktrees.git import Git, joined, listed
from deep_worker.worktrees.record import Worktree

_GITLINK = "160000 "


class Present(NamedTuple):
    git: Git  # with a scratch index that holds these files
    tree: str
    nested: list[str]  # repositories inside it, whose files git cannot take


def stamp(top: str, name: str) -> list[int]:
    try:
        found = os.lstat(os.path.join(top, name))
    except OSError:
        return []
    return [found.st_mode, found.st_size, found.st_mtime_ns]


def differing(git: Git) -> set[str]:
    """Return the files that are changed, deleted or new, compared with the index. Ignored ones are left out."""
    others = git.names("ls-files", "-z", "--others", "--exclude-standard", *(f"--exclude={each}" for each in ALWAYS))
    return {*git.names("ls-files", "-z", "--modified"), *others}


@contextmanager
def present(git: Git, tree: Worktree | None) -> Iterator[Present]:
    """Store the files as they are, except for what the set-up left there. The real index does not change."""
    with tempfile.TemporaryDirectory() as scratch:
        with suppress(FileNotFoundError):
            shutil.copy2(os.path.join(git.admin, "index"), scratch)  # with its time, by which git tells recent edits
        git = git.using(GIT_INDEX_FILE=os.path.join(scratch, "index"))
        from_setup = {name for name, was in tree.from_setup.items() if stamp(git.top, name) == was} if tree else set()
        names = differing(git)
        nested = [name for name in names if name.endswith("/")]
        changed = sorted(names - from_setup - {*nested})
        # git will not look for a file whose folder has become a link.
        if behind_links := [name for name in changed if _is_behind_link(git.top, name)]:
            git.run("update-index", "--force-remove", "-z", "--stdin", input=joined(behind_links))
            changed = sorted({*changed} - {*behind_links})
        git.run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=joined(changed))
        if tree and from_setup:  # even if the agent has committed them
            before = git.names("ls-tree", "-r", "-z", tree.origin)
            entries = [f"0 {'0' * len(tree.origin)}\t{name}" for name in from_setup if not name.endswith("/")]
            entries += [entry for entry in before if entry.partition("\t")[2] in from_setup]
            git.run("update-index", "-z", "--index-info", input=joined(entries))
        links = (line.partition("\t")[2] for line in git.names("ls-files", "-z", "-s") if line.startswith(_GITLINK))
        nested += [name for name in links if os.path.lexists(os.path.join(git.top, name, ".git"))]
        yield Present(git, git.text("write-tree"), nested)


def merged(git: Git, ours: str, theirs: str) -> tuple[str, list[str]]:
    """Merge two commits without touching a file, and return the tree and the conflicts."""
    said = git.run("merge-tree", "--write-tree", "--name-only", "-z", ours, theirs, ok=(0, 1))
    if not said:
        raise Conflict(f"git cannot merge {theirs} into {ours}. Nothing was changed.")
    # A clean merge prints only its tree. Some conflicts, such as a split folder, name no file.
    tree, _, rest = os.fsdecode(said).partition("\0")
    names = [name for name in f"\0{rest}".partition("\0\0")[0].split("\0") if name]
    return tree, names or (["a folder that both sides have renamed"] if rest else [])


def check_way(git: Git, old: str, new: str) -> list[str]:
    """Return the files that differ between two commits. Raises Conflict if changing them would lose anything."""
    changed = git.changed(old, new)
    staged = set(git.names("diff-index", "--cached", "-z", "--name-only", old))
    staged &= set(git.names("diff-index", "--cached", "-z", "--name-only", new))  # else a merge was cut off here
    dirty = staged | set(git.names("ls-files", "-z", "--modified"))
    tracked = set(git.names("ls-files", "-z"))
    blocking = dirty.intersection(changed).union(*(_untracked_at(git.top, name, tracked) for name in changed))
    if blocking:
        raise Conflict(
            f"Nothing was merged. These files in {git.top} have uncommitted changes: {listed(blocking)}. "
            "Commit, stash or move them, and merge again."
        )
    if filtered := _filtered(git, changed):
        raise Conflict(
            f"Nothing was merged. These files pass through a git filter, such as LFS, which deep-worker never runs: "
            f"{listed(filtered)}. Commit them in the worktree, and merge its branch with git itself."
        )
    return changed


def switch(git: Git, old: str, new: str) -> None:
    """Change the files and the index from one commit to another. Other changes in both stay as they are."""
    git.run("update-index", "-q", "--ignore-submodules", "--refresh", ok=(0, 1))
    git.run("read-tree", "-m", "-u", old, new)


def _is_behind_link(top: str, name: str) -> bool:
    return any(os.path.islink(os.path.join(top, folder)) for folder in PurePath(name).parents[:-1])


def _untracked_at(top: str, name: str, tracked: Collection[str]) -> Iterator[str]:
    """Yield the untracked files at, above or below a path. git itself would overwrite the ignored ones."""
    for step in (*map(str, reversed(PurePath(name).parents[:-1])), name):
        path = os.path.join(top, step)
        if os.path.islink(path) or not os.path.isdir(path):
            if os.path.lexists(path) and step not in tracked:
                yield step
            return
    if name not in tracked:  # a tracked folder is a submodule
        for folder, folders, files in os.walk(os.path.join(top, name)):
            links = [each for each in folders if os.path.islink(os.path.join(folder, each))]
            found = (os.path.relpath(os.path.join(folder, each), top) for each in files + links)
            yield from (each for each in found if each not in tracked)


def _filtered(git: Git, names: list[str]) -> list[str]:
    if not git.filters:
        return []
    fields = os.fsdecode(git.run("check-attr", "-z", "--stdin", "filter", input=joined(names))).split("\0")
    return [name for name, value in zip(fields[::3], fields[2::3], strict=False) if value in git.filters]
