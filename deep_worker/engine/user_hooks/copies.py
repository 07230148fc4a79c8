"""A hook's relative path leads to a worktree's copy of its script, which the user may never have seen."""

from __future__ import annotations

import os
import re

from deep_worker.engine.user_hooks.config import Handler
from deep_worker.safety.named_scripts import named_scripts
from deep_worker.safety.paths import Workspace
from deep_worker.safety.trust import same_script

_IN_CHECKOUT = re.compile(r"\$(?:CLAUDE_PROJECT_DIR\b|\{CLAUDE_PROJECT_DIR\})")


def untrusted_copy(handler: Handler, workspace: Workspace) -> str:
    """Say why a workspace's hook must not run in this worktree, or return "". This blocks."""
    if not (tree := workspace.worktree) or not handler.needs_trust:
        return ""
    for copy in named_scripts([_IN_CHECKOUT.sub("/checkout", handler.command)], tree.top, workspace.root):
        if os.path.isfile(copy) and not same_script(copy, tree.checkout / copy.relative_to(tree.top)):
            return (
                f"it was not run, since {copy} differs from the trusted one in {tree.checkout}. "
                'Make them equal, or start its path with "$CLAUDE_PROJECT_DIR"/'
            )
    return ""
