"""Opening and closing an agent's windows, with a scan at each edge. All of it blocks, and needs the store's lock."""

from __future__ import annotations

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from deep_worker.config.paths import AgentDir
from deep_worker.errors import DeepWorkerError
from deep_worker.snapshots import git, versions
from deep_worker.snapshots.scan import Scanner, TooLarge
from deep_worker.snapshots.store import ERASED, SnapshotStore, explained
from deep_worker.snapshots.versions import Change
from deep_worker.snapshots.windows import Window, shares
from deep_worker.store.schema import transaction
from deep_worker.tools.files.store import remove_drafts

_MAX_IDLE_SCANNERS = 4  # each holds one of the user's few inotify descriptors
_HOLDING = """
    SELECT workspace, folder, name FROM files
    WHERE substr(version, instr(version, ' ') + 1) IN (SELECT value FROM json_each(?))
"""


class Recorder:
    def __init__(self, agent: AgentDir, state: bytes, missed: list[tuple[Window, str]] | None = None) -> None:
        """`missed` has the windows that went unrecorded, each with the reason, until even that can be stored."""
        self.store, self._agent, self._state = SnapshotStore(agent), agent, state
        self._db = self.store.db
        self._scanners: dict[bytes, Scanner] = {}  # the latest used comes last
        self._too_large: dict[bytes, str] = {}
        self._missed = [] if missed is None else missed
        self.windows: dict[str, Window] = {}
        self.store_gaps()
        self.windows = {row[0]: Window.parse(*row) for row in self._db.execute("SELECT * FROM windows")}
        for window in self.windows.values():
            window.agent = str(agent.path)
            window.enter()

    def close(self) -> None:
        """The open windows stay stored, as after a crash."""
        with suppress(sqlite3.Error):
            self.forget_secrets()
        for window in self.windows.values():
            window.leave()
        for scanner in self._scanners.values():
            scanner.watch.close()
        self.store.close()

    def open(self, window: Window) -> str:
        """Save what the call might destroy. If that fails, return why, unless the thread has been told already."""
        self.finish(window.tag)
        if not (obstacle := self._obstacle(window)):
            try:
                with self._step(window.root):
                    self._open(window)
                self.windows[window.tag], window.began = window, time.time_ns()
                window.enter()
                return ""
            except DeepWorkerError as error:
                obstacle = str(error)
        try:
            return obstacle if self.store.add_gap(window.thread_id, window.step, obstacle) else ""
        except sqlite3.Error:
            self._missed.append((window, obstacle))
            return obstacle

    def store_gaps(self) -> None:
        """Store which steps went unrecorded, if the disk now has room for that."""
        with suppress(sqlite3.Error):
            while self._missed:
                window, reason = self._missed[0]
                self.store.add_gap(window.thread_id, window.step, reason)
                if window.tag not in self.windows:
                    self._db.execute("DELETE FROM windows WHERE tag = ?", (window.tag,))
                del self._missed[0]

    def finish(self, tag: str) -> list[Change]:
        """Close a window if it is open, and return all that it changed."""
        if not (window := self.windows.get(tag)):
            return []
        try:
            with self._step(window.root):
                self._cut(window.root)
                if window.paths is not None:
                    self._record_paths(window)
                self._db.execute("DELETE FROM windows WHERE tag = ?", (tag,))
        finally:
            self._drop(window)
        return window.changes

    def keep_for_job(self, tag: str) -> None:
        if window := self.windows.get(tag):
            with self._step(window.root):
                self._cut(window.root)
                window.is_job = True
                self._db.execute("UPDATE windows SET data = ? WHERE tag = ?", (window.dump(), tag))

    def set_asking(self, tag: str, is_asking: bool) -> None:
        """Keep what changes while a call waits for the user apart from what the call does before and after."""
        if window := self.windows.get(tag):
            with self._step(window.root):
                self._cut(window.root)
            window.is_asking, window.began = is_asking, time.time_ns()

    def forget_secrets(self) -> None:
        """Erase the secrets that were saved only in case a call changed them. The next snapshot saves them again."""
        vault = self.store.objects.vault
        if self.windows or not (saved := vault.oids()) or not (unneeded := saved - self.store.in_changes()):
            return
        with transaction(self._db):
            vault.erase(unneeded)
            files = self._db.execute(_HOLDING, (json.dumps([*unneeded]),)).fetchall()
            query = "UPDATE files SET stamp = ? WHERE (workspace, folder, name) = (?, ?, ?)"
            self._db.executemany(query, [(ERASED, *file) for file in files])
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        for id, folder, name in files:
            for scanner in (scanner for scanner in self._scanners.values() if scanner.id == id):
                scanner.save_again(scanner.root + folder + b"/" + name)

    def catch_up(self, thread_id: str) -> None:
        """Record what the thread's jobs have changed so far. It has no call under way, so other windows close."""
        self.store_gaps()
        for window in [window for window in self.windows.values() if window.thread_id == thread_id]:
            (self.keep_for_job if window.is_job else self.finish)(window.tag)

    @contextmanager
    def apart(self, root: bytes, paths: dict[bytes, versions.Version | None]) -> Iterator[Window]:
        """Keep what an undo does to these paths from being put down to any thread."""
        window = Window("", "", 0, root, paths=paths, agent=str(self._agent.path))
        with suppress(DeepWorkerError), self._step(root):
            self._cut(root)
        window.enter()
        try:
            yield window
        finally:
            with suppress(DeepWorkerError), self._step(root):
                self._cut(root)
            window.leave()

    def _obstacle(self, window: Window) -> str:
        if window.paths is not None:
            return ""
        if not git.find():
            return "git is not installed."
        if versions.is_within(os.fsencode(os.path.realpath(window.env.get("HOME") or "/")), window.root):
            return "The workspace holds the whole home folder. Work in a project's folder."
        return self._too_large.get(window.root, "")

    def _open(self, window: Window) -> None:
        window.agent, id = str(self._agent.path), self._id(window.root)
        self._db.execute("INSERT OR IGNORE INTO users VALUES (?, ?)", (window.thread_id, id))
        self._cut(window.root, window if window.paths is None else None)
        if window.paths is not None:
            for path in list(window.paths):
                missing = [f for f in versions.folders_between(window.root, path) if not os.path.lexists(f)]
                saved = self.store.last_saved(id, window.root, path)
                window.paths |= dict.fromkeys(missing) | {path: self.store.objects.look(window.root, path, saved=saved)}
        self._db.execute(
            "INSERT OR REPLACE INTO windows VALUES (?, ?, ?)", (window.tag, window.thread_id, window.dump())
        )

    def _cut(self, root: bytes, opening: Window | None = None) -> None:
        """Scan the workspace, and share what has changed among the threads whose windows are open on it."""
        windows = [window for window in self.windows.values() if window.root == root and window.paths is None]
        if not (any_window := opening or next(iter(windows), None)):
            return
        changes = (scanner := self._scanner(any_window)).scan(wants_changes=bool(windows))
        recorded = set()
        for window, share in shares(windows, changes, scanner.companions, scanner.rewritten):
            if window.thread_id not in recorded:
                recorded.add(window.thread_id)
                self.store.record(window.thread_id, window.step, root, share)
            elif window.is_job:
                continue
            window.changes += share

    def _record_paths(self, window: Window) -> None:
        for path, old in (window.paths or {}).items():
            if window.is_lost:
                remove_drafts(Path(os.fsdecode(path)))
            if (new := self.store.objects.look(window.root, path)) != old:
                window.changes.append(Change(path, old, new, window.doubt))
                self._db.execute("INSERT OR IGNORE INTO pins VALUES (?, ?)", (self._id(window.root), path))
                if scanner := self._scanners.get(window.root):
                    scanner.pin(path)
        self.store.record(window.thread_id, window.step, window.root, window.changes)

    def _scanner(self, window: Window) -> Scanner:
        id, scanner = self._id(window.root), self._scanners.pop(window.root, None)
        if scanner and scanner.id != id:  # its rows went with the last thread that worked there
            scanner.watch.close()
            scanner = None
        busy = {other.root for other in self.windows.values()}
        for root in [root for root in self._scanners if root not in busy][:-_MAX_IDLE_SCANNERS]:
            self._scanners.pop(root).watch.close()
        self._scanners[window.root] = scanner or Scanner(self.store, id, window.root, self._state, window.env)
        return self._scanners[window.root]

    def _id(self, root: bytes) -> int:
        found = self._db.execute("SELECT id FROM workspaces WHERE root = ?", (root,)).fetchone()
        return int(
            found[0] if found else self._db.execute("INSERT INTO workspaces VALUES (NULL, ?)", (root,)).lastrowid or 0
        )

    def _drop(self, window: Window) -> None:
        self.windows.pop(window.tag, None)
        window.leave()

    @contextmanager
    def _step(self, root: bytes) -> Iterator[None]:
        """Run one transaction. If it fails, what the workspace's open windows change can no longer be known."""
        try:
            with explained(self._agent), transaction(self._db):
                yield
        except DeepWorkerError as error:
            if scanner := self._scanners.pop(root, None):
                scanner.watch.close()
            if isinstance(error, TooLarge):
                self._too_large[root] = str(error)
            for window in [window for window in self.windows.values() if window.root == root]:
                self._drop(window)
                self._missed.append((window, str(error)))
            self.store_gaps()
            raise
