"""What a thread knows of its workspace at the start: the files at its top, the git branch and what is uncommitted."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

MAX_NAMES, MAX_DIRTY = 20, 15
_SMALL_FOLDER = 6  # a folder with no more entries is shown with them, while there is room
_GIT_SECONDS = 2


def overview(root: Path, env: Mapping[str, str]) -> str:
    """Describe the workspace in up to three lines, without what cannot be read. This blocks."""
    lines = [f"Files: {_listed(_names(root), MAX_NAMES) or '(none yet)'}"]
    if any((folder / ".git").exists() for folder in (root, *root.parents)):
        with suppress(OSError, subprocess.SubprocessError):
            branch, *dirty = _git_status(root, env)
            lines += [f"Git branch: {branch}", f"Uncommitted: {_listed(dirty, MAX_DIRTY) or '(nothing)'}"]
    return "\n".join(lines)


def _entries(folder: Path, most: int) -> list[str]:
    with suppress(OSError), os.scandir(folder) as scan:
        found = [e.name + "/" * e.is_dir(follow_symlinks=False) for e in islice(scan, most) if e.name != ".git"]
        return sorted(found, key=lambda name: (name.startswith("."), name))
    return []


def _names(root: Path) -> list[str]:
    top = _entries(root, 2000)
    if len(top) > MAX_NAMES:  # where not all fit, the folders say most about a project
        top.sort(key=lambda name: (name.startswith("."), not name.endswith("/")))
    names, room = list[str](), MAX_NAMES - len(top)
    for name in top:
        inside = _entries(root / name, _SMALL_FOLDER + 1) if name.endswith("/") and name[0] != "." and room > 0 else []
        if 0 < len(inside) <= min(_SMALL_FOLDER, room):
            names, room = [*names, *(name + inner for inner in inside)], room - len(inside)
        else:
            names.append(name)
    return names


def _listed(names: list[str], most: int) -> str:
    # A name is anyone's text, so one that could pass for a line of the prompt is quoted.
    shown = [name if name.isprintable() and len(name) < 80 else json.dumps(name[:80]) for name in names[:most]]
    return ", ".join(shown) + (", and more" if len(names) > most else "")


def _git_status(root: Path, env: Mapping[str, str]) -> list[str]:
    """Return the branch, then each changed file. Nothing that the repository's settings name is run."""
    # PATH may name a folder in the workspace.
    folders = [folder for folder in env.get("PATH", "").split(":") if not Path(root, folder).is_relative_to(root)]
    git = shutil.which("git", path=":".join([*folders, os.defpath])) or "git"
    own = {"HOME": env.get("HOME", ""), "PATH": os.defpath, "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}

    def run(*arguments: str) -> list[str]:
        done = subprocess.run(
            [git, *arguments], cwd=root, env=own, input=b"", capture_output=True, timeout=_GIT_SECONDS, check=True
        )
        return done.stdout.decode(errors="replace").split("\0")[:-1]

    filters = [key for key in run("config", "--list", "--name-only", "-z") if key.startswith("filter.")]
    off = {"core.fsmonitor": "", "protocol.allow": "never"} | dict.fromkeys(filters, "")
    for number, (key, value) in enumerate(off.items()):
        own |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    own["GIT_CONFIG_COUNT"] = str(len(off))
    branch, *dirty = run("status", "--porcelain", "-z", "--branch", "--no-renames", "--ignore-submodules", "--", ".")
    return [branch.removeprefix("## ").removeprefix("No commits yet on ")[:100], *(line.strip() for line in dirty)]
