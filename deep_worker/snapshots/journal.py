"""Carrying out a planned undo or redo. It is stored before it touches a file, so a crash cannot leave it half done.

Meanwhile the thread's changes that it concerns carry its id. Those that it does not get to go back to what they were.
"""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterable
from contextlib import suppress

from deep_worker.client.answers import Undone
from deep_worker.errors import DeepWorkerError
from deep_worker.snapshots import carried, patch, reversal, versions
from deep_worker.snapshots.objects import Objects
from deep_worker.snapshots.recorder import Recorder
from deep_worker.snapshots.restore import restore
from deep_worker.snapshots.store import Recorded, SnapshotError, SnapshotStore
from deep_worker.snapshots.versions import Change
from deep_worker.store.schema import transaction

HALF_DONE = "An undo or a redo is half done. Run it again to finish it."
_GIVE_BACK = "UPDATE changes SET undo = ?2, kept = kept AND ?2 IS NOT NULL WHERE undo = ?1"


def begin(
    store: SnapshotStore,
    key: str,
    report: Undone,
    plans: list[reversal.Plan],
    concerned: Iterable[int],
    kept: Collection[int] = (),
    redoes: int | None = None,
    anew: Iterable[Recorded] = (),
) -> int:
    """Store the plans, and return their id. `anew` has the changes that a redo adds to the thread's record."""
    thread_id = report["thread_id"]
    with transaction(store.db):
        values = thread_id, key, redoes, json.dumps(report)
        id = store.db.execute("INSERT INTO undos VALUES (NULL, ?, ?, ?, 'planned', ?)", values).lastrowid or 0
        files = [(id, plan.root, *_dump(change)) for plan in plans for change in plan.changes.values()]
        files += [
            (id, plan.root, *_dump(move.as_change(plan.root)))
            for plan in plans
            for move in carried.in_order(plan.moves)
        ]
        store.db.executemany("INSERT INTO undo_files VALUES (?, ?, ?, ?, ?)", files)
        marks = [(id, row in kept, row) for row in concerned]
        store.db.executemany("UPDATE changes SET undo = ?, kept = kept OR ? WHERE id = ?", marks)
        for row in anew:
            store.record(thread_id, row.step, row.root, [row.change])
            store.db.execute("UPDATE changes SET undo = ? WHERE id = last_insert_rowid()", (id,))
    return id


def files_of(store: SnapshotStore, id: int) -> list[Recorded]:
    rows = store.db.execute("SELECT root, path, old, new FROM undo_files WHERE undo = ?", (id,))
    return [
        Recorded(0, 0, root, Change(path, versions.parse(old), versions.parse(new))) for root, path, old, new in rows
    ]


def apply(recorder: Recorder, id: int) -> Undone:
    """Do what is left of it, and return its report. If a file cannot be written, the others are put back."""
    store = recorder.store
    state, redoes, stored = store.db.execute("SELECT state, redoes, report FROM undos WHERE id = ?", (id,)).fetchone()
    report: Undone = json.loads(stored)
    if state != "planned":
        return report
    planned = patch.by_root(files_of(store, id))
    try:
        left = [(root, path) for root, changes in planned.items() for path in _write(recorder, root, changes)]
    except (OSError, DeepWorkerError) as error:
        cause = f"The files could not be restored: {str(error).removesuffix('.')}."
        try:
            _abandon(recorder, id, redoes, planned)
        except (OSError, DeepWorkerError):
            raise SnapshotError(f"{cause} {HALF_DONE}") from error
        raise SnapshotError(f"{cause} No file was changed. Check permissions and free space.") from error
    names = {versions.shown(path, root) for root, path in left}
    report["files"] = [file for file in report["files"] if file["path"] not in names]
    report["warnings"] += [f"{name} changed meanwhile, and was left as it is." for name in sorted(names)]
    report["applied"] = True
    conclude(store, id, redoes, report, [path for _, path in left])
    return report


def conclude(store: SnapshotStore, id: int, redoes: int | None, report: Undone, left: list[bytes]) -> None:
    with transaction(store.db):
        store.db.executemany(f"{_GIVE_BACK} AND path = ?3", [(id, redoes, path) for path in left])
        store.db.executemany("DELETE FROM undo_files WHERE undo = ? AND path = ?", [(id, path) for path in left])
        if redoes:
            store.db.execute("UPDATE changes SET undo = NULL, kept = 0 WHERE undo = ?", (id,))
        store.db.execute("UPDATE undos SET state = 'applied', report = ? WHERE id = ?", (json.dumps(report), id))


def untold(recorder: Recorder, thread_id: str | None) -> list[tuple[int, str, Undone]]:
    """Finish what a crash cut off, and return each undo that its thread's model has yet to hear of, with its key."""
    query = "SELECT id, key FROM undos WHERE state != 'told' AND thread_id = coalesce(?, thread_id) ORDER BY id"
    return [(id, key, apply(recorder, id)) for id, key in recorder.store.db.execute(query, (thread_id,)).fetchall()]


def mark_told(recorder: Recorder, id: int) -> None:
    recorder.store.db.execute("UPDATE undos SET state = 'told' WHERE id = ?", (id,))


def _dump(change: Change) -> tuple[bytes, str | None, str | None]:
    return change.path, versions.dump(change.old), versions.dump(change.new)


def _write(recorder: Recorder, root: bytes, changes: list[Change]) -> list[bytes]:
    """Return the paths that were left alone. What someone has changed since the plan was made is merged again."""
    if not os.path.isdir(root):
        return [change.path for change in changes]
    objects, moves = recorder.store.objects, carried.among(root, changes)
    changes = [change for change in changes if not change.is_carried]
    with recorder.apart(root, {change.path: change.old for change in changes}) as window:
        window.changes = changes
        left = set(restore(objects, root, changes))
        merged = [new for change in changes if change.path in left and (new := _merged(objects, root, change))]
        left = left - {change.path for change in merged} | set(restore(objects, root, merged))
        emptied = [change.path for change in changes if change.is_of_folder and not change.new]
        return sorted(left | {move.target for move in carried.move(root, moves, emptied)})


def _merged(objects: Objects, root: bytes, change: Change) -> Change | None:
    with suppress(reversal.Clash):
        if (now := objects.look(root, change.path)) and not now.is_folder and now.is_saved:
            return Change(change.path, now, reversal.without(objects, now, [_reverse(change)]))
    return None


def _abandon(recorder: Recorder, id: int, redoes: int | None, planned: dict[bytes, list[Change]]) -> None:
    for root, changes in planned.items():
        back = [move.reversed().as_change(root) for move in carried.among(root, changes)]
        _write(recorder, root, [*(_reverse(change) for change in changes if not change.is_carried), *back])
    with transaction(db := recorder.store.db):
        db.execute(_GIVE_BACK, (id, redoes))
        db.execute("DELETE FROM undo_files WHERE undo = ?", (id,))
        db.execute("DELETE FROM undos WHERE id = ?", (id,))


def _reverse(change: Change) -> Change:
    return Change(change.path, change.new, change.old)
