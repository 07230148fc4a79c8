"""Naming the versions of a file, and refusing to replace one that the model has not seen."""

from __future__ import annotations

import hashlib
from pathlib import Path

from deep_worker.log.known_files import KnownFiles, first_unseen
from deep_worker.log.text import clean_text
from deep_worker.safety.secrets import mask
from deep_worker.tools.base import ToolError
from deep_worker.tools.files.notebook import is_notebook


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def logged_path(path: Path) -> str:
    """Spell a path as the log will store it."""
    return mask(clean_text(str(path)))


def require_seen(files: KnownFiles, path: Path, data: bytes, shown: str) -> None:
    known = files.get(logged_path(path))
    if not known:
        cause = f"{shown} exists, and you have not read it. Read it with read_file (in parts, if the result is cut)"
    elif known["digest"] != digest(data):
        cause = f"{shown} has changed since you read it. Read it again, to keep that change"
    elif place := first_unseen(known):
        line, column = place
        where = f"offset={line}" + (f", column={column}" if column > 1 else "")
        cause = f"You have read only part of {shown}. Read the rest, from {where}"
    else:
        return
    if is_notebook(path):
        cause += ", with raw=true, since the text of its cells is not all that it holds"
    raise ToolError(f"Nothing was written. {cause}, and write it in a later step. Or change a part with edit_file.")
