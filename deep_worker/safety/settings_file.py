"""Read the settings files of other tools, which are JSON that may have comments and trailing commas."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from deep_worker.config.jsonc import plain_json

SETTINGS_NAMES = (".claude/settings.json", ".claude/settings.local.json")
_MAX_BYTES = 5_000_000

Stamp = tuple[int, ...]


def json_text(path: Path) -> str:
    """Return the file as plain JSON. Line breaks stay, so that an error names the right line."""
    with open(path, "rb") as file:
        if len(data := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
            raise ValueError(f"it is over {_MAX_BYTES:,} bytes")
    return plain_json(data.decode(json.detect_encoding(data), "replace"))


def claude_folder(home: Path, env: Mapping[str, str]) -> Path:
    """Return the folder that has the user's own files for Claude Code."""
    return home / (env.get("CLAUDE_CONFIG_DIR") or ".claude").removeprefix("~/")


def repository_of(start: Path) -> Path:
    return next((folder for folder in (start, *start.parents) if os.path.lexists(folder / ".git")), start)


def stamps(paths: Iterable[Path]) -> dict[Path, Stamp]:
    """Return values that differ after any change to the files. Take them before reading, so that no edit is missed."""
    found: dict[Path, Stamp] = {}
    for path in paths:
        try:
            status = os.stat(path)
            found[path] = (status.st_ino, status.st_size, status.st_ctime_ns)
        except (OSError, ValueError):
            found[path] = ()
    return found
