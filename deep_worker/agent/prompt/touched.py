"""Instructions as one thread meets them. A worktree's come from its checkout, committed or not."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from deep_worker.agent.prompt.instructions import Instructions
from deep_worker.safety.paths import Linked, real_name, real_path


@dataclass(frozen=True, slots=True)
class Touched:
    """Finds the instructions for the paths that a thread touches. Its methods block, unless they say otherwise."""

    reader: Instructions
    root: Path
    tree: Linked | None

    def may_have_instructions(self, given: Sequence[str]) -> bool:
        """Tell whether `instructions` could find any. This opens no file, so the event loop may call it."""
        paths = (real_name(os.path.join(self.root, path)) for path in given)
        return self.reader.may_apply(map(self.tree.in_checkout, paths) if self.tree else paths)

    def instructions(self, given: Sequence[str], to_write: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
        """Return each file and text that holds for a model's paths, and the warnings. Those to write need not exist."""
        paths = [*(path for path in given if os.path.exists(self.root / path)), *to_write]
        found = self.reader.for_paths([self._home(real_path(self.root / path)) for path in paths])
        return [(self._shown(path), text) for path, text in found.texts.items()], [*found.files.warnings.values()]

    def is_imported(self, real: str) -> bool:
        return self.reader.imports(self._home(Path(real)))

    def imported_files(self) -> list[Path]:
        return [path for path in self.reader.start.imported if os.path.isfile(path)]

    def _home(self, path: Path) -> Path:
        return Path(self.tree.in_checkout(path)) if self.tree else path

    def _shown(self, path: Path) -> str:
        return twin if self.tree and os.path.isfile(twin := self.tree.in_worktree(path)) else str(path)
