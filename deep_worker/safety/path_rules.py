"""How a rule's pattern matches a path."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from deep_worker.safety.cached import cached_start
from deep_worker.safety.paths import Workspace, inside, real_name
from deep_worker.safety.rules import Rule, escape, wildcard
from deep_worker.safety.secret_files import SNIFF, has_secret_name, holds_secrets, is_private_key


class File(NamedTuple):
    """A path as the model gave it. It is resolved only if a rule needs that."""

    workspace: Workspace
    given: str

    def real(self) -> str:
        return real_name(self.workspace.absolute(self.given.replace("\0", "")))  # the tool refuses a NUL

    def matches(self, pattern: str, limiting: bool) -> bool:
        return self.matcher(limiting)(pattern)

    def matcher(self, limiting: bool) -> Callable[[str], bool]:
        """Return a test of patterns on the real path. A `limiting` rule, deny or ask, also matches the given name."""
        paths = {self.real(), os.path.normpath(self.workspace.absolute(self.given))} if limiting else {self.real()}
        return lambda pattern: any(map(_matcher(pattern, self.workspace, limiting), paths))

    def is_secret(self, may_block: bool = True) -> bool:
        """Tell whether the tools could read the file, and it is of a kind that usually holds secrets.

        Unless it `may_block`, this raises BlockingIOError if the answer is not in memory.
        """
        real, named = self.real(), os.path.normpath(self.workspace.absolute(self.given))
        if self.workspace.in_state(real) and not self.workspace.allows(real):
            return False
        if may_block:
            return holds_secrets(real, named)
        return is_private_key(cached_start(real, SNIFF, self.workspace.state)) or has_secret_name([real, named])

    def pattern(self) -> str:
        return escape(os.path.join(".", self.workspace.show(self.real())))


def any_of(limits: Sequence[Rule], workspace: Workspace) -> Callable[[str], bool]:
    """Return a test for whether an absolute path matches one of these deny or ask rules."""
    matchers = [_matcher(rule.pattern, workspace, True) for rule in limits if rule.pattern]
    return lambda path: any(matches(path) for matches in matchers)


def _matcher(pattern: str, workspace: Workspace, limiting: bool) -> Callable[[str], bool]:
    """Return a test for an absolute path. A pattern that matches a folder matches all that is in it."""
    start, globs, anywhere = _parts(pattern)
    base = os.path.normpath(workspace.absolute(start))
    # The model may have made a link in the workspace, so an allow rule does not follow one.
    follow = limiting or not inside(base, workspace.roots)
    folders = {base, real_name(base)} if follow else {base}
    choices = [_as_globs(folder) + globs for folder in folders]
    clues = {_clue(choice) for choice in ([anywhere, *choices] if anywhere else choices)}

    def matches(path: str) -> bool:
        # A search asks this of every file, and nearly all lack the rule's words. Beyond ASCII, letter case is subtler.
        if path.isascii() and not any(map(path.lower().__contains__, clues)):
            return False
        if anywhere and _starts(anywhere, _names(workspace.show(path)), limiting):
            return True
        return any(_starts(choice, _names(path), limiting) for choice in choices)

    if not (tree := workspace.worktree):
        return matches
    # A rule that names a file of the checkout holds for its copy. A deny or ask rule also holds the other way round.
    return lambda path: (
        matches(path) or matches(tree.in_checkout(path)) or (limiting and matches(tree.in_worktree(path)))
    )


@lru_cache(maxsize=1024)
def _parts(pattern: str) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """Return the path before the first wildcard, the globs from there on, and any globs that match at any depth."""
    names = tuple(pattern.rstrip("/").split("/"))
    fixed = next((i for i, name in enumerate(names) if re.search(r"[*?]", re.sub(r"\\.", "", name))), len(names))
    start = re.sub(r"\\(.)", r"\1", "/".join(names[:fixed]), flags=re.DOTALL) or "/" * pattern.startswith("/")
    return start, names[fixed:], ("**", *names) if len(names) == 1 or names[0] == "**" else ()


@lru_cache(maxsize=1024)
def _clue(globs: tuple[str, ...]) -> str:
    """Return some text, in lower case, that is in every path which these globs match."""
    words = (max(re.findall(r"[\w.-]*", glob, re.ASCII), key=len) for glob in reversed(globs))
    return next(filter(None, words), "").lower()


@lru_cache(maxsize=1024)
def _as_globs(folder: str) -> tuple[str, ...]:
    return tuple(map(escape, _names(folder)))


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
