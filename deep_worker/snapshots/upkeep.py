"""What becomes of snapshots when their threads are forked or removed. All of it blocks."""

from __future__ import annotations

import json
import os

from deep_worker.config.paths import AgentDir
from deep_worker.snapshots import store as snapshots
from deep_worker.snapshots import versions
from deep_worker.snapshots.windows import Window
from deep_worker.store.schema import reading, transaction

_BY_THREAD = ("users", "windows", "changes", "gaps", "undos")
_ORPHANS = (
    "undo_files WHERE undo NOT IN (SELECT id FROM undos)",
    "workspaces WHERE id NOT IN (SELECT workspace FROM users)",
    "files WHERE workspace NOT IN (SELECT id FROM workspaces)",
    "pins WHERE workspace NOT IN (SELECT id FROM workspaces)",
)


def copy_to_fork(agent: AgentDir, source_id: str, fork_id: str, step: int, folder: str, fork_folder: str) -> None:
    """Give a fork the changes of the steps that it has, so that it can show and undo them by itself."""
    if not snapshots.exists(agent):
        return
    old, new = (os.path.realpath(os.fsencode(path)) for path in (folder, fork_folder))
    with snapshots.opened(agent) as store, transaction(store.db):
        for row in store.changes(source_id, to=step):
            if old == new:
                store.record(fork_id, row.step, row.root, [row.change])
            elif row.root == old:  # the fork has a copy of the folder, and must never undo in the source's
                store.record(fork_id, row.step, new, [row.change._replace(path=new + row.change.path[len(old) :])])
        ids = fork_id, source_id
        if old == new:
            store.db.execute("INSERT INTO users SELECT ?, workspace FROM users WHERE thread_id = ?", ids)
        store.db.execute(
            "INSERT INTO gaps SELECT ?, reason, step FROM gaps WHERE thread_id = ? AND step <= ?", (*ids, step)
        )


def out_of_step(agent: AgentDir, thread_id: str, step: int) -> list[str]:
    """Name the files that may differ from how `step` left them: a later change was kept, or an earlier one undone."""
    if not snapshots.exists(agent):
        return []
    with snapshots.opened(agent) as store:
        later = store.changes(thread_id, after=step)
        paths = {versions.shown(row.change.path, row.root) for row in later if not row.change.is_of_folder}
        for (stored,) in store.db.execute("SELECT report FROM undos WHERE thread_id = ?", (thread_id,)):
            if (report := json.loads(stored))["step"] < step:
                paths.update(file["path"] for file in report["files"])
    return sorted(paths)


def sweep(agent: AgentDir) -> None:
    """Erase what belongs to threads that are gone, and every saved content that nothing refers to any longer."""
    if not snapshots.exists(agent):
        return
    with snapshots.opened(agent) as store:
        store.db.execute("PRAGMA secure_delete = ON")
        ids = store.db.execute(" UNION ".join(f"SELECT thread_id FROM {table}" for table in _BY_THREAD)).fetchall()
        with reading(agent) as db:
            gone = set(ids) - set(db.execute("SELECT id FROM threads"))
        if gone:
            with transaction(store.db):
                for table in _BY_THREAD:
                    store.db.executemany(f"DELETE FROM {table} WHERE thread_id = ?", gone)
                for orphans in _ORPHANS:
                    store.db.execute(f"DELETE FROM {orphans}")
        windows = [Window.parse(*row) for row in store.db.execute("SELECT * FROM windows")]
        live = {old.oid for window in windows for old in (window.paths or {}).values() if old}
        live.update(
            version.partition(" ")[2] for (version,) in store.db.execute("SELECT version FROM files") if version
        )
        store.objects.keep_only(live | store.in_changes())
        if store.db.total_changes:  # the log still holds what was erased
            store.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
