"""The executor that runs commands on this machine with the user's rights."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from deep_worker.execution.base import Launch
from deep_worker.execution.processes import TAG_VARIABLE, end_processes
from deep_worker.safety.paths import Workspace


class Plain:
    confined = False
    limits = ""
    end = staticmethod(end_processes)

    def check(self, env: Mapping[str, str]) -> None:
        """Do nothing, since every supported system has a shell."""

    def gap(self, tag: str, env: Mapping[str, str], workspace: Workspace, temp: Path) -> str:
        return ""

    def launch(self, command: str, tag: str, env: Mapping[str, str], workspace: Workspace, temp: Path) -> Launch:
        shell = shutil.which("bash", path=f"{env.get('PATH') or os.defpath}:{os.defpath}") or "/bin/sh"
        return Launch([shell, "-c", "--", command], {**env, "PWD": str(workspace.root), TAG_VARIABLE: tag})
