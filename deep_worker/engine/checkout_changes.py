"""Recording what a worktree thread's own tools change in the user's checkout, so that it is shown and can be undone."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING

from deep_worker.engine.hooks import Hook, ToolCall
from deep_worker.engine.snapshots import close_window, open_window
from deep_worker.engine.thread import Thread, checkout_tag
from deep_worker.log.entries import Notice
from deep_worker.safety.paths import Linked
from deep_worker.tools.base import Output

if TYPE_CHECKING:
    from deep_worker.worktrees.watched import Stamps

_MAX_TOLD = 20  # files


class CheckoutHook(Hook):
    def __init__(self) -> None:
        self._ignored: dict[str, Stamps] = {}  # as they were before each call under way, by its tag

    async def before_call(self, call: ToolCall) -> None:
        if call.thread and (tree := _reached(call)):
            ignored = await _stamps(call, tree)
            checkout = replace(call.context.workspace, root=tree.dir, worktree=None)
            context = replace(call.context, tag=_tag(call), workspace=checkout)
            await open_window(call.thread, context, words=(call.tool.name, call.arguments))
            if ignored is not None:
                self._ignored[_tag(call)] = ignored

    async def after_call(self, call: ToolCall, output: Output) -> None:
        if not (call.thread and (tree := _reached(call))):
            return
        saved, unsaved = await self._close(call, call.thread, tree)
        where = f"files changed in the checkout {tree.dir}, not in the worktree"
        for what, undoing in (
            (saved and f"{where}: {saved}", "`dwcli diff` and `dwcli undo` cover them."),
            (unsaved and f"ignored {where}: {unsaved}.", "They were not saved, so `dwcli undo` leaves them."),
        ):
            if what:
                advice = f"If it did that, give it absolute paths under {call.context.workspace.root}."
                output.text += f"\n[deep-worker] While {call.tool.name} ran, {what} {advice}"
                await call.thread.commit(Notice(f"While {call.tool.name} ran, {what} {undoing}"))

    async def cut_off(self, call: ToolCall) -> None:
        if call.thread and (tree := _reached(call)):
            await self._close(call, call.thread, tree)

    async def _close(self, call: ToolCall, thread: Thread, tree: Linked) -> tuple[str, str]:
        """List the changed files that the snapshots have, and the ignored ones that they lack. The audit gets both."""
        from deep_worker.worktrees import git, watched

        before = self._ignored.pop(tag := _tag(call), None)
        told = (await close_window(thread.snapshots, tag)).partition(": ")[2]
        after = None if before is None else await _stamps(call, tree)
        if before is None or after is None or not (changed := watched.changes(before, after)):
            return told, ""
        saved = {file["path"]: file for file in thread.snapshots.take_touched(tag).get("files", ())}
        unsaved = [file for file in changed if file["path"] not in saved]
        thread.snapshots.hold_touched(tag, [*saved.values(), *unsaved])
        return told, git.listed([f"{file['path']} ({file['status']})" for file in unsaved], _MAX_TOLD)


CHECKOUT_CHANGES = CheckoutHook()


def _reached(call: ToolCall) -> Linked | None:
    tree = call.context.workspace.worktree
    return tree if tree and call.tool.name in tree.tools_in_checkout and not call.tool.read_only else None


async def _stamps(call: ToolCall, tree: Linked) -> Stamps | None:
    from deep_worker.worktrees import watched

    context = call.context
    return await asyncio.to_thread(watched.stamps, str(tree.dir), context.env) if context.settings.snapshots else None


def _tag(call: ToolCall) -> str:
    return checkout_tag(call.context.tag)
