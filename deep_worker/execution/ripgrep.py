"""Finding a ripgrep that no agent put there."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from deep_worker.execution.protected import SYSTEM_FOLDERS
from deep_worker.safety.paths import inside

# PATH is not used, since it often includes a folder that an agent can write.
FOLDERS = (*SYSTEM_FOLDERS, "/opt/homebrew/bin")


def find_ripgrep(writable: Collection[Path] = ()) -> str | None:
    """Return the real path of `rg`. One that is in a `writable` folder, or is reached through one, does not count."""
    for folder in FOLDERS:
        if found := shutil.which("rg", path=folder):
            real = os.path.realpath(found)
            if not any(inside(path, writable) for path in (found, os.path.realpath(folder), real)):
                return real
    return None
