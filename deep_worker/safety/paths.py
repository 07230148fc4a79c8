"""Which files the file tools may touch."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from deep_worker.errors import Refused
from deep_worker.safety.steering_files import linked_targets, what_it_steers


def inside(path: Path | str, folders: Iterable[Path | str]) -> bool:
    """Tell whether a path is one of these folders, or is under one. Links are not resolved."""
    return any(f"{path}/".startswith(os.path.join(folder, "")) for folder in folders)


def real_name(path: str) -> str:
    """Return what `os.path.realpath` does. That looks at every step of a path, which a path with no link can spare."""
    folder, name = os.path.split(path)
    is_plain = name not in ("", ".", "..") and "//" not in path and _is_real(folder) and not os.path.islink(path)
    return path if is_plain else os.path.realpath(path)


def _is_real(folder: str) -> bool:
    """Ask Linux whether it knows a folder by this very name. Elsewhere the answer is always no."""
    if sys.platform == "linux":
        with suppress(OSError):
            handle = os.open(folder, os.O_PATH | os.O_DIRECTORY)
            try:
                return os.readlink(f"/proc/self/fd/{handle}") == folder
            finally:
                os.close(handle)
    return False


def real_path(path: Path | str) -> Path:
    return Path(real_name(str(path)))


@dataclass(frozen=True, slots=True)
class Linked:
    """A git worktree that stands in for the user's checkout."""

    top: Path
    checkout: Path
    dir: Path  # the workspace's counterpart in the checkout
    common: Path  # the repository's git folder
    admin: Path  # the worktree's own part of that
    private: Path  # what a sandbox shows in place of `admin`
    origin: str = ""  # the user's commit that it was made from
    of_subagent: bool = False
    in_setup: bool = False
    tools_in_checkout: frozenset[str] = frozenset()  # the user's own tools that may still change the checkout

    def in_checkout(self, path: Path | str) -> str:
        return _moved(str(path), self.top, self.checkout)

    def in_worktree(self, path: Path | str) -> str:
        return _moved(str(path), self.checkout, self.top)


def _moved(path: str, old: Path, new: Path) -> str:
    return f"{new}{path[len(str(old)) :]}" if inside(path, [old]) else path


@dataclass(slots=True)
class Workspace:
    """The tools may use `root`, `added` and the file `memory`, but not `state`. They may also read `readable`."""

    root: Path
    state: Path
    readable: tuple[Path, ...] = ()
    user_home: Path | None = None
    memory: Path | None = None
    own_files: tuple[Path, ...] = ()  # what the agent itself loads or runs, such as its --tools
    added: tuple[Path, ...] = ()  # the folders of --add-dir
    worktree: Linked | None = None  # the one that `root` is in
    is_imported: Callable[[str], bool] | None = None  # tells whether instructions import a real path; it blocks

    def __post_init__(self) -> None:
        self.root, self.state = real_path(self.root), real_path(self.state)
        self.readable = tuple(map(real_path, self.readable))
        # The model could replace a folder that lies in another with a link, which must open nothing.
        moved = [p for p in self.added if real_path(p) != p and inside(p.parent, self.roots)]
        self.added = tuple(real_path(path) for path in self.added if path not in moved)
        self.own_files = tuple(map(real_path, self.own_files))
        if self.worktree:  # a merge would bring a change to their copies home
            self.own_files += tuple(Path(self.worktree.in_worktree(path)) for path in self.own_files)
        self.user_home = self.user_home and real_path(self.user_home)
        self.memory = self.memory and real_path(self.memory)

    @property
    def roots(self) -> tuple[Path, ...]:
        return self.root, *self.added

    def outside(self, given: str) -> str:
        """Return the real path if only the user's leave would open it for reading, and otherwise an empty string."""
        if "\0" in given:
            return ""
        path = real_name(self.absolute(given))
        return "" if self.allows(path) or self.in_state(path) else path

    def also_reading(self, real: str) -> Workspace:
        wider = copy.copy(self)
        wider.readable = (*self.readable, Path(real))
        return wider

    def resolve(self, given: str, write: bool = False) -> Path:
        """Return the real path for a path that the model gave. Raises Refused if it is out of bounds."""
        if "\0" in given:
            raise Refused("A path cannot hold a NUL character.")
        path = real_path(self.absolute(given))
        if self.allows(path, write):
            return path
        if self.in_state(path):
            closed = "read-only" if self.allows(path) else "closed to the file tools"
            raise Refused(f"{given} is in deep-worker's state folder, and is {closed}.")
        if self.allows(path):
            raise Refused(f"{given} is outside the workspace, and is read-only.")
        raise Refused(f"{given} leads outside the workspace. Use a path inside {self.root}.")

    def allows(self, real: Path | str, write: bool = False) -> bool:
        """Tell whether the tools may use a path, which must have no symlink in it."""
        if self.memory and str(real) == str(self.memory):
            return True
        opened = () if write else self.readable
        if self.in_state(real):  # a readable folder that contains the state folder gives no access to it
            return inside(real, (path for path in opened if inside(path.parent, [self.state])))
        return inside(real, [*self.roots, *opened])

    def in_state(self, real: Path | str) -> bool:
        fold = str.casefold if sys.platform == "darwin" else str  # macOS ignores letter case
        return inside(fold(str(real)), [fold(str(self.state))])

    def why_write_asks(self, given: str) -> str:
        """Say why a write to this path needs approval, or return an empty string. This blocks."""
        path = self.resolve(given, write=True)
        if self.in_state(path):
            return ""
        if any(part.lower() == ".git" for part in (*path.parts, *Path(self.absolute(given)).parts)):
            return "it writes under .git/"
        if what := self._steers(str(path), os.path.normpath(self.absolute(given))):
            return f"it changes {what}"
        if inside(path, [self.root]):
            holder, name = self.root, "the workspace"
        else:
            holder = max((root for root in self.added if inside(path, [root])), default=self.root)
            name = "the added folder"
        if holder == holder.parent:
            return f"{name} is the whole file system"
        return f"{name} is the home folder" if holder == self.user_home else ""

    def _steers(self, real: str, named: str) -> str:
        if what := what_it_steers(real) or what_it_steers(named):
            return what
        if self.is_imported and self.is_imported(real):
            return "instructions for agents"
        own = ((str(path), "a file that this agent loads or runs") for path in self.own_files)
        targets = (*own, *(target for root in self.roots for target in linked_targets(str(root))))
        return next((what for target, what in targets if inside(real.casefold(), [target.casefold()])), "")

    def show(self, path: Path | str) -> str:
        """Spell a path as the model should write it: relative when it is in the workspace."""
        if not inside(path, [self.root]):
            return str(path)
        return str(path)[len(str(self.root)) :].lstrip("/") or "."

    def absolute(self, given: str) -> str:
        """Expand `~` and put the workspace before a relative path. Links are not resolved."""
        if self.user_home and (given == "~" or given.startswith("~/")):
            return f"{self.user_home}{given[1:]}"
        return os.path.join(self.root, given)
