"""Folders for agents whose threads each work in their own."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from deep_worker.errors import Refused


def create_workspace(folder: Path, template: Path | None, state: Path) -> None:
    """Make the folder unless it exists. It appears whole or not at all."""
    if folder.is_dir():
        return
    draft = folder.with_name(f".{folder.name}.tmp")
    skipped = {os.path.realpath(folder.parent), str(state)}  # a template may hold the threads' folders

    def ignore(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if os.path.join(parent, name) in skipped or name == draft.name]

    try:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        if template:
            shutil.copytree(template, draft, symlinks=True, ignore=ignore, dirs_exist_ok=True)
        draft.rename(folder)
    except OSError as error:
        raise Refused(f"Cannot make the workspace {folder}: {error}. Check --template and --dir.") from None
