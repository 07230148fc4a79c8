"""Noticing changes to a checkout's ignored files, most of which no snapshot saves. All of it blocks."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from deep_worker.log.audit import TouchedFile
from deep_worker.snapshots import git
from deep_worker.worktrees.files import stamp
from deep_worker.worktrees.git import variables
from deep_worker.worktrees.ignored import CACHES, MARKS

MAX_FILES = 10_000  # in one ignored folder; a larger one is not looked into
_CACHE = re.compile("|".join(fnmatch.translate(pattern.rstrip("/")) for pattern in CACHES))

Stamps = dict[str, list[int]]


def stamps(folder: str, env: Mapping[str, str]) -> Stamps | None:
    """Return the stamp of each ignored file but those of caches, or None if git cannot list them."""
    try:
        arguments = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        listed = git.run(*arguments, env=variables(env), cwd=folder)
    except (git.GitFailed, OSError):
        return None
    found: Stamps = {}
    for top in filter(None, os.fsdecode(listed).split("\0")):
        if not any(map(_CACHE.match, top.split("/"))):
            names = list(islice(_below(folder, top), MAX_FILES + 1)) if top.endswith("/") else [top]
            found |= {top: []} if len(names) > MAX_FILES else {name: stamp(folder, name) for name in names}
    return found


def changes(before: Stamps, after: Stamps) -> list[TouchedFile]:
    too_large = tuple(name for name in before | after if name.endswith("/"))
    return [
        TouchedFile(
            path=name,
            status="modified" if name in before and name in after else "added" if name in after else "deleted",
            unsure=True,
        )
        for name in sorted(before | after)
        if before.get(name) != after.get(name) and not name.startswith(too_large)
    ]


def _below(folder: str, top: str) -> Iterator[str]:
    waiting = [top]
    while waiting:
        with suppress(OSError), os.scandir(os.path.join(folder, at := waiting.pop())) as listing:
            entries = [entry for entry in listing if not _CACHE.match(entry.name) and entry.name != ".git"]
            if not any(entry.name in MARKS for entry in entries):
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(f"{at}{entry.name}/")
                    else:
                        yield at + entry.name
