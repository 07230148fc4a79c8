"""A hook's relative path leads to a worktree's copy of its script, which the user may never have seen."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from deep_worker.engine.user_hooks.config import Handler
from deep_worker.errors import DeepWorkerError
from deep_worker.safety.named_scripts import named_scripts
from deep_worker.safety.paths import Linked, Workspace
from deep_worker.safety.trust import same_script
from deep_worker.worktrees.git import Git

_IN_CHECKOUT = re.compile(r"\$(?:CLAUDE_PROJECT_DIR\b|\{CLAUDE_PROJECT_DIR\})")
_HOME = re.compile(r"~(?=/)|\$HOME\b|\$\{HOME\}")
_LEAVES = re.compile(r"\bcd\s.*(CLAUDE_PROJECT_DIR|dirname)")
# Only what starts a command counts, since a guard may well list the names of files that it protects.
_RUNS = re.compile(
    r"(?:^|[;&|(]|\b(?:if|then|else|do|exec)\s)[ \t]*"
    r"((?:source|\.|(?:ba|z)?sh|python3?|node|ruby|perl)[ \t]+[^\s;&|)]+|[\w.-]+/[^\s;&|)]+(?![^\s;&]))",
    re.MULTILINE,
)
_MAX_READ = 200_000  # bytes of a script


def untrusted_copy(handler: Handler, workspace: Workspace) -> str:
    """Say why a hook must not run in this worktree, or return "". This blocks."""
    if not (tree := workspace.worktree):
        return ""
    commands = [_IN_CHECKOUT.sub("/checkout", each) for each in (handler.command, *_passed_on(handler, workspace))]
    for copy in named_scripts(commands, tree.top, workspace.root):
        if not os.path.isfile(copy) or same_script(copy, tree.checkout / copy.relative_to(tree.top)):
            continue
        # Trust covers one content of a script. The user's own hook may also run the one that the user committed.
        if handler.needs_trust or not _is_as_committed(copy, tree):
            return (
                f"it was not run, since {copy} differs from the trusted one in {tree.checkout}. "
                'Make them equal, or start its path with "$CLAUDE_PROJECT_DIR"/'
            )
    return ""


def _passed_on(handler: Handler, workspace: Workspace) -> Iterator[str]:
    """Yield the scripts that the hook's shell scripts run. Wherever those lie, they run in the worktree."""
    command = _IN_CHECKOUT.sub(lambda _: handler.project, handler.command)
    command = _HOME.sub(lambda found: str(workspace.user_home or found[0]), command)
    for script in filter(os.path.isfile, named_scripts([command], Path("/"), workspace.root)):
        with suppress(OSError), open(script, "rb") as file:
            text = file.read(_MAX_READ).decode(errors="replace")
            if (script.suffix == ".sh" or re.match(r"#!.*sh\b", text)) and not _LEAVES.search(text):
                yield from _RUNS.findall(re.sub(r"(?m)^\s*#.*", "", text))


def _is_as_committed(copy: Path, tree: Linked) -> bool:
    with suppress(DeepWorkerError, OSError), tempfile.TemporaryDirectory() as folder:
        git = Git(str(tree.common), str(tree.checkout), {})
        committed = Path(folder, copy.name)
        committed.write_bytes(git.run("cat-file", "blob", f"{tree.origin}:{copy.relative_to(tree.top)}"))
        return same_script(copy, committed)
    return False
