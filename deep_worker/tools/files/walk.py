"""Walk a tree as git sees it, without leaving the workspace."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import regex
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from deep_worker.safety.paths import Workspace
from deep_worker.tools.base import ToolError
from deep_worker.tools.files.opening import open_regular
from deep_worker.tools.limits import Deadline

MATCH_SECONDS = 2.0
_MAX_IGNORE_BYTES = 1_000_000

_AT_ANY_DEPTH = "^(?:.+/)?"  # how pathspec begins the expression of such a rule
_JOINED = 100  # rules in one expression, whose compiling cannot be interrupted


class _Rule(NamedTuple):
    """Neighbouring lines of a .gitignore, joined so that a file costs one match and not one for each line."""

    folder: str  # of the .gitignore
    pattern: regex.Pattern[str]
    by_name: bool  # it is matched against the last part of a path, which is far quicker
    ignores: bool  # with `!` it does not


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
            text = file.read(_MAX_IGNORE_BYTES).decode("utf-8-sig", "surrogateescape")
    except (OSError, ToolError):
        return []
    # git takes one CR off a line. A second is part of the name, as in macOS's `Icon\r`, but pathspec would strip it.
    lines = f"{text}\n".replace("\r\n", "\n").replace("\r\n", "[\r]\n").split("\n")
    rules = []
    for ignores, run in groupby(_expressions(reversed(lines), deadline), key=lambda found: found[2]):
        alike = list(run)
        for by_name in (True, False):
            sources = (source for source, named, _ in alike if named == by_name)
            while some := list(islice(sources, _JOINED)):
                deadline.check()
                joined = "^" * by_name + f"(?:{'|'.join(some)})"
                rules.append(_Rule(folder, regex.compile(joined, regex.DOTALL), by_name, ignores))
    return rules


def _expressions(lines: Iterable[str], deadline: Deadline) -> Iterator[tuple[str, bool, bool]]:
    """Yield each line's expression, whether that is for a name alone, and whether a match is ignored."""
    for line in lines:
        deadline.check()
        with suppress(ValueError, regex.error):  # git also skips a line that it cannot read
            if rule := wildcard(line):
                source = rule[0].pattern
                by_name = source.startswith(_AT_ANY_DEPTH) and "/" not in line.rstrip("/ ").removeprefix("**/")
                yield source.removeprefix(_AT_ANY_DEPTH) if by_name else source, by_name, rule[1]


def _ignored(path: str, rules: list[_Rule]) -> bool:
    """A folder's path must end with a slash."""
    name = path[path.rfind("/", 0, -1) + 1 :]
    for folder, pattern, by_name, ignores in rules:
        if pattern.search(name if by_name else path[len(folder) :], timeout=MATCH_SECONDS):
            return ignores
    return False


def _rules_above(top: Path, workspace: Workspace, deadline: Deadline) -> list[_Rule]:
    rules: list[_Rule] = []
    for parent, child in pairwise([*reversed(top.parents), top]):
        if workspace.allows(parent) and not workspace.in_state(top):
            inherited = [] if os.path.lexists(parent / ".git") else rules
            rules = _rules(os.path.join(parent, ""), deadline) + inherited
        if _ignored(os.path.join(child, ""), rules):  # it was asked for by name, so the rules above it do not hold
            rules = []
    return rules


def files(top: Path, workspace: Workspace, deadline: Deadline) -> Iterator[tuple[str, str]]:
    """Yield each file under `top` that is not ignored, and its real path. Links to folders are not entered."""
    start = os.path.join(top, "")
    stack = [(start, _rules_above(top, workspace, deadline))]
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
        below, allowed = [], workspace.allows(folder)
        for entry in entries:
            deadline.check()
            path = entry.path
            if entry.name == ".git":
                continue
            if entry.is_file(follow_symlinks=False):  # the listing tells this, with no system call
                if (allowed or workspace.allows(path)) and not _ignored(path, rules):
                    yield path, path
            elif entry.is_dir(follow_symlinks=False):
                if workspace.allows(path) and not _ignored(path + "/", rules):
                    below.append((path + "/", rules))
            elif (
                workspace.allows(real := os.path.realpath(path)) and not _ignored(path, rules) and os.path.isfile(real)
            ):
                yield path, real
        stack += reversed(below)


def listing(folder: Path | str, deadline: Deadline) -> list[os.DirEntry[str]]:
    entries = []
    with os.scandir(folder) as scan:
        for entry in scan:
            deadline.check()
            entries.append(entry)
    return sorted(entries, key=lambda entry: entry.name)
