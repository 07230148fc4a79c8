"""Undo and redo. Each is stored before it touches a file, so that one which a crash cuts off can be finished."""

from __future__ import annotations

import difflib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from deep_worker.client.answers import Undone
from deep_worker.errors import Refused
from deep_worker.snapshots import patch, reversal, versions
from deep_worker.snapshots.recorder import Recorder
from deep_worker.snapshots.restore import restore
from deep_worker.snapshots.reversal import Plan
from deep_worker.snapshots.store import Recorded, SnapshotStore
from deep_worker.snapshots.versions import Change
from deep_worker.store.schema import transaction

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


def undo(recorder: Recorder, request: Request, to: int | None, turn_starts: Sequence[int]) -> Undone:
    """Take back the changes after step `to`, or else those of the latest turn that has any left."""
    store = recorder.store
    if earlier := _earlier(recorder, request):
        return earlier
    recorder.catch_up(request.thread_id)
    if to is None:
        query = "SELECT max(step) FROM changes WHERE thread_id = ? AND undo IS NULL"
        last = store.db.execute(query, (request.thread_id,)).fetchone()[0] or 0
        to = max((start for start in turn_starts if start < last), default=0)
    recorded = store.changes(request.thread_id, after=to, with_kept=False)
    taken, kept = _split(recorded, request)
    plans = _plans(store, patch.by_root(taken), request)
    report = _report(store, request, to, plans, store.gaps(request.thread_id, after=to))
    if recorded and not request.dry_run and not report["conflicts"]:
        with transaction(store.db):
            id = _journal(store, request, report, plans)
            rows = [(id, row in kept, row.id) for row in recorded]
            store.db.executemany("UPDATE changes SET undo = ?, kept = ? WHERE id = ?", rows)
        return _apply(recorder, id)
    return report


def redo(recorder: Recorder, request: Request) -> Undone:
    """Take back the latest undo that still stands."""
    store = recorder.store
    if earlier := _earlier(recorder, request):
        return earlier
    if not (found := store.db.execute(_REDOABLE, (request.thread_id,)).fetchone()):
        raise Refused(f"Thread {request.thread_id} has no undo to take back.")
    undone, to = found[0], json.loads(found[1])["step"]
    plans = _plans(store, patch.by_root(_split(_files(store, undone), request)[0]), request)
    report = _report(store, request, to, plans, []) | {"redo": True}
    if request.dry_run or report["conflicts"]:
        return report
    with transaction(store.db):
        id = _journal(store, request, report, plans, undone)
        store.db.execute(
            "UPDATE changes SET undo = NULL, kept = 0 WHERE thread_id = ? AND undo = ?", (request.thread_id, undone)
        )
    return _apply(recorder, id)


def untold(recorder: Recorder, thread_id: str | None) -> list[tuple[int, Undone]]:
    """Finish what a crash cut off, and return each undo that its thread's model has yet to hear of."""
    query = "SELECT id FROM undos WHERE state != 'told' AND thread_id = coalesce(?, thread_id) ORDER BY id"
    ids = recorder.store.db.execute(query, (thread_id,)).fetchall()
    return [(id, _apply(recorder, id)) for (id,) in ids]


def mark_told(recorder: Recorder, id: int) -> None:
    recorder.store.db.execute("UPDATE undos SET state = 'told' WHERE id = ?", (id,))


def _earlier(recorder: Recorder, request: Request) -> Undone | None:
    """An unfinished one is finished in place of a new one, since the user's command is then a second try."""
    query = "SELECT id FROM undos WHERE thread_id = ? AND (key = ? OR state = 'planned')"
    found = recorder.store.db.execute(query, (request.thread_id, request.key)).fetchone()
    return _apply(recorder, found[0]) if found and not request.dry_run else None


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
    for plan in plans:
        report["files"] += patch.describe(store.objects, plan.root, list(plan.changes.values()))
        doubted = [c for c in plan.changes.values() if c.doubt and not c.is_of_folder and request.unsure != "undo"]
        reasons = {change.path: (change.doubt, True) for change in doubted}
        reasons |= {path: (reason, False) for path, reason in plan.conflicts.items()}
        for path, (reason, is_unsure) in sorted(reasons.items()):
            report["conflicts"].append({"path": versions.shown(path, plan.root), "reason": reason, "unsure": is_unsure})
    return report


def _journal(
    store: SnapshotStore, request: Request, report: Undone, plans: list[Plan], redoes: int | None = None
) -> int:
    values = request.thread_id, request.key, redoes, json.dumps(report)
    id = store.db.execute("INSERT INTO undos VALUES (NULL, ?, ?, ?, 'planned', ?)", values).lastrowid or 0
    store.db.executemany(
        "INSERT INTO undo_files VALUES (?, ?, ?, ?, ?)",
        [
            (id, plan.root, c.path, versions.dump(c.old), versions.dump(c.new))
            for plan in plans
            for c in plan.changes.values()
        ],
    )
    return id


def _files(store: SnapshotStore, id: int) -> list[Recorded]:
    rows = store.db.execute("SELECT root, path, old, new FROM undo_files WHERE undo = ?", (id,))
    return [
        Recorded(0, 0, root, Change(path, versions.parse(old), versions.parse(new))) for root, path, old, new in rows
    ]


def _apply(recorder: Recorder, id: int) -> Undone:
    store = recorder.store
    state, stored = store.db.execute("SELECT state, report FROM undos WHERE id = ?", (id,)).fetchone()
    report: Undone = json.loads(stored)
    if state != "planned":
        return report
    for root, changes in patch.by_root(_files(store, id)).items():
        with recorder.apart(root, {change.path: change.old for change in changes}) as window:
            window.changes = changes
            left = restore(store.objects, root, changes) if os.path.isdir(root) else [c.path for c in changes]
        report["warnings"] += [
            f"{versions.shown(path, root)} changed meanwhile, and was left as it is." for path in left
        ]
    report["applied"] = True
    store.db.execute("UPDATE undos SET state = 'applied', report = ? WHERE id = ?", (json.dumps(report), id))
    return report
