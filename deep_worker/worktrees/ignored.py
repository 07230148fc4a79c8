"""The ignored files of a worktree. No merge takes them, yet one may be the only copy of a result. All of it blocks."""

from __future__ import annotations

import filecmp
import os
import shutil
import stat
from contextlib import ExitStack, suppress
from pathlib import PurePath

from deep_worker.snapshots.ignore import ALWAYS
from deep_worker.worktrees.git import Git
from deep_worker.worktrees.record import Worktree

# Tools make these again by themselves. `build` and `dist` are not among them, since a build may be what was asked for.
CACHES = (
    *ALWAYS, ".cache/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/", ".tox/", ".nox/", ".eggs/",
    "*.egg-info/", ".gradle/", ".next/", ".nuxt/", ".svelte-kit/", ".turbo/", ".parcel-cache/", ".pnpm-store/",
    ".yarn/", ".dart_tool/", "bower_components/", "vendor/", "Pods/", "*.pyc", "*.o", "*.class", "*.tsbuildinfo",
    ".coverage", ".eslintcache", ".DS_Store",
)  # fmt: skip
MARKS = ("CACHEDIR.TAG", "pyvenv.cfg")  # a folder that holds one is a cache or a virtualenv, whatever its name


def last_change(tree: Worktree) -> int:
    """Return when an ignored file last changed. Unlike the time of modification, no program can set this one back."""
    return max((found.st_ctime_ns for found in _ignored(tree).values()), default=0)


def results(tree: Worktree) -> list[str]:
    """Return those that were made or changed after the set-up, and of which the checkout has no copy."""
    return [name for name in _made(tree) if not _is_copied(tree.top, tree.checkout, name)]


def hand_over(tree: Worktree, top: str) -> list[str]:
    """Move a sub-agent's ignored files to its parent's `top`, and return them. Those whose place is taken stay."""
    moved = []
    for name in _made(tree):
        with suppress(OSError):
            if not _is_copied(tree.top, top, name):
                _copy(os.path.join(tree.top, name), top, name)
                moved.append(name)
            os.unlink(os.path.join(tree.top, name))
    return moved


def _made(tree: Worktree) -> list[str]:
    return sorted(name for name, found in _ignored(tree).items() if found.st_ctime_ns > tree.set_up_ns)


def _ignored(tree: Worktree) -> dict[str, os.stat_result]:
    """Caches and links are left out. A nested repository is one entry."""
    git, others = Git(tree.admin, tree.top, tree.env), ("ls-files", "-z", "--others")
    names = {*git.names(*others, *(f"--exclude={each}" for each in CACHES))}
    marked = tuple(f"{folder}/" for folder, file in map(os.path.split, names) if folder and file in MARKS)
    found = {}
    for name in names - {*git.names(*others, "--exclude-standard")}:
        if not name.startswith(marked):
            with suppress(FileNotFoundError):
                found[name] = os.lstat(os.path.join(tree.top, name))
    return {name: each for name, each in found.items() if not stat.S_ISLNK(each.st_mode)}


def _is_copied(top: str, other: str, name: str) -> bool:
    """A link is no copy, since it may lead back into the worktree."""
    copy = os.path.join(other, name)
    with suppress(OSError):
        return os.path.realpath(copy) == copy and filecmp.cmp(os.path.join(top, name), copy, shallow=False)
    return False


def _copy(source: str, top: str, name: str) -> None:
    """It replaces no file and follows no link, which a sandboxed command could aim at any folder."""
    *folders, file = PurePath(name).parts
    with ExitStack() as stack:
        old = stack.enter_context(open(source, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NOFOLLOW)))
        stack.callback(os.close, at := os.open(top, os.O_DIRECTORY))
        for folder in folders:
            with suppress(FileExistsError):
                os.mkdir(folder, dir_fd=at)
            stack.callback(os.close, at := os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=at))
        mode = os.fstat(old.fileno()).st_mode & 0o777
        made = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=at)
        try:
            with open(made, "wb") as new:
                shutil.copyfileobj(old, new)
                new.flush()
                os.fsync(made)
        except OSError:
            os.unlink(file, dir_fd=at)
            raise
