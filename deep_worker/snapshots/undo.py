"""Planning an undo or a redo, and saying what stands in its way."""

from __future__ import annotations

import difflib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from deep_worker.client.answers import Undone
from deep_worker.errors import Refused
from deep_worker.snapshots import journal, patch, reversal, versions
from deep_worker.snapshots.recorder import Recorder
from deep_worker.snapshots.reversal import Plan
from deep_worker.snapshots.store import Recorded, SnapshotStore
from deep_worker.snapshots.versions import Change

_REDOABLE = """
    SELECT id, report FROM undos WHERE thread_id = ?1 AND redoes IS NULL
    AND id NOT IN (SELECT redoes FROM undos WHERE thread_id = ?1 AND redoes IS NOT NULL) ORDER BY id DESC
"""


@dataclass(frozen=True)
class Request:
    thread_id: str
    key: str  # a request that repeats it gets the first one's report
    dry_run: bool = False
    keep: Sequence[str] = ()  # files and folders to leave as they are: absolute, or relative
    unsure: Literal["keep", "undo"] | None = None  # what to do with the changes that may be someone else's
    folder: str = ""  # the user's current one. `keep` starts there if it is in the workspace, or else at the top
    by: str = ""  # the member who asks; empty for the daemon's owner


def undo(recorder: Recorder, request: Request, to: int | None, turn_starts: Sequence[int]) -> Undone:
    """Take back the changes after step `to`, or else those of the latest turn that has any left."""
    store = recorder.store
    if earlier := _earlier(recorder, request):
        return earlier
    recorder.catch_up(request.thread_id)
    if to is None:
        # A turn that went unrecorded counts too, or the one before it would be undone in its place.
        query = (
            "SELECT max(step) FROM (SELECT step FROM changes WHERE thread_id = ?1 AND undo IS NULL"
            " UNION ALL SELECT step FROM gaps WHERE thread_id = ?1)"
        )
        last = store.db.execute(query, (request.thread_id,)).fetchone()[0] or 0
        to = max((start for start in turn_starts if start < last), default=0)
    recorded = store.changes(request.thread_id, after=to, with_kept=False)
    taken, kept = _split(recorded, request)
    plans = _plans(store, patch.by_root(taken), request)
    report = _report(store, request, to, plans, store.gaps(request.thread_id, after=to))
    if recorded and not request.dry_run and not report["conflicts"]:
        id = journal.begin(store, request.key, report, plans, [row.id for row in recorded], {row.id for row in kept})
        return journal.apply(recorder, id)
    return report


def redo(recorder: Recorder, request: Request) -> Undone:
    """Take back the latest undo that still stands."""
    store = recorder.store
    if earlier := _earlier(recorder, request):
        return earlier
    if not (found := store.db.execute(_REDOABLE, (request.thread_id,)).fetchone()):
        raise Refused(f"Thread {request.thread_id} has no undo to take back.")
    undone, to = found[0], json.loads(found[1])["step"]
    taken, kept = _split(journal.files_of(store, undone), request)
    plans = _plans(store, patch.by_root(taken), request)
    report = _report(store, request, to, plans, []) | {"redo": True}
    if request.dry_run or report["conflicts"]:
        return report
    anew = _on_top(store, request.thread_id, undone, plans)
    stay = {row.change.path for row in (*kept, *anew)}
    rows = store.db.execute("SELECT id, path FROM changes WHERE undo = ?", (undone,))
    back = [id for id, path in rows if path not in stay]
    return journal.apply(recorder, journal.begin(store, request.key, report, plans, back, redoes=undone, anew=anew))


def _on_top(store: SnapshotStore, thread_id: str, undone: int, plans: list[Plan]) -> list[Recorded]:
    """Return a redo's changes to the files that the thread has changed since the undo. They now come after those."""
    latest = {row.change.path: row.id for row in store.changes(thread_id)}
    query = "SELECT path, max(id), max(step), max(doubt) FROM changes WHERE undo = ? AND NOT kept GROUP BY path"
    return [
        Recorded(0, step, plan.root, plan.changes[path]._replace(doubt=doubt))
        for path, id, step, doubt in store.db.execute(query, (undone,))
        for plan in plans
        if latest.get(path, 0) > id and path in plan.changes
    ]


def _earlier(recorder: Recorder, request: Request) -> Undone | None:
    """An unfinished one is finished in place of a new one, since the user's command is then a second try."""
    db, asked = recorder.store.db, (request.thread_id, request.key)
    query = "SELECT id, state FROM undos WHERE thread_id = ? AND (key = ? OR state = 'planned') ORDER BY id"
    if not (found := db.execute(query, asked).fetchone()):
        return None
    if found[1] == "planned":
        if request.dry_run:
            raise Refused(journal.HALF_DONE)
        db.execute("UPDATE undos SET key = ? WHERE id = ?", (request.key, found[0]))  # this request may be repeated too
    return None if request.dry_run else journal.apply(recorder, found[0])


def _split(recorded: list[Recorded], request: Request) -> tuple[list[Recorded], set[Recorded]]:
    """Return the changes to take back, and those to keep. A typo in `keep` would cost a file, so it is refused."""
    kept = {row for row in recorded if request.unsure == "keep" and row.change.doubt}
    folder = os.fsencode(request.folder)
    starts = {row.root: folder if versions.is_within(folder, row.root) else row.root for row in recorded}
    for given in request.keep if recorded else ():
        places = {root: _places(os.path.join(start, os.fsencode(given))) for root, start in starts.items()}
        named = {row for row in recorded if any(versions.is_within(row.change.path, at) for at in places[row.root])}
        if not (given and named):
            paths = {versions.shown(row.change.path, starts[row.root]) for row in recorded}
            close = "".join(f" Did you mean {path!r}?" for path in difflib.get_close_matches(given, paths, 1))
            raise Refused(
                f"--keep {given!r} matches none of these changes, so nothing was changed.{close} "
                "--dry-run without it lists the files."
            )
        kept |= named
    return [row for row in recorded if row not in kept], kept


def _places(path: bytes) -> set[bytes]:
    """A path may lead through links. One that is a link itself stands for the link and for what it leads to."""
    folder, name = os.path.split(path := os.path.normpath(path))
    return {path, os.path.join(os.path.realpath(folder), name), os.path.realpath(path)}


def _plans(store: SnapshotStore, changes: dict[bytes, list[Change]], request: Request) -> list[Plan]:
    if gone := next((root for root in changes if not os.path.isdir(root)), None):
        raise Refused(f"The workspace {gone.decode(errors='replace')} is gone. Restore it first.")
    plans = [reversal.plan(store.objects, root, own) for root, own in changes.items()]
    for plan in plans:
        reversal.fit_folders(store.objects, plan)
    return plans


def _report(store: SnapshotStore, request: Request, step: int, plans: list[Plan], warnings: list[str]) -> Undone:
    report = Undone(
        thread_id=request.thread_id, step=step, redo=False, applied=False, files=[], conflicts=[], warnings=warnings
    )
    if request.by:
        report["by"] = request.by
    for plan in plans:
        report["files"] += patch.describe(store.objects, plan.root, list(plan.changes.values()))
        doubted = [c for c in plan.changes.values() if c.doubt and not c.is_of_folder and request.unsure != "undo"]
        reasons = {change.path: (change.doubt, True) for change in doubted}
        reasons |= {path: (reason, False) for path, reason in plan.conflicts.items()}
        for path, (reason, is_unsure) in sorted(reasons.items()):
            report["conflicts"].append({"path": versions.shown(path, plan.root), "reason": reason, "unsure": is_unsure})
    return report
