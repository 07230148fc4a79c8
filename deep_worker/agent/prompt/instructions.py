"""Instruction files: the user's own, the project's down to the working folder, and those of what a thread touches."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from deep_worker.agent.prompt.files import MAX_CHARS, Files, Unusable
from deep_worker.agent.prompt.front_matter import Document
from deep_worker.agent.prompt.imports import imports_in
from deep_worker.agent.prompt.links import Links
from deep_worker.agent.prompt.scopes import patterns_of
from deep_worker.config.file import Env
from deep_worker.safety.path_rules import any_of
from deep_worker.safety.paths import Workspace, inside, real_path
from deep_worker.safety.rules import Rule
from deep_worker.safety.settings_file import claude_folder

MAX_DEPTH, MAX_FILES, MAX_TOTAL = 5, 200, 200_000
# Of each group, the first that exists is read. Trying names costs the same in a folder of any size.
_AGENTS_MD = ("AGENTS.override.md", "AGENTS.md", "Agents.md", "agents.md")
_IN_FOLDER = (_AGENTS_MD, ("CLAUDE.md", "Claude.md", "claude.md"), (".claude/CLAUDE.md",), ("CLAUDE.local.md",))
_FIRST_NAMES = {name.partition("/")[0] for names in _IN_FOLDER for name in names}
_LONGEST_TICK = 3  # seconds
_NOT_OURS = {".git", "node_modules", "site-packages", ".venv", "vendor"}  # a dependency's author gives no orders


@dataclass(slots=True)
class Scoped:
    """A rule that waits until a matching file is touched."""

    path: Path
    text: str
    base: Path
    patterns: list[str]
    own: bool


@dataclass(slots=True)
class Found:
    files: Files
    texts: dict[Path, str] = field(default_factory=dict)  # the more general first
    why: dict[Path, str] = field(default_factory=dict)  # how each file came to be loaded, or why it was not needed
    scoped: list[Scoped] = field(default_factory=list)
    imported: set[Path] = field(default_factory=set)  # real paths, also of files that do not exist yet


class Instructions:
    """Finds a workspace's instructions, and blocks meanwhile. A file is `own` if it is the user's, and so trusted."""

    def __init__(self, files: Files, links: Links, env: Env) -> None:
        self._links, self._workspace, self._project = links, links.workspace, links.project
        self.start = found = Found(files)
        if home := self._workspace.user_home:
            claude = claude_folder(home, env)
            self._first(found, home / (env.get("CODEX_HOME") or ".codex"), _AGENTS_MD[:2], own=True)
            self._first(found, claude, ("CLAUDE.md",), own=True)
            self._rules(found, claude / "rules", self._project, own=True)
        self._first(found, self._workspace.state, _AGENTS_MD, own=True)
        for folder in (self._project, *_down(self._project, self._workspace.root)):
            self._folder(found, folder)
        self._imported = set(found.imported)

    def may_apply(self, touched: Iterable[str]) -> bool:
        """Tell whether `for_paths` could find anything for these real paths. This opens no file."""
        return bool(self.start.scoped or self._folders_with_files(touched))

    def for_paths(self, touched: Sequence[Path]) -> Found:
        """Return what holds for these real paths, besides what every thread starts with."""
        found = self._in_folders(touched)
        for rule in (*self.start.scoped, *found.scoped):
            matches = any_of(
                [Rule("", "", glob) for glob in rule.patterns], Workspace(rule.base, self._workspace.state)
            )
            if any(inside(path, [rule.base]) and matches(str(path)) for path in touched):
                with found.files.skipping(rule.path):
                    self._take(found, rule.path, rule.text, "a rule for some paths", rule.own)
        self._imported |= found.imported
        return found

    def imports(self, real: Path) -> bool:
        """Tell whether instructions import this file: those loaded so far, a rule, or those of a folder above it."""
        found = self._in_folders([real])
        for rule in (*self.start.scoped, *found.scoped):
            with suppress(Unusable):
                self._take(found, rule.path, rule.text, "", rule.own)
        return str(real).casefold() in {str(path).casefold() for path in self._imported | found.imported}

    def _in_folders(self, touched: Sequence[Path]) -> Found:
        found = Found(Files())
        for folder in self._folders_with_files(map(str, touched)):
            self._folder(found, Path(folder))
        return found

    def _folders_with_files(self, touched: Iterable[str]) -> list[str]:
        """Return the folders on the way down to these real paths that may hold instructions, the outer ones first."""
        top, folders = os.path.join(self._workspace.root, ""), dict[str, None]()
        for path in touched:
            names = path[len(top) :].split("/") if path.startswith(top) and path != top else []
            ours = list(takewhile(lambda name: name not in _NOT_OURS, names))
            folders |= {top + "/".join(ours[:depth]): None for depth, name in enumerate(ours, 1) if name != ".claude"}
        return list(filter(_may_hold_files, folders))

    def _folder(self, found: Found, folder: Path) -> None:
        for names in _IN_FOLDER:
            self._first(found, folder, names, own=False)
        self._rules(found, folder / ".claude/rules", folder, own=False)

    def _first(self, found: Found, folder: Path, names: Sequence[str], own: bool) -> None:
        if name := next((name for name in names if os.path.lexists(f"{folder}/{name}")), None):
            with found.files.skipping(path := folder / name):
                self._take(found, path, self._read(found, path, own), "yours" if own else "the project's", own)

    def _rules(self, found: Found, folder: Path, base: Path, own: bool) -> None:
        for path in found.files.markdown_under(folder):
            with found.files.skipping(path):
                document = Document(self._read(found, path, own))
                if patterns := patterns_of(document):
                    found.scoped.append(Scoped(path, document.body, base, patterns, own))
                else:
                    self._take(found, path, document.body, "your rule" if own else "the project's rule", own)

    def _read(self, found: Found, path: Path, own: bool, imported: bool = False) -> str:
        real, workspace = real_path(path), self._workspace
        if not own and (not inside(real, [self._project]) or workspace.in_state(real)):
            raise Unusable("it leads outside the project, or into the state folder. Copy the file here instead.")
        if imported or real != path or not inside(workspace.root, [path.parent]):
            self._links.check_secrets(path, real)
            if imported or not own:  # the user's own file is meant to be sent
                self._links.check_rules(path, real)
        found.imported.update([real] if real != path else [])
        return found.files.read_cut(path, real)

    def _take(self, found: Found, path: Path, text: str, why: str, own: bool, depth: int = 0) -> None:
        known = self.start.texts | found.texts
        if path in known:
            return
        if not text:
            found.why[path] = "it is empty"
            return
        names = imports_in(text[:MAX_CHARS])
        if twin := next((other for other, its in known.items() if its == text), None):
            if path in found.why:  # its imports have been followed
                return
            found.why[path] = f"it has the same text as {twin}"
            if real_path(twin).parent == real_path(path).parent:
                return
        elif len(known) >= MAX_FILES or sum(map(len, known.values())) + len(text) > MAX_TOTAL:
            raise Unusable(f"instructions may have {MAX_FILES} files and {MAX_TOTAL:,} characters in all. Remove some.")
        else:
            found.texts[path], found.why[path] = text, why
        for name in names:
            self._import(found, path, name, own, depth + 1)

    def _import(self, found: Found, by: Path, name: str, own: bool, depth: int) -> None:
        named = self._workspace.absolute(name) if name.startswith("~/") else real_path(by).parent / name
        path = Path(os.path.normpath(named))
        if os.path.isdir(path):
            return
        found.imported.add(real_path(path))
        if not os.path.lexists(path) and path.suffix.lower() != ".md":  # a person's name, or a package's
            return
        own = own and not any(inside(each, [self._project]) for each in (path, real_path(path)))
        try:
            if not os.path.lexists(path):
                raise Unusable("there is no such file. Correct the import, or put it in backticks.")
            if depth > MAX_DEPTH and path not in found.texts:
                raise Unusable(f"imports may go {MAX_DEPTH} files deep. Import it from a file further up.")
            self._take(found, path, self._read(found, path, own, imported=True), f"imported by {by}", own, depth)
        except (Unusable, OSError) as error:
            cause = f"{error.strerror}. Make it readable." if isinstance(error, OSError) else error
            found.files.warn(path, f"is skipped, though {by} imports it: {cause}")


def _may_hold_files(folder: str) -> bool:
    try:
        status = os.stat(folder)
    except (OSError, ValueError):
        return False
    if not stat.S_ISDIR(status.st_mode):
        return False
    # A second change within the same tick of the file system's clock would leave the folder's time as it is.
    is_settled = time.time() - status.st_ctime > _LONGEST_TICK
    return _has_names_while(folder, status.st_ino, status.st_ctime_ns) if is_settled else _has_names(folder)


def _has_names(folder: str) -> bool:
    return any(os.path.lexists(f"{folder}/{name}") for name in _FIRST_NAMES)


@lru_cache(maxsize=1024)
def _has_names_while(folder: str, *unchanged: int) -> bool:
    """Remember the answer for as long as the folder's inode and time are `unchanged`."""
    return _has_names(folder)


def _down(top: Path, path: Path) -> list[Path]:
    """Return the steps from below `top` to `path`, or none if that is elsewhere."""
    return [step for step in (*reversed(path.parents), path) if step != top and inside(step, [top])]
