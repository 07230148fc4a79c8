"""Importing, once the daemon is idle, the modules that a first request to the model can do without.

Each is also imported where it is used, so nothing waits for this. It spares later steps the delay. It also gets them
into memory before an upgrade can replace them on disk, since old modules must not meet new ones.
"""

from __future__ import annotations

import asyncio
import logging
import time
from importlib import import_module

# Those that a turn needs soonest come first.
MODULES = (
    "deep_worker.engine.tool_calls",
    "deep_worker.safety.shell.reading",
    "tree_sitter",
    "tree_sitter_bash",
    "deep_worker.snapshots.undo",
    "psutil",
    "deep_worker.execution.bubblewrap",
    "deep_worker.execution.container.executor",
    "deep_worker.store.packer",
    "deep_worker.tools.files.search",
    "tomllib",
    "deep_worker.tools.mcp.tool",
    "deep_worker.daemon.routes.table",
    "deep_worker.agent.tools.history",
    "deep_worker.worktrees.merging",
    "deep_worker.tools.mcp.sign_ins",
    "deep_worker.tools.mcp.worktrees",
    "deep_worker.daemon.housekeeping",
    "deep_worker.agent.commands.catalog",
    "deep_worker.providers.chat",
    "deep_worker.providers.responses",
    "deep_worker.providers.clouds",
    "deep_worker.providers.claude_code_sdk_provider",
    "deep_worker.providers.scripted",
)
_LOOK_SECONDS = 0.05
_IDLE_SHARE = 0.05  # of one core
_LATEST_SECONDS = 5  # a daemon that is never idle waits no longer than this

logger = logging.getLogger(__name__)


async def preload() -> None:
    deadline = time.monotonic() + _LATEST_SECONDS
    for name in MODULES:
        while time.monotonic() < deadline and not await _is_idle():
            pass
        try:
            await asyncio.to_thread(import_module, name)
        except Exception:
            logger.exception("%s cannot be loaded. If deep-worker was upgraded, run: deep-worker --shutdown", name)


async def _is_idle() -> bool:
    before = time.process_time()
    await asyncio.sleep(_LOOK_SECONDS)
    return time.process_time() - before < _LOOK_SECONDS * _IDLE_SHARE
