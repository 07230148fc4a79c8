"""A hook's relative path leads to a worktree's copy of its script, which the user may never have seen."""

from __future__ import annotations

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from deep_worker.engine.user_hooks.config import Handler
from deep_worker.errors import DeepWorkerError
from deep_worker.safety.named_scripts import named_scripts
from deep_worker.safety.paths import Linked, Workspace
from deep_worker.safety.trust import same_script
from deep_worker.worktrees.git import Git

_IN_CHECKOUT = re.compile(r"\$(?:CLAUDE_PROJECT_DIR\b|\{CLAUDE_PROJECT_DIR\})")


def untrusted_copy(handler: Handler, workspace: Workspace) -> str:
    """Say why a hook must not run in this worktree, or return "". This blocks."""
    if not (tree := workspace.worktree):
        return ""
    for copy in named_scripts([_IN_CHECKOUT.sub("/checkout", handler.command)], tree.top, workspace.root):
        if not os.path.isfile(copy) or same_script(copy, tree.checkout / copy.relative_to(tree.top)):
            continue
        # Trust covers one content of a script. The user's own hook may also run the one that the user committed.
        if handler.needs_trust or not _is_as_committed(copy, tree):
            return (
                f"it was not run, since {copy} differs from the trusted one in {tree.checkout}. "
                'Make them equal, or start its path with "$CLAUDE_PROJECT_DIR"/'
            )
    return ""


def _is_as_committed(copy: Path, tree: Linked) -> bool:
    with suppress(DeepWorkerError, OSError), tempfile.TemporaryDirectory() as folder:
        git = Git(str(tree.common), str(tree.checkout), {})
        committed = Path(folder, copy.name)
        committed.write_bytes(git.run("cat-file", "blob", f"{tree.origin}:{copy.relative_to(tree.top)}"))
        return same_script(copy, committed)
    return False
