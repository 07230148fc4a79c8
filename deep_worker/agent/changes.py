"""Showing and undoing what a thread has changed, and telling its model of an undo."""

from __future__ import annotations

import asyncio
import base64
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from deep_worker.agent.worktrees import require_files
from deep_worker.client.answers import Diff, Undone
from deep_worker.engine.thread import Thread, note
from deep_worker.engine.threads import Threads
from deep_worker.errors import DeepWorkerError, NotFound, Refused
from deep_worker.log.audit import touched
from deep_worker.log.state import ThreadRow
from deep_worker.snapshots import versions
from deep_worker.snapshots.service import Snapshots
from deep_worker.snapshots.store import LAST_STEP
from deep_worker.store import log as sql
from deep_worker.store.writer import Store

if TYPE_CHECKING:
    from deep_worker.snapshots.recorder import Recorder
    from deep_worker.snapshots.undo import Request

_MAX_TOLD = 50  # files in the note to the model

logger = logging.getLogger(__name__)


class Changes:
    def __init__(self, store: Store, threads: Threads, snapshots: Snapshots) -> None:
        self._store, self._threads, self._snapshots = store, threads, snapshots
        self._undoing = asyncio.Lock()

    async def diff(
        self, thread_id: str, turn: int | None, step: int | None, with_patch: bool, only: Callable[[str], bool] = bool
    ) -> Diff:
        """Return the changes of one turn, of one step, or else of the whole thread. What is undone is left out.

        `only` picks among the files, by their paths in the workspace.
        """
        from deep_worker.snapshots import patch

        row, starts = await self._read(thread_id)
        after, to = 0, LAST_STEP
        if turn is not None:
            _require_within(turn, 1, len(starts), row, "turn")
            after, to = [*starts, LAST_STEP][turn - 1 : turn + 1]
        elif step is not None:
            _require_within(step, 1, row.steps, row, "step")
            after, to = step - 1, step
        diff = Diff(thread_id=thread_id, files=[], steps={}, patch="", warnings=[], turns=len(starts))

        def fill(recorder: Recorder) -> None:
            store, text = recorder.store, b""
            for window in [window for window in recorder.windows.values() if window.is_job]:
                recorder.keep_for_job(window.tag)
            diff["warnings"] = store.gaps(thread_id, after, to)
            recorded = store.changes(thread_id, after, to)
            recorded = [each for each in recorded if only(versions.shown(each.change.path, each.root))]
            steps = {(versions.shown(each.change.path, each.root), each.step) for each in recorded}
            for path, number in sorted(steps):
                diff["steps"].setdefault(path, []).append(number)
            for root, changes in patch.by_root(recorded).items():
                net = patch.net_changes(store.objects, changes)
                diff["files"] += patch.describe(store.objects, root, net)
                diff["warnings"] += patch.omissions(store.objects, root, net)
                text += patch.patch(store.objects, root, net) if with_patch else b""
            diff["patch"] = base64.b64encode(text).decode()

        if self._snapshots.exist:
            await self._snapshots.run(fill)
        return diff

    async def undo(self, request: Request, to: int | None) -> Undone:
        from deep_worker.snapshots import undo

        row, starts = await self._read(request.thread_id)
        if to is not None:
            _require_within(to, 0, row.steps, row, "step")
        return await self._while_idle(request, lambda recorder: undo.undo(recorder, request, to, starts))

    async def redo(self, request: Request) -> Undone:
        from deep_worker.snapshots import undo

        await self._read(request.thread_id)
        return await self._while_idle(request, lambda recorder: undo.redo(recorder, request))

    async def recover(self) -> None:
        """Finish an undo that a crash cut off."""
        if self._snapshots.exist:
            try:
                async with self._undoing:
                    await self._tell_models()
            except DeepWorkerError as error:  # the agent must still start
                logger.error("An undo could not be finished: %s", error)
            await self._snapshots.release(only_if_idle=True)

    async def _while_idle(self, request: Request, work: Callable[[Recorder], Undone]) -> Undone:
        async def whole() -> Undone:
            async with self._undoing, self._threads.open(request.thread_id) as runner, runner.kept_idle():
                require_files(runner.thread)
                report = await self._snapshots.run(work)
                await self._tell_models(request.thread_id)
                return report

        return await asyncio.shield(whole())  # a client that hangs up must not leave the model untold

    async def _tell_models(self, thread_id: str | None = None) -> None:
        from deep_worker.snapshots import journal

        for id, key, report in await self._snapshots.run(partial(journal.untold, thread_id=thread_id)):
            async with self._threads.open(report["thread_id"]) as runner:
                await self._tell(runner.thread, f"undo/{runner.thread.id}/{id}/{key}", report)
            await self._snapshots.run(partial(journal.mark_told, id=id))

    async def _tell(self, thread: Thread, key: str, report: Undone) -> None:
        files = report["files"]
        receipt = await self._store.run(lambda db: sql.read_receipt(db, key))
        if receipt or not files or not thread.row.last_seq:
            return
        what = "brought back" if report["redo"] else "undone"
        listed = ", ".join(f"{file['path']!r} ({file['status']})" for file in files[:_MAX_TOLD])
        more = f", and {len(files) - _MAX_TOLD:,} more" if len(files) > _MAX_TOLD else ""
        by = report.get("by", "")
        who = f"The team member {by}" if by else "The user"
        text = (
            f"{who} has {what} your changes to files after step {report['step']}. That changed: {listed}{more}. "
            "Read a file again before you rely on it. Do not reverse this unless the user asks."
        )
        audit = touched([{"path": each["path"], "status": each["status"], "unsure": False} for each in files])
        audit |= {"kind": "redo" if report["redo"] else "undo", "subject": f"the changes after step {report['step']}"}
        told = replace(note(text), by=by, audit=audit)
        await thread.commit(told, also=partial(sql.save_receipt, key=key, answer={"thread_id": thread.id}))

    async def _read(self, thread_id: str) -> tuple[ThreadRow, list[int]]:
        row, starts = await self._store.run(lambda db: (sql.read_row(db, thread_id), sql.turn_starts(db, thread_id)))
        if not row:
            raise NotFound(f"Thread {thread_id} has no messages. See the threads with: dwcli list")
        if row.parent_id:
            raise Refused(f"Thread {thread_id} is a sub-agent. Its changes count as those of thread {row.parent_id}.")
        return row, starts


def _require_within(number: int, first: int, last: int, row: ThreadRow, unit: str) -> None:
    if not first <= number <= last:
        remedy = f" Choose one from {first} to {last}." if first <= last else ""
        raise Refused(f"Thread {row.id} has {last} {unit}{'s' * (last != 1)}.{remedy}")
