"""Where a link or an import may lead. A project is not trusted, and its files reach the model with no approval."""

from __future__ import annotations

import os
from copy import copy
from functools import cached_property
from pathlib import Path

from deep_worker.agent.prompt.files import Unusable
from deep_worker.config.settings import Settings
from deep_worker.errors import Refused
from deep_worker.safety.claude_settings import ClaudeSettings
from deep_worker.safety.path_rules import any_of
from deep_worker.safety.paths import Workspace, real_path
from deep_worker.safety.policy import Action
from deep_worker.safety.rules import Rule
from deep_worker.safety.secret_files import holds_secrets


class Links:
    """The checks for one workspace. Each blocks, and raises Unusable for a file that must be left out."""

    def __init__(self, root: Path, state: Path, settings: Settings) -> None:
        self._settings = settings
        self.workspace = Workspace(root, state, user_home=Path(home) if (home := settings.env.get("HOME")) else None)
        root = self.workspace.root
        top = next((folder for folder in (root, *root.parents) if os.path.lexists(folder / ".git")), root)
        # A repository of dotfiles in the home folder, or one at the root of the file system, is no project.
        self.project = root if top in (self.workspace.user_home, top.parent) else top

    def follow(self, path: Path, bounds: Workspace, remedy: str = "Copy the file here instead.") -> Path:
        """Return the real path of a project's file, which must be within `bounds`."""
        if not bounds.allows(real := real_path(path)):
            raise Unusable(f"it leads outside the workspace, or into the state folder. {remedy}")
        if real != path:
            self.check_secrets(path, real)
            self.check_rules(path, real)
        return real

    def check_secrets(self, path: Path, real: Path) -> None:
        if ".git" in str(real).lower().split("/") or (self.workspace.in_state(real) and real.suffix.lower() != ".md"):
            raise Unusable("it is in .git or in the state folder, which may hold secrets. Use another file.")
        if holds_secrets(str(real), str(path)):
            raise Unusable("it leads to a file that usually holds secrets. Remove the import or the link.")

    def check_rules(self, path: Path, real: Path) -> None:
        for rule in self._limits:
            if not rule.pattern or any(map(any_of([rule], self.workspace), (str(real), str(path)))):
                raise Unusable(f"the rule {rule.text} keeps it from being read. Change the rule, or move the file.")

    @cached_property
    def _limits(self) -> list[Rule]:
        """The deny and ask rules for reading. Nobody is asked while a prompt is written, so both refuse."""
        settings = copy(self._settings)
        try:
            ClaudeSettings(settings, self.workspace.root).add_to(settings)
        except Refused:
            raise Unusable("the permission rules cannot be read. Correct Claude Code's settings.") from None
        return Action("read_file", aliases=("Read",)).limits([*settings.deny, *settings.ask])
