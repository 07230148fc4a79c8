"""An agent's `snapshots/` folder: `changes.db`, and the packs of contents beside it."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

from deep_worker.config.paths import SNAPSHOT_KEY, AgentDir, make_private_dir, private_opener, sync_file
from deep_worker.errors import DeepWorkerError
from deep_worker.snapshots import versions
from deep_worker.snapshots.objects import Objects
from deep_worker.snapshots.vault import Vault
from deep_worker.snapshots.versions import Change
from deep_worker.store.schema import BUSY_SECONDS

VERSION = 2
# Paths are absolute, and are bytes. A version is an octal mode and a blob's id, or NULL for nothing.
# The pages are small because most tables are, and a commit writes a whole page of each that it touches.
_TABLES = """
    PRAGMA page_size = 1024; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; BEGIN IMMEDIATE;
    CREATE TABLE workspaces (id INTEGER PRIMARY KEY AUTOINCREMENT, root BLOB NOT NULL UNIQUE);
    CREATE TABLE users (thread_id TEXT, workspace INTEGER, PRIMARY KEY (thread_id, workspace)) WITHOUT ROWID;

    -- Each workspace as it was last seen, by the folder within it. An entry that is not saved has no version.
    -- A file's stamp changes with its content, and a folder's is its identity.
    CREATE TABLE files (
        workspace INTEGER, folder BLOB, name BLOB, version TEXT, stamp TEXT NOT NULL,
        PRIMARY KEY (workspace, folder, name)
    ) WITHOUT ROWID;
    -- What a file tool has changed is followed even if it is ignored.
    CREATE TABLE pins (workspace INTEGER, path BLOB, PRIMARY KEY (workspace, path)) WITHOUT ROWID;

    -- The calls and jobs that may be changing files now.
    CREATE TABLE windows (tag TEXT PRIMARY KEY, thread_id TEXT NOT NULL, data TEXT NOT NULL) WITHOUT ROWID;

    -- A sub-agent's changes are its top-level thread's, at the step that started it.
    CREATE TABLE changes (
        id INTEGER PRIMARY KEY, thread_id TEXT NOT NULL, step INTEGER NOT NULL, root BLOB NOT NULL,
        path BLOB NOT NULL, old TEXT, new TEXT, doubt TEXT NOT NULL, undo INTEGER, kept INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX changes_by_step ON changes (thread_id, step);
    -- The steps whose changes could not be recorded.
    CREATE TABLE gaps (thread_id TEXT, reason TEXT, step INTEGER, PRIMARY KEY (thread_id, reason, step)) WITHOUT ROWID;

    -- An undo or a redo is written here before it touches a file. Its state goes from planned to applied to told.
    CREATE TABLE undos (
        id INTEGER PRIMARY KEY AUTOINCREMENT, thread_id TEXT NOT NULL, key TEXT NOT NULL, redoes INTEGER,
        state TEXT NOT NULL, report TEXT NOT NULL
    );
    CREATE TABLE undo_files (undo INTEGER NOT NULL, root BLOB NOT NULL, path BLOB NOT NULL, old TEXT, new TEXT);
    CREATE INDEX files_by_undo ON undo_files (undo);
    PRAGMA user_version = 1; COMMIT;
"""
_TO_2 = """
    BEGIN IMMEDIATE;
    ALTER TABLE files ADD COLUMN is_private INTEGER NOT NULL DEFAULT 0;  -- it is ignored, yet saved. See `private`
    CREATE TABLE blobs (oid TEXT PRIMARY KEY, deflated BLOB NOT NULL);  -- the contents that are in no pack
    CREATE TABLE IF NOT EXISTS secrets (oid TEXT PRIMARY KEY, sealed BLOB NOT NULL);
    PRAGMA user_version = 2; COMMIT;
"""
ERASED = "erased"  # the stamp of a file whose saved content is gone, until the next snapshot saves it again
LAST_STEP = 2**62

_locks: WeakValueDictionary[str, threading.RLock] = WeakValueDictionary()
_making_lock = threading.Lock()


class SnapshotError(DeepWorkerError):
    """Snapshots cannot be taken or read."""


class Recorded(NamedTuple):
    id: int
    step: int
    root: bytes
    change: Change


def file_key(workspace: int, root: bytes, path: bytes) -> tuple[int, bytes, bytes]:
    folder, _, name = path[len(root) :].rpartition(b"/")
    return workspace, folder, name


def saved_oid(version: str | None, stamp: str) -> str:
    """Return the content that a row of `files` shows to be saved, if any."""
    return version.partition(" ")[2] if version and stamp != ERASED else ""


def lock_of(agent: AgentDir) -> threading.RLock:
    """Return the lock that all work on this agent's snapshots holds, so that no blob is erased as it comes into use."""
    with _making_lock:
        return _locks.setdefault(str(agent.path), threading.RLock())


def exists(agent: AgentDir) -> bool:
    return (agent.snapshots / "changes.db").exists()


@contextmanager
def explained(agent: AgentDir) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        damaged = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
        remedy = f"Move {agent.snapshots} away to start afresh" if damaged else "Check permissions and free space"
        raise SnapshotError(f"Cannot use the snapshots of agent {agent.name}: {error}. {remedy}.") from error


class SnapshotStore:
    def __init__(self, agent: AgentDir) -> None:
        if not (path := make_private_dir(agent.snapshots) / "changes.db").exists():
            os.close(private_opener(str(path), os.O_CREAT | os.O_WRONLY))
        # A crash can leave an undo's plan written but not synced. Finishing it needs the plan to outlast a power cut.
        with suppress(FileNotFoundError), open(f"{path}-wal", "rb") as wal:
            sync_file(wal.fileno())
        self.db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            self.db.executescript(
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 1000000"
            )
            if (version := self.db.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
                raise SnapshotError(f"{path} is from a newer deep-worker, and was left as it is. Upgrade deep-worker.")
            for script in (_TABLES, _TO_2)[version:]:
                self.db.executescript(script)
            self.objects = Objects(agent.snapshots, self.db, Vault(self.db, agent.path.parent / SNAPSHOT_KEY))
        except BaseException:
            self.db.close()
            raise

    def close(self) -> None:
        self.db.close()

    def last_saved(self, workspace: int, root: bytes, path: bytes) -> str:
        """Return the content that the last snapshot saved for a path, if any."""
        query = "SELECT version, stamp FROM files WHERE (workspace, folder, name) = (?, ?, ?)"
        return saved_oid(*row) if (row := self.db.execute(query, file_key(workspace, root, path)).fetchone()) else ""

    def record(self, thread_id: str, step: int, root: bytes, changes: list[Change]) -> None:
        self.db.executemany(
            "INSERT INTO changes (thread_id, step, root, path, old, new, doubt) VALUES (?, ?, ?, ?, ?, ?, ?)",
            [(thread_id, step, root, c.path, versions.dump(c.old), versions.dump(c.new), c.doubt) for c in changes],
        )

    def changes(self, thread_id: str, after: int = 0, to: int = LAST_STEP, with_kept: bool = True) -> list[Recorded]:
        """Return the changes of the steps after `after` and up to `to` that are not undone, oldest first."""
        rows = self.db.execute(
            "SELECT id, step, root, path, old, new, doubt FROM changes"
            " WHERE thread_id = ? AND step > ? AND step <= ? AND (undo IS NULL OR kept AND ?) ORDER BY id",
            (thread_id, after, to, with_kept),
        )
        return [
            Recorded(id, step, root, Change(path, versions.parse(old), versions.parse(new), doubt))
            for id, step, root, path, old, new, doubt in rows
        ]

    def in_changes(self) -> set[str]:
        """Return the contents that an undo or a redo may need."""
        query = " UNION ALL ".join(
            f"SELECT {side} FROM {of}" for of in ("changes", "undo_files") for side in ("old", "new")
        )
        return {version.partition(" ")[2] for (version,) in self.db.execute(query) if version}

    def add_gap(self, thread_id: str, step: int, reason: str) -> bool:
        """Note that a step's changes are unknown, and say whether the reason is new to this thread."""
        known = self.db.execute("SELECT 1 FROM gaps WHERE thread_id = ? AND reason = ?", (thread_id, reason)).fetchone()
        self.db.execute("INSERT OR IGNORE INTO gaps VALUES (?, ?, ?)", (thread_id, reason, step))
        return not known

    def gaps(self, thread_id: str, after: int = 0, to: int = LAST_STEP) -> list[str]:
        query = (
            "SELECT reason, min(step), max(step) FROM gaps WHERE thread_id = ? AND step > ? AND step <= ? GROUP BY 1"
        )
        return [
            f"Changes in {f'step {first}' if first == last else f'steps {first} to {last}'} are missing. {reason}"
            for reason, first, last in self.db.execute(query, (thread_id, after, to))
        ]


@contextmanager
def opened(agent: AgentDir) -> Iterator[SnapshotStore]:
    """Open the store for one piece of work, under its lock. This blocks."""
    with lock_of(agent), explained(agent), closing(SnapshotStore(agent)) as store:
        yield store
