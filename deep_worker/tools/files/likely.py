"""Finding the path that a wrong one probably meant."""

from __future__ import annotations

import os
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from pathlib import Path, PurePath

from deep_worker.errors import Refused
from deep_worker.safety.path_rules import any_of
from deep_worker.safety.policy import Action
from deep_worker.tools.base import CallContext, ToolError
from deep_worker.tools.limits import Deadline, OutOfTime

_MAX_FILES, _SECONDS = 20_000, 2.0
_MAX_NAMED, _MAX_LISTED = 3, 8


def existing(given: str, context: CallContext, folders: bool = False, otherwise: str = "") -> Path:
    """Resolve a path that must exist. If it does not, the error names the likely one. This blocks."""
    path = context.workspace.resolve(given)
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        advice = (did_you_mean(given, context, folders), otherwise)
        remedy = " ".join(filter(None, advice)) or _neighbours(path, context)
        raise ToolError(f"No such file or folder: {given[:500]}. {remedy}") from None
    return path


def _neighbours(path: Path, context: CallContext) -> str:
    """Name the files of a small folder, which saves the model a step."""
    folder = PurePath(context.workspace.show(path.parent))
    names = [str(other) for other in _paths(context, folders=False) if other.parent == folder]
    if 0 < len(names) <= _MAX_LISTED:
        return f"That folder has {', '.join(names)}. To find a text, use grep."
    return "Use ls or glob to see what is there."


def writable(given: str, context: CallContext) -> Path:
    """Resolve a path to write. If its folder is made up, the error names the path in the workspace. This blocks."""
    workspace = context.workspace
    try:
        return workspace.resolve(given, write=True)
    except Refused as error:
        if not workspace.outside(given) or os.path.lexists(workspace.absolute(given)):
            raise
        parts = [part for part in PurePath(given).parts if part not in ("/", "..", "~")]
        tails = ("/".join(parts[at:]) for at in range(len(parts)))
        tail = next((tail for tail in tails if os.path.isdir((workspace.root / tail).parent)), "")
        advice = did_you_mean(given, context) or (tail and f"Did you mean {tail}?")
        raise ToolError(f"{error} {advice}".strip()) from None


def did_you_mean(given: str, context: CallContext, folders: bool = False) -> str:
    """Name the paths in the workspace that are most like this one, or return an empty string. This blocks."""
    wanted = PurePath(given.strip(" \t\n'\"`").replace("\\", "/").lower())
    if folders and wanted.name in (context.workspace.root.name.lower(), "workspace"):
        return 'Did you mean ".", the workspace itself?'
    named: dict[str, list[PurePath]] = {}
    for path in _paths(context, folders):
        named.setdefault(path.name.lower(), []).append(path)
    names = (
        [wanted.name] * (wanted.name in named)
        or get_close_matches(wanted.name[:255], named, _MAX_NAMED, 0.8)
        or [name for name in named if PurePath(name).stem == wanted.stem]
    )

    def shared_end(path: PurePath) -> int:
        pairs = zip(reversed(path.parts), reversed(wanted.parts), strict=False)
        return sum(ours.lower() == theirs for ours, theirs in pairs)

    found = sorted((path for name in names for path in named[name]), key=lambda path: len(path.parts))
    most = max(map(shared_end, found), default=0)
    best = [str(path) for path in found if shared_end(path) == most]
    return f"Did you mean {' or '.join(best[:_MAX_NAMED])}?" if best else ""


def _paths(context: CallContext, folders: bool) -> list[PurePath]:
    from deep_worker.tools.files import walk

    workspace = context.workspace
    denied = any_of(Action("read_file", aliases=("Read",)).limits(context.settings.deny), workspace)
    paths: set[PurePath] = set()
    with suppress(OutOfTime, OSError):  # in a huge tree, a guess from a part of it is better than a wait
        for path, _ in islice(walk.files(workspace.root, workspace, Deadline(_SECONDS)), _MAX_FILES):
            if not denied(path):
                shown = PurePath(workspace.show(path))
                paths.update([shown, *shown.parents[:-1]] if folders else [shown])
    return sorted(paths)
