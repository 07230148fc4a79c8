"""Asking git which files a workspace ignores. The user's repository is only read."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from deep_worker.snapshots import editors, git, versions
from deep_worker.snapshots.objects import Objects

ALWAYS = ("__pycache__/", "node_modules/", ".venv/")  # a folder that is no repository has no rules for these
_BUILT_IN = (*ALWAYS, *editors.IGNORED)


def repository_top(root: bytes) -> bytes | None:
    with suppress(git.GitFailed, OSError):
        top = git.run("rev-parse", "--show-toplevel", env={}, cwd=root).removesuffix(b"\n")
        return top if top and versions.is_within(root, top) else None
    return None


class Ignore:
    """It holds the rules from outside the workspace as they were when it was made."""

    def __init__(self, root: bytes, objects: Objects, env: Mapping[str, str]) -> None:
        self._root, self._objects = root, objects
        self._followed: set[bytes] = set()
        self._top, self._rules = root, "\n".join(_BUILT_IN).encode()
        own = {name: env[name] for name in ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL") if name in env}
        files = [_global_rules(own, root)]
        if top := repository_top(root):
            files.append(git.run("rev-parse", "--git-path", "info/exclude", env={}, cwd=root).removesuffix(b"\n"))
        for file in files:
            with suppress(OSError):
                if os.path.isfile(path := os.path.join(root, file)):
                    self._rules += b"\n" + Path(os.fsdecode(path)).read_bytes().removeprefix(b"\xef\xbb\xbf")
        if top:
            self._top = top
            if top != root and self.among([root]):  # the rules that ignore it whole are not meant for work inside it
                self._top = root
            options = [f"--exclude={pattern}" for pattern in _BUILT_IN]
            tracked = git.run(
                "ls-files", "-z", "--cached", "--ignored", "--exclude-standard", *options, env=own, cwd=root
            )
            self.follow(os.path.join(root, name) for name in tracked.split(b"\0") if name)

    def follow(self, paths: Iterable[bytes]) -> None:
        """Never count these as ignored."""
        for path in paths:
            self._followed.update([*versions.folders_between(self._root, path), path])

    def is_followed(self, path: bytes) -> bool:
        return path in self._followed

    def among(self, paths: Collection[bytes]) -> set[bytes]:
        """Return those of the paths that are ignored."""
        start = len(self._top.rstrip(b"/"))
        # The dot keeps a name that starts with a colon from being read as an option of the path.
        if not (asked := b"".join(b".%b\0" % path[start:] for path in paths if path not in self._followed)):
            return set()
        with tempfile.NamedTemporaryFile() as rules:
            rules.write(self._rules)
            rules.flush()
            env = {**self._objects.env, "GIT_WORK_TREE": os.fsdecode(self._top), "GIT_FLUSH": "0"}
            arguments = "-c", f"core.excludesFile={rules.name}", "check-ignore", "--no-index", "--stdin", "-z"
            found = git.run(*arguments, env=env, cwd=self._top, input=asked, ok=(0, 1))
        return {self._top[:start] + name[1:] for name in found.split(b"\0") if name}


def _global_rules(env: Mapping[str, str], root: bytes) -> bytes:
    with suppress(git.GitFailed):
        return git.run("config", "--path", "core.excludesFile", env=env, cwd=root).removesuffix(b"\n")
    return os.fsencode(f"{env.get('XDG_CONFIG_HOME') or env.get('HOME', '') + '/.config'}/git/ignore")
