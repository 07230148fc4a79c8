"""Running git in the user's repository. An agent may have written its files, so none of its programs may start."""

from __future__ import annotations

import os
import re
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from pathlib import Path
from typing import NamedTuple

from deep_worker.errors import CapabilityError, Refused
from deep_worker.snapshots import git
from deep_worker.snapshots.git import GitFailed, Word

_OLDEST = (2, 38)  # `merge-tree --write-tree` came with it
_VARIABLES = re.compile(r"HOME|XDG_CONFIG_HOME|EMAIL|GIT_CONFIG_GLOBAL|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)")
_OFF = {
    "core.hooksPath": os.devnull,
    "core.splitIndex": "false",
    "core.untrackedCache": "false",
    "submodule.recurse": "false",
    "commit.gpgSign": "false",
}
_NO_FILTER = {"clean": "", "smudge": "", "process": "", "required": "false"}
_locks: defaultdict[str, threading.RLock] = defaultdict(threading.RLock)


class Git:
    """Both folders are named outright, so a `.git` file in the tree steers nothing. All of it blocks."""

    def __init__(self, admin: str, top: str, env: Mapping[str, str]) -> None:
        self.admin, self.top = admin, top
        self._env = {**env, "GIT_DIR": admin, "GIT_WORK_TREE": top, "GIT_ALLOW_PROTOCOL": ""}
        keys = self.names("config", "--list", "--name-only", "-z")
        self.filters = {key[7:].rpartition(".")[0] for key in keys if key.startswith("filter.")}
        off = _OFF | {f"filter.{name}.{key}": value for name in self.filters for key, value in _NO_FILTER.items()}
        off |= {key: "exit 1" for key in keys if re.fullmatch(r"merge\..*\.driver", key)}  # which is a conflict
        self._env["GIT_CONFIG_COUNT"] = str(len(off))
        for number, (key, value) in enumerate(off.items()):
            self._env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}

    def using(self, **variables: str) -> Git:
        other = copy(self)
        other._env = self._env | variables
        return other

    def run(self, *arguments: Word, input: bytes = b"", ok: Collection[int] = (0,)) -> bytes:
        return git.run(*arguments, env=self._env, cwd=self.top if os.path.isdir(self.top) else "/", input=input, ok=ok)

    def text(self, *arguments: Word, ok: Collection[int] = (0,)) -> str:
        return os.fsdecode(self.run(*arguments, ok=ok)).strip()

    def names(self, *arguments: Word) -> list[str]:
        return [name for name in os.fsdecode(self.run(*arguments)).split("\0") if name]

    def resolve(self, name: str) -> str:
        """Return the object's id, or an empty string if there is none."""
        return self.text("rev-parse", "--quiet", "--verify", name, ok=(0, 1))

    def branch(self) -> str:
        return self.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1))

    def tree_of(self, commit: str) -> str:
        return self.text("rev-parse", f"{commit}^{{tree}}")

    def contains(self, commit: str, ancestor: str) -> bool:
        return not self.text("rev-list", "--max-count=1", ancestor, f"^{commit}")

    def changed(self, old: str, new: str) -> list[str]:
        return self.names("diff-tree", "-r", "-z", "--name-only", "--no-renames", old, new)

    def commit(self, tree: str, message: str, *parents: str) -> str:
        """Make a commit that no branch holds yet: in the user's name if git knows it, and otherwise in ours."""
        arguments = ["commit-tree", tree, *(word for parent in parents for word in ("-p", parent))]
        text = message.replace("\0", "").encode(errors="replace") + b"\n"
        try:
            return self.run("-c", "user.useConfigOnly=true", *arguments, input=text).decode().strip()
        except GitFailed:
            ours = "-c", "user.name=deep-worker", "-c", "user.email=deep-worker@localhost"
            return self.run(*ours, *arguments, input=text).decode().strip()


class Repository(NamedTuple):
    top: str
    admin: str  # the git folder of this working tree
    common: str  # the one that all its worktrees share


def find_repository(folder: str, env: Mapping[str, str]) -> Repository:
    """Return the repository that holds a folder, or raise why no worktree can be made of it."""
    version = tuple(map(int, re.findall(rb"\d+", git.run("version", env={}))[:2]))
    if version < _OLDEST:
        raise CapabilityError(f"Worktrees need git 2.38 or later, and this is {version[0]}.{version[1]}. Upgrade it.")

    def path(question: str) -> str:
        found = git.run("rev-parse", "--path-format=absolute", question, env=env, cwd=folder)
        return os.path.realpath(os.fsdecode(found.removesuffix(b"\n")))

    try:
        found = Repository(path("--show-toplevel"), path("--git-dir"), path("--git-common-dir"))
    except (GitFailed, OSError) as error:
        cause = "Run `git init` there and commit" if "not a git repository" in str(error) else str(error).rstrip(".")
        raise Refused(f"A worktree needs a git repository, and {folder} is not in one. {cause}.") from None
    if not Path(folder).is_relative_to(found.top):
        raise Refused(f"The repository of {folder} has its files in {found.top}. Work there to use a worktree.")
    if not git.run("rev-parse", "--quiet", "--verify", "HEAD", env=env, cwd=folder, ok=(0, 1)):
        raise Refused(f"A worktree starts from a commit, and {found.top} has none yet. Commit first.")
    return found


def variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that say where the user's git settings are, and who the user is."""
    return {name: value for name, value in env.items() if _VARIABLES.fullmatch(name)}


def lock_of(common: str) -> threading.RLock:
    """git gives up when another git holds one of its locks, so our work on one repository takes turns."""
    return _locks[common]


def joined(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def listed(names: Collection[str], most: int = 50) -> str:
    shown = [name if name.isprintable() else ascii(name) for name in sorted(names)[:most]]
    return ", ".join(shown) + (f", and {len(names) - most:,} more" if len(names) > most else "")
