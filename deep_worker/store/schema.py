"""This module defines the tables of `checkpoints.db`, and opens the file for writing or for reading."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from urllib.parse import quote

from deep_worker.config.paths import AgentDir, make_private_dir, private_opener, sync_dir, sync_file, unlock
from deep_worker.errors import Conflict, DeepWorkerError

BUSY_SECONDS = 5
_SMALLEST_BYTES = 512  # of a database with one page. SQLite takes a file of no byte, or of one, for a new database
TOKENIZER = "porter unicode61 remove_diacritics 2"  # must match the `search` table below
PAGE_BYTES = 8192  # the least that keeps the schema on the first page, as `salvage` needs
_LAYOUT = f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL"

# Migration N takes a file from version N to N + 1, and there is no way back. Never change a released migration.
MIGRATIONS = [
    """
    -- The log. Everything else about a thread can be derived from it.
    CREATE TABLE entries (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        thread_id TEXT NOT NULL,
        seq INTEGER NOT NULL,
        kind TEXT NOT NULL,
        time REAL NOT NULL,
        data TEXT NOT NULL
    );
    CREATE UNIQUE INDEX entries_by_thread ON entries (thread_id, seq);
    CREATE INDEX setup_by_thread ON entries (thread_id, kind, seq) WHERE kind IN ('prompt', 'toolset', 'model');

    -- Running totals, written with each entry, so that listing and opening never read a whole log.
    CREATE TABLE threads (
        id TEXT PRIMARY KEY,
        parent_id TEXT,
        title TEXT NOT NULL,
        status TEXT NOT NULL,
        reason TEXT NOT NULL,
        code TEXT NOT NULL,
        created REAL NOT NULL,
        updated REAL NOT NULL,
        steps INTEGER NOT NULL,
        messages INTEGER NOT NULL,
        cost_usd REAL NOT NULL,
        last_seq INTEGER NOT NULL,
        context_start INTEGER NOT NULL,
        turn TEXT NOT NULL
    ) WITHOUT ROWID;
    CREATE INDEX children ON threads (parent_id) WHERE parent_id IS NOT NULL;

    -- A thread's own launch settings, on top of its agent's, and a sub-agent's place in its family.
    CREATE TABLE thread_settings (
        thread_id TEXT PRIMARY KEY,
        flags TEXT NOT NULL,
        environment TEXT NOT NULL,
        ancestors TEXT NOT NULL,
        kinds TEXT NOT NULL
    ) WITHOUT ROWID;

    -- Input that is acknowledged but not yet taken. Taking it moves it to the log in one transaction.
    CREATE TABLE inbox (id INTEGER PRIMARY KEY, thread_id TEXT NOT NULL, steer INTEGER NOT NULL, data TEXT NOT NULL);

    -- The first answer to each idempotency key.
    CREATE TABLE receipts (key TEXT PRIMARY KEY, thread_id TEXT NOT NULL, answer TEXT NOT NULL) WITHOUT ROWID;

    -- Where a summary file ended before a section whose cut is not committed yet.
    CREATE TABLE unconfirmed_sections (thread_id TEXT PRIMARY KEY, start INTEGER NOT NULL) WITHOUT ROWID;

    -- The main thread; the default agent has one per folder. The id is reserved before the thread exists.
    CREATE TABLE mains (folder TEXT PRIMARY KEY, thread_id TEXT NOT NULL) WITHOUT ROWID;

    -- Model calls by local day, with a sub-agent's under its root thread. Removing a thread leaves these.
    CREATE TABLE spend (
        thread_id TEXT NOT NULL,
        day TEXT NOT NULL,
        calls INTEGER NOT NULL,
        unpriced_calls INTEGER NOT NULL,
        input_tokens INTEGER NOT NULL,
        output_tokens INTEGER NOT NULL,
        cache_read_tokens INTEGER NOT NULL,
        cache_write_tokens INTEGER NOT NULL,
        cost_usd REAL NOT NULL,
        PRIMARY KEY (thread_id, day)
    ) WITHOUT ROWID;
    CREATE INDEX spend_by_day ON spend (day);

    -- The words of the entries up to `last_id`, by entries.id. The text itself is in the log alone.
    CREATE VIRTUAL TABLE search USING fts5 (text, content = '', tokenize = 'porter unicode61 remove_diacritics 2');
    CREATE TABLE search_progress (last_id INTEGER NOT NULL);
    INSERT INTO search_progress VALUES (0);

    -- The meaning of each passage before (entry_id, start), at a signed byte a dimension. `model` is a fingerprint.
    CREATE TABLE vectors (
        thread_id TEXT NOT NULL,
        entry_id INTEGER NOT NULL,
        start INTEGER NOT NULL,
        vector BLOB NOT NULL,
        PRIMARY KEY (thread_id, entry_id, start)
    ) WITHOUT ROWID;
    CREATE TABLE vector_progress (model TEXT NOT NULL, entry_id INTEGER NOT NULL, start INTEGER NOT NULL);
    INSERT INTO vector_progress VALUES ('', 0, 0);
    """,
    # Entries and turns also have new fields, which an older release must refuse rather than misread.
    """
    -- The entries that `--notify` has yet to tell of, each with its failed tries and the next one's time.
    CREATE TABLE notifications (
        id INTEGER PRIMARY KEY,
        thread_id TEXT NOT NULL,
        seq INTEGER NOT NULL,
        tries INTEGER NOT NULL DEFAULT 0,
        due REAL NOT NULL DEFAULT 0,
        UNIQUE (thread_id, seq)
    )
    """,
    # Files of format 2 differ in these three tables. Made anew, they lie on the same pages in every file.
    """
    CREATE TABLE IF NOT EXISTS offers (thread_id, ask_id, address, secret);
    CREATE TABLE IF NOT EXISTS tombstones (id);
    CREATE TEMP TABLE old_notifications AS SELECT *, '' AS address FROM notifications; -- a real `address` comes first
    CREATE TEMP TABLE old_offers AS SELECT * FROM offers;
    CREATE TEMP TABLE old_tombstones AS SELECT * FROM tombstones;
    DROP TABLE notifications;
    DROP TABLE offers;
    DROP TABLE tombstones;

    -- The entries that an address has yet to hear of, each with its failed tries and the next one's time.
    CREATE TABLE notifications (
        id INTEGER PRIMARY KEY,
        thread_id TEXT NOT NULL,
        seq INTEGER NOT NULL,
        address TEXT NOT NULL DEFAULT '',
        tries INTEGER NOT NULL DEFAULT 0,
        due REAL NOT NULL DEFAULT 0,
        UNIQUE (thread_id, seq, address)
    );
    -- The approvals and questions that an ntfy topic may answer.
    CREATE TABLE offers (
        thread_id TEXT NOT NULL,
        ask_id TEXT NOT NULL,
        address TEXT NOT NULL,
        secret TEXT NOT NULL,
        PRIMARY KEY (thread_id, ask_id, address)
    ) WITHOUT ROWID;
    -- The removed threads whose logs are still being deleted.
    CREATE TABLE tombstones (id TEXT PRIMARY KEY) WITHOUT ROWID;

    INSERT INTO notifications SELECT id, thread_id, seq, address, tries, due FROM old_notifications;
    INSERT INTO offers SELECT * FROM old_offers;
    INSERT INTO tombstones SELECT * FROM old_tombstones;
    DROP TABLE old_notifications;
    DROP TABLE old_offers;
    DROP TABLE old_tombstones;

    -- The text of many entries. `data` is in zlib's format, unless it is `size` bytes long.
    CREATE TABLE packs (id INTEGER PRIMARY KEY, size INTEGER NOT NULL, data BLOB NOT NULL);
    -- The ranges of bytes that make up a packed entry's text, in the order of `place`.
    CREATE TABLE pieces (
        entry_id INTEGER NOT NULL,
        place INTEGER NOT NULL,
        pack INTEGER NOT NULL,
        start INTEGER NOT NULL,
        size INTEGER NOT NULL,
        PRIMARY KEY (entry_id, place)
    ) WITHOUT ROWID;
    CREATE INDEX pieces_by_pack ON pieces (pack, start, size);
    -- Where each long text is, so that an equal one can point there.
    CREATE TABLE contents (
        pack INTEGER NOT NULL,
        start INTEGER NOT NULL,
        size INTEGER NOT NULL,
        crc INTEGER NOT NULL,
        PRIMARY KEY (pack, start)
    ) WITHOUT ROWID;
    CREATE INDEX contents_by_crc ON contents (crc);
    CREATE TABLE pack_progress (last_id INTEGER NOT NULL);
    INSERT INTO pack_progress VALUES (0);

    -- Both search indexes start over, because they now leave out the numbers of a file's lines.
    INSERT INTO search (search) VALUES ('delete-all');
    INSERT INTO search (search, rank) VALUES ('usermerge', 2); -- each segment of the index repeats the words
    UPDATE search_progress SET last_id = 0;
    UPDATE vector_progress SET model = ''
    """,
]
VERSION = len(MIGRATIONS)


class StoreError(DeepWorkerError):
    """An agent's database cannot be read or written."""


def explain(agent: AgentDir, error: sqlite3.Error | OSError) -> StoreError:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        remedy = "Close the other program that has it open"
    elif name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        remedy = "It is damaged and was left as it is. Restore it from a backup, or run: deep-worker --doctor --repair"
    else:
        remedy = "Check that the disk has room and that the file is writable"
    return StoreError(f"Cannot use {agent.database}: {error}. {remedy}.")


def _exists(agent: AgentDir) -> bool:
    """Refuse an emptied file before SQLite opens it, which would also delete its WAL."""
    try:
        size = agent.database.stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return False
    if size < _SMALLEST_BYTES:
        raise StoreError(
            f"Cannot use {agent.database}: it is empty or cut short, so its threads and its record of spending are "
            "lost. It is damaged and was left as it is. Restore it from a backup, or move it away to start afresh."
        )
    return True


def _create(agent: AgentDir) -> None:
    """The file gets its name only once it has a header, so no crash leaves one that looks emptied."""
    draft = agent.database.with_name(agent.database.name + ".tmp")
    # The WAL of a database that was moved away must not be replayed into this one.
    for stale in (f"{file}{suffix}" for file in (draft, agent.database) for suffix in ("-wal", "-shm", "-journal")):
        with suppress(FileNotFoundError):
            os.unlink(stale)
    # SQLite gives its -wal and -shm files the mode of the database.
    os.close(private_opener(str(draft), os.O_CREAT | os.O_WRONLY | os.O_TRUNC))
    with closing(sqlite3.connect(draft, isolation_level=None)) as db:
        db.execute(f"PRAGMA synchronous = {'OFF' if agent.memory_only else 'FULL'}")
        db.executescript(_LAYOUT)
    draft.replace(agent.database)
    if not agent.memory_only:
        sync_dir(agent.path)


def _version(db: sqlite3.Connection, agent: AgentDir) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise StoreError(
            f"{agent.database} has format {version}, and this deep-worker knows up to {VERSION}. "
            "It was left as it is. Upgrade deep-worker."
        )
    return version


def migrate(db: sqlite3.Connection, version: int, to: int = VERSION) -> None:
    if scripts := ";".join(MIGRATIONS[version:to]):
        db.executescript(f"BEGIN IMMEDIATE; {scripts}; PRAGMA user_version = {to}; COMMIT;")


def any_text(stored: bytes) -> str:
    """Let damaged text through to its checksum. By default it would fail the whole query, and so other threads."""
    return stored.decode("utf-8", "surrogateescape")


class _Writer(sqlite3.Connection):
    """This connection holds the agent's file lock until it closes, so only one process writes to an agent at a time."""

    lock: int | None = None

    def close(self) -> None:
        super().close()
        if self.lock is not None:
            unlock(self.lock)
            self.lock = None


def _sync_wal(agent: AgentDir) -> None:
    """A crash can leave a commit written but not synced. SQLite shows it, so a repeated input would be acknowledged."""
    with suppress(FileNotFoundError), open(f"{agent.database}-wal", "rb") as wal:
        if not agent.memory_only:
            sync_file(wal.fileno())


def open_for_writing(agent: AgentDir) -> sqlite3.Connection:
    make_private_dir(agent.path)
    lock = agent.try_lock()
    if lock is None:
        raise Conflict(f"Another process is using agent {agent.name}. Wait for it to finish, or use another name.")
    with ExitStack() as undo:
        undo.callback(unlock, lock)
        if not _exists(agent):
            _create(agent)
        _sync_wal(agent)
        db = sqlite3.connect(agent.database, timeout=BUSY_SECONDS, isolation_level=None, factory=_Writer)
        undo.callback(db.close)
        db.text_factory = any_text
        # On macOS, a plain fsync leaves a commit in the drive's cache. Other systems ignore these.
        db.executescript("PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON")
        version = _version(db, agent)
        if version == 0:  # its creation may have been cut short
            db.executescript(_LAYOUT)
        db.execute(f"PRAGMA synchronous = {'OFF' if agent.memory_only else 'FULL'}")
        # Reuse the WAL from 2 MB on: syncing a file that grows takes twice as long.
        db.execute(f"PRAGMA wal_autocheckpoint = {2**21 // db.execute('PRAGMA page_size').fetchone()[0]}")
        db.execute("PRAGMA secure_delete = OFF")  # or a migration would need room to overwrite all that it drops
        migrate(db, version)
        db.execute("PRAGMA secure_delete = ON")  # or copies of a removed thread's text would stay in unused space
        undo.pop_all()
    db.lock = lock
    return db


@contextmanager
def reading(agent: AgentDir) -> Iterator[sqlite3.Connection]:
    """Open a read-only snapshot, which does not block the writer. An agent with no database reads as empty."""
    try:
        if _exists(agent):
            uri = f"file://{quote(bytes(agent.database))}?mode=ro"  # Python 3.15's `as_uri` imports an HTTP client
            with closing(sqlite3.connect(uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None)) as db:
                db.text_factory = any_text
                db.execute("BEGIN")
                if _version(db, agent):
                    yield db
                    return
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
            migrate(db, 0)
            yield db
    except sqlite3.Error as error:
        raise explain(agent, error) from error


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield
