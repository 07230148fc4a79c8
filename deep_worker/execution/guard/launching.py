"""Putting a launch under a guard. All of it blocks."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from deep_worker.execution.base import Launch
from deep_worker.execution.guard.saves import FIXED, HIDDEN, JOB, PINNED, inode
from deep_worker.execution.protected import projects
from deep_worker.safety.paths import Workspace

_START = "import sys; sys.path.append(sys.argv[1]); from deep_worker.execution.guard.main import main; main()"
_GUARD = [os.path.realpath(sys.executable), "-I", "-S", "-c", _START, str(Path(__file__).parents[3])]


def to_watch(
    workspace: Workspace, hidden: Iterable[Path], fixed: Iterable[Path], pinned: Iterable[Path],
    missing: Iterable[Path] = (),
) -> dict[str, Any]:  # fmt: skip
    """Note which file each path leads to. Call it before the mounts are made, so that no save goes unseen.

    What is `missing` is to be hidden if it appears.
    """
    kinds = dict.fromkeys(pinned, PINNED) | dict.fromkeys(fixed, FIXED) | dict.fromkeys(hidden, HIDDEN)
    covers = {str(path): (kinds[path], inode(str(path))) for path in sorted(kinds)}
    covers |= dict.fromkeys(map(str, missing), (HIDDEN, None))
    return {"covers": covers, "projects": [*map(str, projects(workspace))]}


def add_guard(launch: Launch, watched: dict[str, Any], command: str, is_bubblewrap: bool) -> Launch:
    request = {"command": command, "is_bubblewrap": is_bubblewrap, "fds": [*launch.fds], "env": [*launch.env]}
    launch.argv = [*_GUARD, str(launch.pass_data(json.dumps(request | watched).encode())), *launch.argv]
    launch.as_job.append(JOB)
    return launch
