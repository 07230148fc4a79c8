"""Walk a tree as git sees it, without leaving the workspace."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import regex
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from deep_worker.safety.paths import Workspace
from deep_worker.tools.base import ToolError
from deep_worker.tools.files.opening import open_regular
from deep_worker.tools.limits import Deadline

MATCH_SECONDS = 2.0
_MAX_IGNORE_BYTES = 1_000_000

# The folder of the .gitignore, the pattern, and whether a match is ignored (with `!` it is not).
_Rule = tuple[str, "regex.Pattern[str]", bool]


def wildcard(line: str) -> tuple[regex.Pattern[str], bool] | None:
    """Compile a line of .gitignore with `regex`, which unlike `re` supports time-outs."""
    source, ignores = GitIgnoreSpecPattern.pattern_to_regex(line)
    if not isinstance(source, str):
        return None
    # pathspec's expression also matches everything under a matching folder, but the walk handles that itself.
    source = regex.sub(r"\(\?P<\w+>/\)", "/$", source)
    return regex.compile(source + "." if source.endswith("/") else source, regex.DOTALL), bool(ignores)


def _rules(folder: str, deadline: Deadline) -> list[_Rule]:
    try:
        with open_regular(folder + ".gitignore", ".gitignore") as file:
            lines = file.read(_MAX_IGNORE_BYTES).decode("utf-8-sig", "surrogateescape").splitlines()
    except (OSError, ToolError):
        return []
    rules: list[_Rule] = []
    for line in reversed(lines):
        deadline.check()
        with suppress(ValueError, regex.error):  # git also skips a line that it cannot read
            if rule := wildcard(line):
                rules.append((folder, *rule))
    return rules


def _ignored(path: str, rules: list[_Rule]) -> bool:
    found = (ignores for base, pattern, ignores in rules if pattern.search(path[len(base) :], timeout=MATCH_SECONDS))
    return next(found, False)


def files(top: Path, workspace: Workspace, deadline: Deadline) -> Iterator[tuple[str, str]]:
    """Yield each file under `top` that is not ignored, and its real path. Links to folders are not entered."""
    start = os.path.join(top, "")
    rules: list[_Rule] = []
    for parent in reversed(top.parents):
        if workspace.allows(parent) and not workspace.in_state(top):
            rules = _rules(os.path.join(parent, ""), deadline) + rules
    # A folder that is ignored itself was asked for by name, so the rules above it do not hold.
    if _ignored(start, rules):
        rules = []
    stack = [(start, rules)]
    while stack:
        folder, rules = stack.pop()
        try:
            entries = listing(folder, deadline)
        except OSError:
            if folder == start:
                raise
            continue
        if any(entry.name == ".git" for entry in entries):
            rules = []  # a nested repository inherits no rules
        rules = _rules(folder, deadline) + rules
        below = []
        for entry in entries:
            deadline.check()
            real = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
            if entry.name == ".git" or not workspace.allows(real):
                continue
            if entry.is_dir(follow_symlinks=False):
                if not _ignored(entry.path + "/", rules):
                    below.append((entry.path + "/", rules))
            elif not _ignored(entry.path, rules) and os.path.isfile(real):
                yield entry.path, real
        stack += reversed(below)


def listing(folder: Path | str, deadline: Deadline) -> list[os.DirEntry[str]]:
    entries = []
    with os.scandir(folder) as scan:
        for entry in scan:
            deadline.check()
            entries.append(entry)
    return sorted(entries, key=lambda entry: entry.name)
