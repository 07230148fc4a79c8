"""The files that a command may read unasked: those that the file tools would read unasked. All of this blocks."""

from __future__ import annotations

import os
from collections.abc import Callable
from fnmatch import fnmatchcase

from deep_worker.config.settings import Settings
from deep_worker.safety.path_rules import any_of
from deep_worker.safety.paths import Workspace, inside
from deep_worker.safety.rules import Rule, limits_for
from deep_worker.safety.secret_files import has_secret_name, holds_secrets
from deep_worker.safety.shell.readers import Doubt, Reach

MAX_FILES = 5000  # for one command; checking more would take longer than asking


class Bounds:
    def __init__(self, workspace: Workspace, settings: Settings) -> None:
        self._workspace, self._checked = workspace, 0
        texts = [*settings.deny, *settings.ask]
        self._name_rules = limits_for(texts, "ls", ()) + limits_for(texts, "glob", ())
        read_rules = limits_for(texts, "read_file", ("Read",)) + limits_for(texts, "grep", ())
        self._hides_name, self._hides_content = self._matcher(self._name_rules), self._matcher(read_rules)

    def check(self, reach: Reach, cwd: str) -> None:
        """Raise Doubt unless all that the command looks at is open to it."""
        for given in reach.paths:
            path = os.path.join(cwd, given)
            if reach.shows == "names":
                real = self.name(path)
                if reach.recursive and (self._name_rules or inside(self._workspace.state, [real])):
                    raise Doubt(f"it may list files under {given} that are closed to the agent")
            elif reach.recursive and os.path.isdir(path):
                self._tree(path, reach)
            else:
                self.content(path)

    def name(self, path: str) -> str:
        """Check that a path may be named, and return its real path."""
        self._checked += 1
        if self._checked > MAX_FILES:
            raise Doubt(f"it reaches over {MAX_FILES:,} files, too many to check for secrets")
        real, named = os.path.realpath(path), os.path.normpath(path)
        if not (self._workspace.allows(real) and self._workspace.allows(named)):
            raise Doubt(f"{self._shown(path)} leads outside the workspace")
        if self._hides_name(real) or self._hides_name(named):
            raise Doubt(f"a deny or ask rule covers {self._shown(path)}")
        return real

    def content(self, path: str) -> None:
        """Check that a file may be shown. It need not exist, since git shows files that are gone."""
        real, named = self.name(path), os.path.normpath(path)
        if self._hides_content(real) or self._hides_content(named):
            raise Doubt(f"a deny or ask rule covers {self._shown(path)}")
        if has_secret_name([real, named]) or holds_secrets(real):
            raise Doubt(f"{self._shown(path)} usually holds secrets")
        if os.path.exists(real) and not os.path.isfile(real):
            raise Doubt(f"{self._shown(path)} is not a plain file")

    def _tree(self, top: str, reach: Reach) -> None:
        self.name(top)
        for folder, folders, files in os.walk(top):
            folders[:] = [name for name in folders if name not in reach.skips]
            for name in folders:
                self.name(os.path.join(folder, name))
            for name in files:
                if not reach.only or any(fnmatchcase(name, glob) for glob in reach.only):
                    self.content(os.path.join(folder, name))

    def _matcher(self, rules: list[Rule]) -> Callable[[str], bool]:
        return any_of(rules, self._workspace) if all(rule.pattern for rule in rules) else lambda path: True

    def _shown(self, path: str) -> str:
        return self._workspace.show(os.path.normpath(path))[:200]
