"""Removing threads, one by name or all that are old. The daemon and the offline commands run this same code."""

import os
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection, Error
from typing import Any, NamedTuple

from deep_worker.config.paths import AgentDir, iso
from deep_worker.errors import Conflict, NotFound
from deep_worker.removal import files
from deep_worker.removal.report import Report, file_line
from deep_worker.search import index
from deep_worker.store import log as sql
from deep_worker.store import packs, summaries, tombstones
from deep_worker.store.schema import BUSY_SECONDS, explain, open_for_writing, reading, transaction
from deep_worker.store.seals import Damaged
from deep_worker.worktrees import record, removing

Steps = Iterator[None]

_BATCH_ENTRIES, _BATCH_BYTES, _BATCH_PAGES = 100, 200_000, 64

# This finds every table with a thread id, so none is forgotten. Spending is kept, and the log goes in batches.
_TABLES = """
    SELECT t.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c
    WHERE t.type = 'table' AND c.name = 'thread_id' AND t.name NOT IN ('spend', 'entries', 'vectors')
    AND t.sql NOT LIKE 'CREATE VIRTUAL%'
"""
_OLD = "SELECT id FROM threads WHERE updated < ? ORDER BY updated, id"
_SIZE = f"SELECT coalesce(sum({packs.LENGTH}), 0) FROM entries WHERE thread_id = ?"
_ENTRIES = f"""
    SELECT id, coalesce({packs.LENGTH}, 0), thread_id, kind, seq, time, data
    FROM entries WHERE thread_id = ? ORDER BY seq LIMIT ?
"""


class _Thread(NamedTuple):
    id: str
    parent_id: str | None
    title: str
    updated: float | None  # None if its record is damaged


class Removal:
    """A removal makes one pass over one agent, in short steps.

    During a step nothing else may write to the agent or open a thread not in `open_ids`. Between steps anything may
    happen, so each step reads afresh, and the daemon calls `use` before it goes on.
    """

    def __init__(self, db: Connection, agent: AgentDir, report: Report, open_ids: Collection[str] = ()) -> None:
        self._agent, self._report = agent, report
        self._gone: set[str] = set()
        self._erased = False
        self.use(db, open_ids)

    def use(self, db: Connection, open_ids: Collection[str]) -> None:
        self._db, self._open_ids = db, open_ids

    def remove(self, thread_id: str, drop_worktree: bool = False) -> None:
        deque(self.removing(thread_id, drop_worktree), 0)

    def prune(self, cutoff: float) -> None:
        deque(self.pruning(cutoff), 0)

    def removing(self, thread_id: str, drop_worktree: bool = False) -> Steps:
        if not (thread := self._read(thread_id)):
            raise NotFound(f"Thread {thread_id} has no messages, or is gone already. See the threads with: dwcli list")
        family = self._family(thread)
        if busy := self._busy_relative(family):
            raise Conflict(
                f"Thread {thread_id} was not removed: {busy[1]}. "
                f"Let it finish, or end its turn with: dwcli interrupt {busy[0]}"
            )
        if not drop_worktree and (found := self._unmerged(family)):
            raise Conflict(f"Thread {thread_id} was not removed: {found}. {removing.remedy(thread_id)}")
        yield from self._erase(family)
        yield from self._shrink_database()

    def pruning(self, cutoff: float) -> Steps:
        for (id,) in self._db.execute(_OLD, (cutoff,)).fetchall():
            yield
            if id not in self._gone and (thread := self._read(id)):
                with self._reporting_os_errors():
                    yield from self._prune_family(self._family(thread), cutoff)
        yield from self._delete_entries({})
        for path in [*self._agent.summaries.glob("*.md.tmp"), *sorted(self._agent.spill("any").parent.glob("*"))]:
            yield
            with self._reporting_os_errors():
                if self._is_leftover(path, cutoff):
                    self._report.files.append(files.delete(self._agent, path, self._report.dry_run))
        for path in files.summary_files(self._agent):
            yield
            if path.stem not in self._gone:
                with self._reporting_os_errors():
                    if line := files.prune_summary(self._db, self._agent, path, cutoff, self._report.dry_run):
                        self._report.files.append(line)
        yield from self._shrink_database()

    def finishing(self) -> Steps:
        """Delete the logs that a crash left of removed threads."""
        yield from self._delete_entries({})
        yield from self._shrink_database()

    def _prune_family(self, family: list[_Thread], cutoff: float) -> Steps:
        thread = family[0]
        if damaged := next((member for member in family if member.updated is None), None):
            self._report.problems.append(str(Damaged(damaged.id, "its record")))  # so its age is unknown
        elif (thread.updated or 0) >= cutoff:
            return
        elif busy := self._busy_relative(family):
            self._report.threads.append(self._line(thread, "kept", busy[1]))
        elif recent := next((member for member in family if (member.updated or 0) >= cutoff), None):
            self._report.threads.append(self._line(thread, "kept", f"its child {recent.id} is newer"))
        elif found := self._unmerged(family):
            self._report.threads.append(self._line(thread, "kept", found))
        else:
            yield from self._erase(family)

    def _read(self, thread_id: str) -> _Thread | None:
        try:
            row = sql.read_row(self._db, thread_id)
        except Damaged:
            return _Thread(thread_id, None, "(damaged)", None)
        return _Thread(row.id, row.parent_id, row.title, row.updated) if row else None

    def _family(self, thread: _Thread) -> list[_Thread]:
        """Return the thread and all of its descendants."""
        family = [thread]
        for member in family:
            query = "SELECT id FROM threads WHERE parent_id = ? ORDER BY updated, id"
            children = self._db.execute(query, (member.id,)).fetchall() if str(member.id).isascii() else []
            family += filter(None, (self._read(id) for (id,) in children if id not in self._gone and id != thread.id))
        return family

    def _busy_relative(self, family: list[_Thread]) -> tuple[str, str] | None:
        """Name the thread, a descendant or its parent, if busy. A busy parent may be about to read the answer."""
        thread, *descendants = family
        relatives = {thread.id: "it"} | {child.id: f"its child {child.id}" for child in descendants}
        relatives |= {thread.parent_id: f"its parent {thread.parent_id}"} if thread.parent_id else {}
        for id, who in relatives.items():
            if why := why_busy(self._db, id, self._open_ids):
                return id, f"{who} {why}"
        return None

    def _unmerged(self, family: list[_Thread]) -> str:
        found = removing.unmerged(self._agent, (thread.id for thread in family))
        return found[1] if found else ""

    def _worktrees(self, family: set[str]) -> Iterator[record.Worktree]:
        """Yield theirs, and any that was made for a sub-agent of theirs which an interrupt kept from starting."""
        for id in record.thread_ids(self._agent):
            tree = record.load(self._agent, id) if id in family or not self._read(id) else None
            if tree and (id in family or tree.parent_id in family):
                yield tree

    def _erase(self, family: list[_Thread]) -> Steps:
        for tree in self._worktrees({thread.id for thread in family}):
            if not self._report.dry_run:
                removing.drop(self._agent, tree)
            self._report.files.append(file_line(self._agent, Path(tree.top), "deleted", 0) | {"worktree": True})
        lines = {thread.id: self._line(thread, "removed") for thread in family}
        if self._report.dry_run:
            deleted = self._delete_files(lines)
            for id, line in lines.items():
                line["bytes"] = self._db.execute(_SIZE, (id,)).fetchone()[0]
        else:
            for id in lines:
                summaries.settle(self._db, self._agent, id)
            # The rows go first, so that no file is deleted if the database is damaged. The commit comes last, so
            # that after a crash the thread is still there to be removed again.
            with transaction(self._db):
                tables = self._db.execute(_TABLES).fetchall()
                for id in lines:
                    tombstones.add(self._db, id)
                    for (table,) in tables:
                        self._db.execute(f'DELETE FROM "{table}" WHERE thread_id = ?', (id,))
                    self._db.execute("DELETE FROM threads WHERE id = ?", (id,))
                deleted = self._delete_files(lines)
        self._gone.update(lines)
        self._report.threads += lines.values()
        self._report.files += deleted
        yield from self._delete_entries(lines)

    def _delete_entries(self, lines: dict[str, dict[str, Any]]) -> Steps:
        """Delete the logs of removed threads, a few entries at a time, and add their sizes to the report's lines."""
        while not self._report.dry_run and (id := next(iter(tombstones.ids(self._db)), None)):
            size, self._erased = 0, True
            with transaction(self._db):
                with closing(self._db.execute(_ENTRIES, (id, _BATCH_ENTRIES))) as found:
                    batch = []
                    while size < _BATCH_BYTES and (row := found.fetchone()):
                        batch.append(row)
                        size += row[1]
                unpacker = packs.Unpacker(self._db)
                for entry_id, _, *columns, data in sorted(batch):
                    index.forget(self._db, entry_id, (*columns, unpacker.text(entry_id, data)))
                    self._db.execute("DELETE FROM vectors WHERE thread_id = ? AND entry_id = ?", (id, entry_id))
                    self._db.execute("DELETE FROM entries WHERE id = ?", (entry_id,))
                packs.release(self._db, [row[0] for row in batch])
                if size < _BATCH_BYTES and len(batch) < _BATCH_ENTRIES:
                    tombstones.drop(self._db, id)
            if id in lines:
                lines[id]["bytes"] += size
            yield

    def _delete_files(self, ids: Collection[str]) -> list[dict[str, Any]]:
        return [line for id in ids for line in files.delete_for_thread(self._db, self._agent, id, self._report.dry_run)]

    def _is_leftover(self, path: Path, cutoff: float) -> bool:
        """Tell whether it is a temporary file that a crash left, or an old spill folder that belongs to no thread."""
        id = path.name.removesuffix(".md.tmp")
        if id in self._gone or not os.path.lexists(path):
            return False
        if id != path.name:
            return True
        return not self._read(id) and not why_busy(self._db, id, self._open_ids) and path.lstat().st_mtime < cutoff

    def _shrink_database(self) -> Steps:
        if self._report.dry_run or not (self._erased or self._free_pages()):
            return
        more = index.compact(self._db, begin=True)
        while more:
            yield
            more = index.compact(self._db, begin=False)
        for _ in range(0, self._free_pages(), _BATCH_PAGES):
            yield
            # This runs as a script, because `execute` would stop the vacuum after the first page.
            self._db.executescript(f"PRAGMA incremental_vacuum({_BATCH_PAGES})")
        try:  # waiting for a long reader, such as a backup, would hold up every commit
            self._db.executescript("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")

    def _free_pages(self) -> int:
        return int(self._db.execute("PRAGMA freelist_count").fetchone()[0])

    @contextmanager
    def _reporting_os_errors(self) -> Iterator[None]:
        """Add an OSError to the report and go on, so that one file that cannot be changed does not stop the rest."""
        try:
            yield
        except OSError as error:
            self._report.problems.append(
                f"Agent {self._agent.name}: {error}. Check permissions and free space, then run the command again."
            )

    def _line(self, thread: _Thread, fate: str, reason: str = "") -> dict[str, Any]:
        return {
            "agent": self._agent.name,
            "thread_id": thread.id,
            "title": thread.title,
            "updated": iso(thread.updated or 0),
            "fate": fate,
            "reason": reason,
            "bytes": 0,
        }


def why_busy(db: Connection, thread_id: str, open_ids: Collection[str]) -> str:
    """Say why a thread's files must stay for now, or return an empty string."""
    with suppress(Damaged):  # then it cannot run, and must stay removable
        if (row := sql.read_row(db, thread_id)) and row.unfinished:
            return f"is {row.status}"
        queued = db.execute("SELECT 1 FROM inbox WHERE thread_id = ?", (thread_id,)).fetchone()
        if queued and not (row and row.code == "damaged"):
            return "has queued input"
    return "is in use" if thread_id in open_ids else ""


def needs_writer(agent: AgentDir, report: Report) -> bool:
    """Tell whether to open for writing. A dry run only reads, and writing would create a missing database."""
    return not report.dry_run and agent.database.exists()


@contextmanager
def connected(agent: AgentDir, report: Report) -> Iterator[Connection]:
    """Open the agent's database directly, for a caller that has no `Store` for it."""
    try:
        with closing(open_for_writing(agent)) if needs_writer(agent, report) else reading(agent) as db:
            yield db
    except (Error, OSError) as error:
        raise explain(agent, error) from error
