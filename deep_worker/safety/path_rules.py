"""Rules about files."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from deep_worker.config.settings import Settings
from deep_worker.safety.paths import Workspace
from deep_worker.safety.rules import escape, rules_for, wildcard


class File(NamedTuple):
    """A path as the model gave it. It is resolved only if a rule needs that."""

    workspace: Workspace
    given: str

    def real(self) -> str:
        # The tool itself refuses a NUL.
        return self.workspace.real(_absolute(self.given.replace("\0", ""), self.workspace))

    def matches(self, pattern: str, limiting: bool) -> bool:
        """A limit holds for the name that was given, too. Leave is only for the file that is really touched."""
        paths = {self.real(), os.path.normpath(_absolute(self.given, self.workspace))} if limiting else {self.real()}
        return any(map(_matcher(pattern, self.workspace, limiting), paths))

    def pattern(self) -> str:
        return escape(os.path.join(".", self.workspace.show(self.real())))


def unsearchable(top: str, workspace: Workspace, settings: Settings) -> Callable[[str], bool] | None:
    """Tells the files that a search of the folder `top` must skip. None if there can be none."""
    rules = list(rules_for("grep", settings.deny, True))
    if not settings.skip_permissions:  # an ask rule that matches the folder itself has had its answer
        asking = rules_for("grep", settings.ask, True)
        rules += [rule for rule in asking if rule.pattern and not File(workspace, top).matches(rule.pattern, True)]
    matchers = [_matcher(rule.pattern, workspace, True) for rule in rules if rule.pattern]
    return (lambda path: any(matches(path) for matches in matchers)) if matchers else None


def _absolute(path: str, workspace: Workspace) -> str:
    if workspace.user_home and (path == "~" or path.startswith("~/")):
        return f"{workspace.user_home}{path[1:]}"
    return os.path.join(workspace.root, path)


def _matcher(pattern: str, workspace: Workspace, limiting: bool) -> Callable[[str], bool]:
    """Tests an absolute path. A pattern that matches a folder matches all that is in it."""
    start, globs, anywhere = _parts(pattern)
    base = os.path.normpath(_absolute(start, workspace))
    # A link inside the workspace may be the model's own, so it widens no allow rule.
    follow = limiting or os.path.isabs(workspace.show(base))
    choices = [_below(folder, globs) for folder in ({base, workspace.real(base)} if follow else {base})]

    def matches(path: str) -> bool:
        if anywhere and _starts(anywhere, _names(workspace.show(path)), limiting):
            return True
        return any(_starts(choice, _names(path), limiting) for choice in choices)

    return matches


@lru_cache(maxsize=1024)
def _parts(pattern: str) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """The path before the first wildcard, the names from there, and the names to look for at any depth, if any."""
    names = tuple(pattern.rstrip("/").split("/"))
    fixed = next((i for i, name in enumerate(names) if re.search(r"[*?]", re.sub(r"\\.", "", name))), len(names))
    start = re.sub(r"\\(.)", r"\1", "/".join(names[:fixed]), flags=re.DOTALL) or "/" * pattern.startswith("/")
    return start, names[fixed:], ("**", *names) if len(names) == 1 or names[0] == "**" else ()


@lru_cache(maxsize=1024)
def _below(folder: str, globs: tuple[str, ...]) -> tuple[str, ...]:
    return (*map(escape, _names(folder)), *globs)


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


def _starts(globs: tuple[str, ...], names: list[str], any_case: bool) -> bool:
    reached = {0}
    for glob in globs:
        if glob == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and wildcard(glob, any_case).match(names[at])}
        if not reached:
            return False
    return True
