"""This module removes threads and prunes summary files. The daemon and the offline commands run this same code."""

import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from sqlite3 import Connection, Error
from typing import Any, NamedTuple

from deep_worker.client.answers import Removed
from deep_worker.config.paths import AgentDir, iso, sync_dir
from deep_worker.errors import Conflict, NotFound
from deep_worker.removal import sections
from deep_worker.search import index
from deep_worker.store import summaries
from deep_worker.store.schema import explain, open_for_writing, reading, transaction

# This finds every table with a thread id, so none is forgotten. Spending is kept, and `index.forget` clears the index.
_TABLES = """
    SELECT t.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c
    WHERE t.type = 'table' AND c.name = 'thread_id' AND t.name != 'spend' AND t.sql NOT LIKE 'CREATE VIRTUAL%'
"""


class Report:
    """A report lists what was removed or kept. Sizes count content, not disk space, so a dry run reports the same."""

    def __init__(self, dry_run: bool, cutoff: float | None = None) -> None:
        self.dry_run, self.cutoff = dry_run, cutoff
        self.threads: list[dict[str, Any]] = []
        self.files: list[dict[str, Any]] = []
        self.problems: list[str] = []

    def removed(self) -> list[str]:
        return [thread["thread_id"] for thread in self.threads if thread["fate"] == "removed"]

    def data(self) -> Removed:
        return {
            "cutoff": None if self.cutoff is None else iso(self.cutoff),
            "dry_run": self.dry_run,
            "threads": self.threads,
            "files": self.files,
            "totals": {
                "threads": len(self.removed()),
                "sections": sum(file["sections"] for file in self.files),
                "bytes": sum(item["bytes"] for item in (*self.threads, *self.files)),
            },
            "problems": self.problems,
        }


class _Thread(NamedTuple):
    id: str
    parent_id: str | None
    title: str
    status: str
    updated: float


class Removal:
    """This makes one pass over one agent. Meanwhile nothing else may write to it or open a thread not in `open_ids`."""

    def __init__(self, db: Connection, agent: AgentDir, report: Report, open_ids: Collection[str] = ()) -> None:
        self._db, self._agent, self._report = db, agent, report
        rows = db.execute("SELECT id, parent_id, title, status, updated FROM threads ORDER BY updated, id")
        self._threads = {row[0]: _Thread(*row) for row in rows}
        self._children: defaultdict[str | None, list[str]] = defaultdict(list)
        for thread in self._threads.values():
            self._children[thread.parent_id].append(thread.id)
        self._busy = (
            dict.fromkeys(open_ids, "is in use")
            | {id: "has queued input" for (id,) in db.execute("SELECT thread_id FROM inbox")}
            | {t.id: f"is {t.status}" for t in self._threads.values() if t.status in ("running", "waiting")}
        )
        self._tables = [name for (name,) in db.execute(_TABLES)]
        self._gone: set[str] = set()

    def remove(self, thread_id: str) -> None:
        if thread_id not in self._threads:
            raise NotFound(f"Thread {thread_id} has no messages, or is gone already. See the threads with: dwcli list")
        if busy := self._busy_relative(thread_id):
            raise Conflict(
                f"Thread {thread_id} was not removed: {self._why(thread_id, busy)}. "
                f"Let it finish, or end its turn with: dwcli interrupt {busy}"
            )
        self._erase(self._family(thread_id))
        self._shrink_database()

    def prune(self, cutoff: float) -> None:
        for thread in self._threads.values():
            if thread.updated >= cutoff or thread.id in self._gone:
                continue
            family = self._family(thread.id)
            if busy := self._busy_relative(thread.id):
                self._report.threads.append(self._thread(thread.id, "kept", 0, self._why(thread.id, busy)))
            elif recent := next((id for id in family if self._threads[id].updated >= cutoff), None):
                self._report.threads.append(self._thread(thread.id, "kept", 0, f"its child {recent} is newer"))
            else:
                with self._reporting_os_errors():
                    self._erase(family)
        for path in self._leftovers(cutoff):
            with self._reporting_os_errors():
                self._report.files.append(self._delete(path))
        for path in summary_files(self._agent):
            if path.stem not in self._gone:
                with self._reporting_os_errors():
                    self._prune_summary(path, cutoff)
        self._shrink_database()

    def _family(self, thread_id: str) -> list[str]:
        """Return the thread and all of its descendants."""
        family = [thread_id]
        for id in family:
            family += [child for child in self._children[id] if child not in self._gone and child != thread_id]
        return family

    def _busy_relative(self, thread_id: str) -> str | None:
        """Return the thread, a descendant or its parent, if busy. A busy parent may be about to read the answer."""
        relatives = [*self._family(thread_id), self._threads[thread_id].parent_id]
        return next((id for id in relatives if id in self._busy), None)

    def _why(self, thread_id: str, busy: str) -> str:
        relation = "parent" if busy == self._threads[thread_id].parent_id else "child"
        return f"{'it' if busy == thread_id else f'its {relation} {busy}'} {self._busy[busy]}"

    def _erase(self, family: list[str]) -> None:
        size = "SELECT coalesce(sum(length(CAST(data AS BLOB))), 0) FROM entries WHERE thread_id = ?"
        threads = [self._thread(id, "removed", self._db.execute(size, (id,)).fetchone()[0]) for id in family]
        if self._report.dry_run:
            files = self._delete_files(family)
        else:
            for id in family:
                summaries.settle(self._db, self._agent, id)
            # The rows go first, so that no file is deleted if the database is damaged. The commit comes last, so
            # that after a crash the thread is still there to be removed again.
            with transaction(self._db):
                for id in family:
                    index.forget(self._db, id)
                    for table in self._tables:
                        self._db.execute(f'DELETE FROM "{table}" WHERE thread_id = ?', (id,))
                    self._db.execute("DELETE FROM threads WHERE id = ?", (id,))
                files = self._delete_files(family)
        self._gone.update(family)
        self._report.threads += threads
        self._report.files += files

    def _delete_files(self, family: list[str]) -> list[dict[str, Any]]:
        files = []
        for id in family:
            summary = self._agent.summary(id)
            if summary.exists() and (found := read_summary(self._db, summary)):
                size, parts = found
                files.append(self._delete(summary) | {"sections": len(parts), "bytes": size})
            files += [self._delete(p) for p in (sections.temporary(summary), self._agent.spill(id)) if p.exists()]
        return files

    def _leftovers(self, cutoff: float) -> list[Path]:
        """Return the temporary files that a crash left, and old spill folders that belong to no thread."""
        stale = [p for p in self._agent.summaries.glob("*.md.tmp") if p.name.removesuffix(".md.tmp") not in self._gone]
        orphans = [
            path
            for path in self._agent.spill("any").parent.glob("*")
            if path.name not in self._threads and path.name not in self._busy and path.lstat().st_mtime < cutoff
        ]
        return sorted(stale + orphans)

    def _prune_summary(self, path: Path, cutoff: float) -> None:
        if not self._report.dry_run:
            summaries.settle(self._db, self._agent, path.stem)
        if not path.exists() or not (found := read_summary(self._db, path)):
            return
        size, parts = found
        old = [part for part in parts if part.time < cutoff]
        if not old:
            fate = self._file(path, "untouched", 0)
        elif len(old) == len(parts):
            fate = self._delete(path) | {"bytes": size}
        else:
            if not self._report.dry_run:
                sections.drop(path, old)
            fate = self._file(path, "rewritten", sum(part.end - part.start for part in old))
        self._report.files.append(fate | {"sections": len(old), "sections_kept": len(parts) - len(old)})

    def _delete(self, path: Path) -> dict[str, Any]:
        folder = path.is_dir() and not path.is_symlink()  # a link may lead into a workspace
        size = sum(p.lstat().st_size for p in (path.rglob("*") if folder else [path]) if not p.is_dir())
        if not self._report.dry_run:
            if folder:
                shutil.rmtree(path)
            else:
                path.unlink()
            sync_dir(path.parent)
        return self._file(path, "deleted", size)

    def _shrink_database(self) -> None:
        if not self._report.dry_run and (self._gone or self._db.execute("PRAGMA freelist_count").fetchone()[0]):
            index.compact(self._db)
            # This runs as a script, because `execute` would stop the vacuum after the first page.
            self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def _reporting_os_errors(self) -> Iterator[None]:
        """Add an OSError to the report and go on, so that one file that cannot be changed does not stop the rest."""
        try:
            yield
        except OSError as error:
            self._report.problems.append(
                f"Agent {self._agent.name}: {error}. Check permissions and free space, then run the command again."
            )

    def _thread(self, id: str, fate: str, size: int, reason: str = "") -> dict[str, Any]:
        thread = self._threads[id]
        return {
            "agent": self._agent.name,
            "thread_id": id,
            "title": thread.title,
            "updated": iso(thread.updated),
            "fate": fate,
            "reason": reason,
            "bytes": size,
        }

    def _file(self, path: Path, fate: str, size: int) -> dict[str, Any]:
        where = {"agent": self._agent.name, "path": str(path)}
        return where | {"fate": fate, "sections": 0, "sections_kept": 0, "bytes": size}


def summary_files(agent: AgentDir) -> list[Path]:
    return sorted(path for path in agent.summaries.glob("*.md") if path.is_file())


def read_summary(db: Connection, path: Path) -> tuple[int, list[sections.Section]] | None:
    """Return a summary file's size and sections as `settle` would leave them, or None if it would delete the file."""
    size = path.stat().st_size
    if found := db.execute("SELECT start FROM unconfirmed_sections WHERE thread_id = ?", (path.stem,)).fetchone():
        if not found[0]:
            return None
        size = min(size, found[0])
    return size, sections.scan(path, size)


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
