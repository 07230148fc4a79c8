"""What a container sees of this machine. Every folder has the same path inside as outside. All of it blocks."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from deep_worker.config.paths import make_private_dir
from deep_worker.execution import protected, spellings
from deep_worker.execution.protected import TMP
from deep_worker.safety.paths import Workspace, inside

MAX_SPELLINGS = 2000  # each is a mount, which slows the start of a container


class Mount(NamedTuple):
    source: Path | None  # None hides what is there
    writable: bool = False


def _readable(workspace: Workspace) -> list[Path]:
    readable = [path for path in workspace.readable if path.exists()]
    if tree := workspace.worktree:
        readable += [tree.checkout, tree.common, tree.top]  # hooks run the checkout's scripts
    return readable


def guarded(workspace: Workspace, env: Mapping[str, str]) -> tuple[list[Path], list[Path], list[Path]]:
    """Return the paths that are hidden, those that are read-only, and the folders that are pinned."""
    roots, everything = protected.writable_roots(workspace), protected.hidden_paths(workspace, env)
    protected.require_visible("--container", workspace, everything)
    opened = [*roots, *_readable(workspace)]
    hidden = [path for path in everything if inside(path, opened)]
    fixed = [path for path in protected.fixed_paths(workspace) if not inside(path, hidden)]
    return hidden, fixed, protected.pinned_folders(roots, hidden + fixed)


def plan(workspace: Workspace, env: Mapping[str, str], temp: Path) -> dict[Path, Mount]:
    """Return the mounts by their paths in the container."""
    roots, tree = protected.writable_roots(workspace), workspace.worktree
    make_private_dir(temp)
    for path in workspace.readable:
        if workspace.in_state(path) and not path.exists():
            make_private_dir(path)  # mounting it only once it exists would take a new container
    readable, (hidden, fixed, pinned) = _readable(workspace), guarded(workspace, env)

    mounts = {path: Mount(path) for path in readable if not inside(path, roots) or inside(path.parent, hidden)}
    # With every folder on the way to a hidden path mounted, `doubtful` has only the mounts' own names to look at.
    mounts |= {above: Mount(above) for path in hidden for above in path.parents if inside(above, readable)}
    mounts |= {path: Mount(path, not inside(path, fixed)) for path in pinned}
    mounts |= {path: Mount(path) for path in fixed} | dict.fromkeys(hidden, Mount(None))
    if tree and tree.private.is_dir():
        mounts |= {tree.admin / name: Mount(tree.private / name, can) for name, can in protected.PRIVATE_GIT.items()}
    # Mount points lie in folders that no command can write, since the engine would follow a link there.
    return dict.fromkeys(protected.folders_in_tmp(mounts), Mount(None)) | mounts | {TMP: Mount(temp, True)}


def doubtful(mounts: dict[Path, Mount]) -> dict[Path, Path]:
    """Return the mounts that another letter case might get round, each with one such path in the container."""
    hidden, found = [path for path, mount in mounts.items() if not mount.source], {}
    for path in mounts:
        above = mounts.get(path.parent)
        if not above or not above.source or path.parent == TMP:
            continue
        protects = above.writable or any(inside(each, [path]) for each in hidden)
        if protects and (other := spellings.other_spelling(above.source / path.name)):
            found[path] = path.with_name(other)
    return found


def spelling_covers(mounts: dict[Path, Mount], leaks: list[Path]) -> dict[Path, Mount]:
    """Return mounts that hide every other spelling of `leaks`, or of as many as can be closed, shortest first."""
    covers = dict[Path, Mount]()
    for path in sorted(leaks, key=lambda path: len(path.name)):
        outside = (mounts[path.parent].source or path.parent) / path.name
        names = spellings.every_other_spelling(outside, MAX_SPELLINGS - len(covers))
        covers |= {path.with_name(name): Mount(None) for name in names or ()}
    return covers


def fingerprint(mounts: dict[Path, Mount]) -> list[str]:
    """Name each mount with its file's identity, since replacing a file outside, as editors do, takes its mount off."""
    return [f"{path} {mount} {os.lstat(mount.source or path).st_ino}" for path, mount in mounts.items()]


def options(mounts: dict[Path, Mount], scratch: Path) -> list[str]:
    """Make the empty folders and the mount points, and return the engine's options.

    A folder is hidden by an empty one in `scratch`, and not by a tmpfs, into which Podman copies what it covers.
    """
    sources, words = dict[Path, Path](), list[str]()
    for number, (path, mount) in enumerate(sorted(mounts.items())):
        beneath = mounts.get(path.parent, Mount(None)).source if path.parent != TMP else None
        empty = not mount.source and (beneath / path.name if beneath else path).is_dir()
        source = sources[path] = mount.source or (
            make_private_dir(scratch / str(number)) if empty else Path(os.devnull)
        )
        above = next((parent for parent in path.parents if parent in mounts), None)
        if above and (above == TMP or not mounts[above].source):  # one that the engine made could belong to root
            _make_point(sources[above] / path.relative_to(above), source.is_dir())
        fields = ["type=bind", f"source={source}", f"target={path}", *["readonly"] * (not mount.writable)]
        csv.writer(line := io.StringIO()).writerow(fields)
        words += ["--mount", line.getvalue().removesuffix("\r\n")]
    return words


def _make_point(point: Path, is_folder: bool) -> None:
    if point.is_symlink() or (is_folder and point.is_file()):
        point.unlink()
    (point if is_folder else point.parent).mkdir(parents=True, exist_ok=True)
    if not is_folder:
        os.close(os.open(point, os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600))
