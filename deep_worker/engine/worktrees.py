"""What a turn does for its worktree: the set-up before any step, and carrying sandboxed commits across after each."""

from __future__ import annotations

import asyncio
import logging
from copy import copy
from dataclasses import replace

from deep_worker.engine.approvals import place_of
from deep_worker.engine.own_commands import refuse_past_a_gap
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.errors import DeepWorkerError
from deep_worker.execution.executors import end_tagged
from deep_worker.log.audit import Audit
from deep_worker.log.entries import Notice
from deep_worker.tools.base import CallContext, Output, ToolError
from deep_worker.tools.execute import EXECUTE
from deep_worker.worktrees.record import Worktree

SETUP_SECONDS = 1800
CHECKOUT_VARIABLE = "DEEP_WORKER_CHECKOUT"

logger = logging.getLogger(__name__)


async def tend_worktree(thread: Thread, runtime: Runtime, turn_begins: bool) -> None:
    if not (tree := runtime.worktree):
        return
    if tree.thread_id == thread.id and not tree.announced:
        await thread.commit(Notice(_announcement(tree)))
        tree.announced = True
        await asyncio.to_thread(tree.save, thread.store.agent)
    if tree.stage == "made":
        await _set_up(thread, runtime, tree)
    if runtime.settings.sandbox or (turn_begins and tree.private.exists()):
        await asyncio.to_thread(_sync, tree, turn_begins)


def _announcement(tree: Worktree) -> str:
    where = f"Working in the worktree {tree.workspace}, on the branch {tree.branch}."
    if tree.parent_id:
        return where
    return (
        f"{where} Uncommitted changes in {tree.checkout} are not in it. "
        f"Bring the work home with: dwcli merge {tree.thread_id}"
    )


def _sync(tree: Worktree, with_refs: bool) -> None:
    from deep_worker.worktrees import private

    private.create(tree)
    try:
        private.sync(tree, with_refs)
    except (DeepWorkerError, OSError) as error:  # the next step tries again, and a merge or a removal reports it
        logger.warning("The commits in %s did not reach its branch: %s", tree.top, error)


async def _set_up(thread: Thread, runtime: Runtime, tree: Worktree) -> None:
    """The command is the user's and runs on the user's commit, so it has the network and may copy secret files."""
    from deep_worker.worktrees import making

    settings, tag, linked = copy(runtime.settings), thread.call_tag("setup"), runtime.workspace.worktree
    vars(settings).update(
        command_timeout=SETUP_SECONDS, max_command_timeout=SETUP_SECONDS, sandbox_network=settings.sandbox
    )
    workspace = copy(runtime.workspace)
    workspace.worktree = linked and replace(linked, in_setup=True)
    env = {**runtime.env, CHECKOUT_VARIABLE: tree.dir}
    spill = thread.spill / "setup" if thread.row.steps else thread.spill  # its /tmp must hold nothing of the agent's
    context = CallContext(thread.id, f"{thread.row.last_seq}.setup", tag, workspace, env, settings, spill)
    await end_tagged(tag)  # a try that a crash cut off
    audit = Audit(kind="setup", subject=settings.setup or "", ran_in=place_of(settings))
    await thread.commit(Notice(f"Setting up the worktree: {settings.setup}", audit=audit))
    if settings.sandbox:
        await asyncio.to_thread(_sync, tree, True)
    await refuse_past_a_gap("--setup", context)
    try:
        output = await EXECUTE.run(EXECUTE.parse({"command": settings.setup}), context)
    except ToolError as error:
        output = Output(str(error), "error")
    if output.status != "ok":
        said = output.text.replace("`timeout` can be up to", "the limit is")
        again = "" if tree.parent_id else f"\nTry again with `dwcli resume {thread.id}`, with a new --setup if need be."
        raise DeepWorkerError(f"--setup failed in {tree.workspace}:\n{said}{again}")
    if settings.sandbox:
        await end_tagged(tag)  # what it left running would have the network when the agent's code arrives
    await asyncio.to_thread(making.finish_setup, thread.store.agent, tree)
