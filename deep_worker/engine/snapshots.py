"""Taking snapshots around all that can change files, and telling the model and the user what did change."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from deep_worker.engine.hooks import Hook, ToolCall
from deep_worker.engine.thread import Thread
from deep_worker.errors import DeepWorkerError
from deep_worker.log.audit import TouchedFile
from deep_worker.log.entries import Notice, TurnEnd
from deep_worker.log.events import ChangedFile
from deep_worker.snapshots import neighbours, versions
from deep_worker.snapshots.service import Snapshots
from deep_worker.snapshots.versions import Change
from deep_worker.store.log import read_row
from deep_worker.tools.base import CallContext, Output
from deep_worker.tools.execute import ExecuteArguments

if TYPE_CHECKING:
    from deep_worker.snapshots.recorder import Recorder

T = TypeVar("T")
MAX_LISTED = 200  # files in a turn's result
_MAX_TOLD = 20  # files in a call's result
_SLOW_SECONDS, _SLOW = 3, "Saving the workspace's files, so that changes can be undone. Later steps are quicker."
_GIT_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")

logger = logging.getLogger(__name__)


class SnapshotHook(Hook):
    async def before_call(self, call: ToolCall) -> None:
        if call.thread and _may_change_files(call):
            name = getattr(call.arguments, "file_path", None) if call.tool.rule_kind == "path" else None
            neighbours.join(call.thread.root_id, os.fsencode(call.context.workspace.root))
            is_command = isinstance(call.arguments, ExecuteArguments)
            words = call.arguments.command if is_command else (call.tool.name, call.arguments)
            await open_window(call.thread, call.context, name, words)

    async def after_call(self, call: ToolCall, output: Output) -> None:
        thread, tag = call.thread, call.context.tag
        if not (thread and call.context.settings.snapshots and _may_change_files(call)):
            return
        if "job" in output.detail:
            await _try(thread.snapshots, lambda recorder: recorder.keep_for_job(tag))
        elif (told := await close_window(thread.snapshots, tag)) and call.tool.rule_kind != "path":
            output.text += told
        if others := ", ".join(neighbours.news(thread.root_id, os.fsencode(call.context.workspace.root))):
            output.text += (
                f"\n[deep-worker] Thread {others} is changing files in this folder too. Leave its work alone."
            )
            await thread.commit(
                Notice(f"Thread {others} is changing files in this folder too. --worktree keeps jobs apart.")
            )

    async def cut_off(self, call: ToolCall) -> None:
        if call.thread and _may_change_files(call):
            await close_window(call.thread.snapshots, call.context.tag)


SNAPSHOTS = SnapshotHook()


def _may_change_files(call: ToolCall) -> bool:
    """A repeatable tool acts on the runtime alone, and a sub-agent's own calls have their snapshots."""
    return not (call.tool.read_only or call.tool.repeatable or getattr(call.arguments, "only_reads", False))


async def open_window(
    thread: Thread, context: CallContext, file_name: str | None = None, words: str | tuple[str, Any] | None = None
) -> None:
    """Save what a call might change: the named file, or else the whole workspace. A failure does not stop the call.

    `words` is the shell command, or a tool's name and arguments. Without it, all that changes counts as the call's.
    """
    from deep_worker.snapshots.windows import Window

    tree = context.workspace.worktree  # a sub-agent's changes in one of its own count only once they are merged
    if not context.settings.snapshots or (tree and tree.of_subagent):
        return
    root, paths = os.fsencode(context.workspace.root), None
    if file_name is not None:
        path = os.path.realpath(os.fsencode(context.workspace.absolute(file_name)))
        if not versions.is_within(path, root) or context.workspace.in_state(os.fsdecode(path)):
            return
        paths = dict.fromkeys([path])
    top = await thread.store.run(lambda db: read_row(db, thread.root_id)) if thread.row.parent_id else None
    env = {name: context.env[name] for name in _GIT_VARIABLES if name in context.env}
    window = Window(context.tag, thread.root_id, (top or thread.row).steps, root, env, paths, words=words)
    slow = asyncio.get_running_loop().call_later(_SLOW_SECONDS, thread.notice, _SLOW)
    try:
        obstacle = await thread.snapshots.run(lambda recorder: recorder.open(window))
    except DeepWorkerError as error:
        thread.snapshots.missed.append((window, obstacle := str(error)))
    except asyncio.CancelledError:  # a first snapshot can take a while, which an interrupt need not wait for
        thread.snapshots.start(lambda recorder: recorder.finish(window.tag))
        raise
    finally:
        slow.cancel()
    if obstacle:
        what = "What commands change" if paths is None else f"The change to {file_name}"
        await thread.commit(Notice(f"Warning: {what} cannot be shown or undone. {obstacle}"))


async def close_window(snapshots: Snapshots, tag: str) -> str:
    """Record what a call or a job has changed, and return the line that tells the model."""
    ended = time.time_ns()  # the recorder may be busy for a while

    def finish(recorder: Recorder) -> list[TouchedFile] | None:
        if not (window := recorder.windows.get(tag)):
            return None
        window.ended = ended
        return _net(recorder.finish(tag), window.root)

    if (files := await _try(snapshots, finish)) is None:
        return ""
    snapshots.hold_touched(tag, files)
    return _told(files)


@asynccontextmanager
async def while_asking(snapshots: Snapshots, tag: str) -> AsyncIterator[None]:
    """Wrap a running call's wait for the user, who may well edit files before answering."""
    await _try(snapshots, lambda recorder: recorder.set_asking(tag, True))
    yield  # if the wait is cut off, the doubt stays for the rest of the call
    await _try(snapshots, lambda recorder: recorder.set_asking(tag, False))


async def with_changes(thread: Thread, end: TurnEnd) -> TurnEnd:
    """Add the files that the turn has changed to its end."""
    from deep_worker.snapshots import patch

    neighbours.leave(thread.id)
    if thread.row.parent_id or not thread.row.turn.has_acted:
        return end

    def count(recorder: Recorder) -> tuple[list[ChangedFile], int]:
        recorder.catch_up(thread.id)
        store, files, total = recorder.store, list[ChangedFile](), 0
        for root, changes in patch.by_root(store.changes(thread.id, thread.row.steps - thread.row.turn.steps)).items():
            total += len(net := patch.net_changes(store.objects, changes))
            files += patch.describe(store.objects, root, net[: MAX_LISTED - len(files)])
        recorder.forget_secrets()
        return files, total

    end.changes, end.files_changed = await _try(thread.snapshots, count) or ([], 0)
    return end


async def _try(snapshots: Snapshots, work: Callable[[Recorder], T]) -> T | None:
    """The work itself is done, so a fault here must not fail it. `diff` and `undo` tell of the gap."""
    try:
        return await snapshots.run(work) if snapshots.exist else None
    except DeepWorkerError as error:
        logger.warning("No snapshot was taken: %s", error)
    except Exception:
        logger.exception("A snapshot failed")
    return None


def _net(changes: list[Change], root: bytes) -> list[TouchedFile]:
    from deep_worker.snapshots import reversal

    return [
        TouchedFile(path=versions.shown(path, root), status=net.status, unsure=any(each.doubt for each in own))
        for path, own in sorted(reversal.by_path(changes).items())
        if not (net := Change(path, own[0].old, own[-1].new)).is_of_folder
    ]


def _told(files: list[TouchedFile]) -> str:
    if not files:
        return ""
    listed = [
        f"{file['path'] if file['path'].isprintable() else ascii(file['path'])} ({file['status']})"
        for file in files[:_MAX_TOLD]
    ]
    more = f", and {len(files) - _MAX_TOLD:,} more" if len(files) > _MAX_TOLD else ""
    return f"\n[deep-worker] Changed files: {', '.join(listed)}{more}."
