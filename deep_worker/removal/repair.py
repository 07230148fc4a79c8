"""`--doctor --repair`: keeping a copy of a damaged database, then removing the damage. It works with no daemon too."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from pathlib import Path
from sqlite3 import Connection, Error

from deep_worker.config.paths import AgentDir, make_private_dir, sync_dir
from deep_worker.errors import Conflict
from deep_worker.search import index
from deep_worker.store import checking, packs
from deep_worker.store import log as sql
from deep_worker.store.backup import copy_database, copy_file
from deep_worker.store.mending import is_thread, mend, return_settings
from deep_worker.store.salvage import salvage
from deep_worker.store.schema import explain, open_for_writing, reading, transaction

_LOSSES = {
    "spend": "A part of the record of spending was lost, so budgets may count less than was spent.",
    "inbox": "Queued messages may have been lost.",
    "receipts": "Receipts were lost, so a message that is sent again may be stored twice.",
}


def repair(agent: AgentDir) -> list[str]:
    """Repair an agent that no process is using, and say what was done."""
    if (found := checking.examine(agent)).file:
        return rebuild(agent)
    if not found.threads:
        return []
    kept = keep_copy(agent)
    try:
        with closing(open_for_writing(agent)) as db:
            return [kept, *mend_threads(db, found.threads)]
    except (Error, OSError) as error:
        raise explain(agent, error) from error


def keep_copy(agent: AgentDir) -> str:
    """Copy a database whose pages are sound, and say where to. Others may go on using it."""
    path = _new_copy(agent)
    with reading(agent) as db:
        copy_database(db, path)
    return _kept(path)


def mend_threads(
    db: Connection, ids: Iterable[str], open_ids: Collection[str] = (), no_settings: bool = False
) -> list[str]:
    """Mend the threads in one transaction. With `no_settings`, one that has none stored may have lost them."""
    done = []
    with transaction(db):
        for key, id in checking.damaged_receipts(db).items():  # its key alone keeps a repeat from being stored
            db.execute("DELETE FROM receipts WHERE CAST(key AS BLOB) = ?", (_raw(key),))
            with suppress(UnicodeError):
                sql.save_receipt(db, key, {"thread_id": id})
        for id in ids:
            if id in open_ids:
                done.append(f"Thread {id} is in use and was left. Let it finish, or run: dwcli interrupt {id}")
            elif is_thread(db, id):
                done.append(f"Thread {id} was repaired. {mend(db, id, no_settings)}")
            else:  # the id itself is what was damaged
                return_settings(db, id)
                for table, column in checking.PLACES.items():
                    db.execute(f"DELETE FROM {table} WHERE CAST({column} AS BLOB) = ?", (_raw(id),))
                done.append(f"Rows under the damaged id {id!a} were cleared.")
        packs.sweep(db)
        index.start_over(db)
    return done


def rebuild(agent: AgentDir) -> list[str]:
    """Replace a database that has damaged pages with a new one that holds all that can be read of it."""
    if (lock := agent.try_lock()) is None:
        raise Conflict(f"Another process is using agent {agent.name}. Wait for it to finish, then repair again.")
    fresh, wal = AgentDir(agent.path / "rebuilt"), Path(f"{agent.database}-wal")
    try:
        shutil.rmtree(fresh.path, ignore_errors=True)
        copy_file(agent.database, kept := _new_copy(agent))
        if has_wal := wal.exists() and wal.stat().st_size:
            copy_file(wal, Path(f"{kept}-wal"))
        sync_dir(kept.parent)
        cut = salvage(kept, fresh)
        with closing(open_for_writing(fresh)) as db:
            # With these incomplete, any turn might repeat a mail, pass its budget or run without its rules.
            doubtful = sql.threads_with_work(db) if {"receipts", "spend", "thread_settings"} & {*cut} else []
            ids = dict.fromkeys([*checking.damaged_threads(db), *doubtful])
            done = mend_threads(db, ids, no_settings="thread_settings" in cut)
        if has_wal:  # without its WAL the old file would lack commits, so a crash from here on must leave it refused
            os.truncate(agent.database, 0)
        for suffix in ("-wal", "-shm"):
            Path(f"{agent.database}{suffix}").unlink(missing_ok=True)
        fresh.database.replace(agent.database)
        sync_dir(agent.path)
    except (Error, OSError) as error:
        raise explain(agent, error) from error
    finally:
        shutil.rmtree(fresh.path, ignore_errors=True)
        os.close(lock)
    losses = [_LOSSES.get(table, f"A part of the table {table} could not be read.") for table in cut]
    return [_kept(kept), "The database was rebuilt from what could be read.", *losses, *done]


def _new_copy(agent: AgentDir) -> Path:
    folder = tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-"), dir=make_private_dir(agent.path / "damaged"))
    sync_dir(agent.path / "damaged")
    sync_dir(agent.path)
    return Path(folder) / agent.database.name


def _kept(path: Path) -> str:
    return f"The damaged database is kept as {path}. Delete its folder once you no longer need it."


def _raw(value: object) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode("utf-8", "surrogateescape")
