"""Recording what a worktree thread's own tools change in the user's checkout, so that it is shown and can be undone."""

from __future__ import annotations

from dataclasses import replace

from deep_worker.engine.hooks import Hook, ToolCall
from deep_worker.engine.snapshots import close_window, open_window
from deep_worker.engine.thread import checkout_tag
from deep_worker.log.entries import Notice
from deep_worker.safety.paths import Linked
from deep_worker.tools.base import Output


class CheckoutHook(Hook):
    async def before_call(self, call: ToolCall) -> None:
        if call.thread and (tree := _reached(call)):
            checkout = replace(call.context.workspace, root=tree.dir, worktree=None)
            context = replace(call.context, tag=_tag(call), workspace=checkout)
            await open_window(call.thread, context, words=(call.tool.name, call.arguments))

    async def after_call(self, call: ToolCall, output: Output) -> None:
        if call.thread and (tree := _reached(call)) and (told := await close_window(call.thread.snapshots, _tag(call))):
            files = told.partition(": ")[2]
            what = f"While {call.tool.name} ran, files changed in the checkout {tree.dir}, not in the worktree: {files}"
            advice = f"If it did that, give it absolute paths under {call.context.workspace.root}."
            output.text += f"\n[deep-worker] {what} {advice}"
            await call.thread.commit(Notice(f"{what} `dwcli diff` and `dwcli undo` cover them."))

    async def cut_off(self, call: ToolCall) -> None:
        if call.thread and _reached(call):
            await close_window(call.thread.snapshots, _tag(call))


CHECKOUT_CHANGES = CheckoutHook()


def _reached(call: ToolCall) -> Linked | None:
    tree = call.context.workspace.worktree
    return tree if tree and call.tool.name in tree.tools_in_checkout and not call.tool.read_only else None


def _tag(call: ToolCall) -> str:
    return checkout_tag(call.context.tag)
