"""Comparing a workspace with how it was last seen, and saving what is new.

git's own index is not used for this. It knows one permission bit, sees no empty folder and nothing inside a nested
repository, and is written whole for each change.
"""

from __future__ import annotations

import json
import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from deep_worker.pacing import give_way
from deep_worker.snapshots import carried, editors, moves, private, versions
from deep_worker.snapshots.ignore import Ignore
from deep_worker.snapshots.store import ERASED, SnapshotError, SnapshotStore, file_key, saved_oid
from deep_worker.snapshots.versions import Change, Version
from deep_worker.snapshots.watch import Watch

MAX_FILES, MAX_BYTES = 200_000, 2_000_000_000
_SETTLED_NS = 2 * 10**9  # a file that is newer could change again within one tick of its file system's clock
_SKIPPED = re.compile(rb"\.git|\.deep-worker-\w+\.tmp")
_MOVED = "it may have been moved from an ignored place"
_FOLDER = "workspace = ? AND folder = ?"
_NAME = f"{_FOLDER} AND name = ?"
_BELOW = "workspace = ?1 AND (folder = ?2 OR folder > ?3 AND folder < ?4)"
_PUBLIC = """
    SELECT substr(version, instr(version, ' ') + 1) AS oid FROM files
    WHERE NOT is_private AND stamp != ? AND oid IN (SELECT value FROM json_each(?))
"""

_Row = tuple[str | None, str, bool]  # a stored version, which an unsaved entry lacks; its stamp; whether it is private


class TooLarge(SnapshotError):
    """The workspace is past a limit."""


class _Entry(NamedTuple):
    path: bytes
    found: os.stat_result
    row: _Row | None
    is_adopted: bool  # it was there before, unseen, so it is no change
    is_private: bool = False


class Scanner:
    """It follows one workspace. The caller holds the store's lock, and a transaction."""

    def __init__(self, store: SnapshotStore, id: int, root: bytes, state: bytes, env: Mapping[str, str]) -> None:
        self.store, self.id, self.root, self.state, self._env = store, id, root, state, env
        self.watch, self.ignore = Watch(root), self._rules()
        self.linked: set[bytes] = set()  # files with several names, whose changes may be told under another
        self.companions: dict[bytes, bytes] = {}  # see `editors`. They are those of the last scan
        self.rewritten: set[bytes] = set()  # the private files that it found changed, other than settings
        self.seen_at = 0
        self._inode = 0
        self._pinned: set[bytes] = set()

    def pin(self, path: bytes) -> None:
        self.ignore.follow([path])
        leading = [*versions.folders_between(self.root, path), path]
        self._pinned.update(each for each in leading if (row := self.row(each)) and not row[0])

    def save_again(self, path: bytes) -> None:
        self._pinned.add(path)

    def row(self, path: bytes) -> _Row | None:
        row: _Row | None = self.store.db.execute(
            f"SELECT version, stamp, is_private FROM files WHERE {_NAME}", self.key(path)
        ).fetchone()
        return row

    def key(self, path: bytes) -> tuple[int, bytes, bytes]:
        return file_key(self.id, self.root, path)

    def scan(self, wants_changes: bool) -> list[Change]:
        began, inode, names = time.time_ns(), os.stat(self.root).st_ino, self.watch.changed()
        is_first, is_same, self._inode = not self.seen_at, inode == self._inode, 0  # a failure leaves it at 0
        self.companions, self.rewritten = editors.companions(names or {}), set()
        if names is not None and is_same:
            for path in self.linked | self._pinned:
                names[os.path.dirname(path)].add(os.path.basename(path))
        walk = _Walk(self, wants_changes, judge_all=is_first and not wants_changes)
        walk.run(names if names is not None and is_same else {self.root: None})
        if not walk.judge_all and (walk.new_rules or (walk.new_links and names is not None and is_same)):
            self.ignore = self._rules() if walk.new_rules else self.ignore
            walk.judge_all = walk.new_rules
            walk.run({self.root: None})
        changes = moves.with_doubts(walk.with_carried(), self.seen_at)
        self.seen_at, self._inode, self._pinned = began, inode, set()
        return changes

    def _rules(self) -> Ignore:
        ignore = Ignore(self.root, self.store.objects, self._env)
        ignore.follow(path for (path,) in self.store.db.execute("SELECT path FROM pins WHERE workspace = ?", [self.id]))
        return ignore


class _Walk:
    """It goes down a level at a time, so that git is asked about each level's new names at once."""

    def __init__(self, scanner: Scanner, wants_changes: bool, judge_all: bool) -> None:
        self.judge_all = judge_all  # whether known entries are put to the ignore rules again
        self.changes: list[Change] = []
        self.new_rules = self.new_links = self._has_lost_files = False
        self._scanner, self._db, self._wants_changes = scanner, scanner.store.db, wants_changes
        self._start = len(scanner.root)
        self._lost_ignored: list[bytes] = []
        self._new_ignored: list[bytes] = []
        self._departed: dict[bytes, str] = {}  # the folders that have left a path, each with its identity
        self._arrived: dict[str, bytes] = {}

    def run(self, targets: Mapping[bytes, set[bytes] | None]) -> None:
        """`targets` has the names to look at in each folder. None stands for all that is below it."""
        self._levels = defaultdict[int, dict[bytes, set[bytes] | None]](dict)
        self._adopted: set[bytes] = set()
        self._unsaved: list[_Entry] = []
        self._count = self._bytes = 0
        self._chooser = private.Chooser(self._db, self._scanner.id, self._scanner.root, self._wants_changes)
        for folder, names in targets.items():
            self._levels[folder.count(b"/")][folder] = names
        while self._levels:
            level = self._levels.pop(min(self._levels))
            entries = [entry for folder, names in level.items() for entry in self._list(folder, names)]
            ignored = self._ignored(entries)
            chosen = self._private([entry for entry in entries if entry.path in ignored])
            for entry in entries:
                give_way()
                is_private = entry.path in chosen
                self._take(entry._replace(is_private=True) if is_private else entry, entry.path in ignored)
        # A copy that a call makes of a private file is a secret too, but one that was there before is public.
        for save in [self._save_ordinary, self._save_private][:: -1 if self._wants_changes else 1]:
            save()

    def with_carried(self) -> list[Change]:
        """Return the changes, with what became of the ignored entries whose folder was renamed."""
        sources = {}
        for path in self._lost_ignored if self._wants_changes else ():
            folder, name = os.path.split(path)
            if to := self._arrived.get(self._departed.get(folder, "")):
                sources[to + b"/" + name] = path
        return carried.added_to(self.changes, self._scanner.root, sources, self._new_ignored)

    def _ignored(self, entries: list[_Entry]) -> set[bytes]:
        ignore = self._scanner.ignore
        known = [(entry.path, entry.row) for entry in entries if entry.row and not self.judge_all]
        still = {path for path, row in known if (row[2] or not row[0]) and not ignore.is_followed(path)}
        return still | ignore.among([entry.path for entry in entries if self.judge_all or not entry.row])

    def _private(self, ignored: list[_Entry]) -> set[bytes]:
        """A private file stays so whatever is written to it, or that very change would be lost."""
        kept, asked = set(), []
        for path, found, row, *_ in ignored:
            give_way()
            if row and row[2] and not stat.S_ISDIR(found.st_mode):
                kept.add(path)
            elif private.may_be(path, found) and not (row and not row[0] and row[1] == _stamp(found)):
                asked.append((path, found))
        if not asked:
            return kept
        saved = [entry.path for entry in ignored if entry.row and entry.row[0]]
        saved += [change.path for change in self.changes if not change.new]
        return kept | self._chooser.among(asked, self._scanner.ignore, {*map(os.path.basename, saved)})

    def _save_ordinary(self) -> None:
        entries = [entry for entry in self._unsaved if not entry.is_private]
        files = [(entry.path, entry.found, saved_oid(*entry.row[:2]) if entry.row else "") for entry in entries]
        saved = self._scanner.store.objects.save_files(files)
        for entry, version in zip(entries, saved, strict=True):
            give_way()
            self._update(entry, version)

    def _save_private(self) -> None:
        if not (entries := [entry for entry in self._unsaved if entry.is_private]):
            return
        objects = self._scanner.store.objects
        oids = [now.oid for entry in entries if (now := objects.look(self._scanner.root, entry.path, save=False))]
        public = {oid for (oid,) in self._db.execute(_PUBLIC, (ERASED, json.dumps(oids)))}
        for entry in entries:
            give_way()
            self._update(entry, objects.save_private(entry.path, entry.found, public))

    def _list(self, folder: bytes, names: set[bytes] | None) -> list[_Entry]:
        """Return the entries that are there, and forget those that are gone."""
        key = self._scanner.id, folder[self._start :]
        if names is None:
            self._scanner.watch.add(folder)
            found = self._db.execute(f"SELECT name, version, stamp, is_private FROM files WHERE {_FOLDER}", key)
            rows = {name: (version, stamp, is_private) for name, version, stamp, is_private in found}
            try:
                names = {*os.listdir(folder), *rows}
            except (FileNotFoundError, NotADirectoryError):
                names = set(rows)
            except PermissionError:
                return []
        elif folder == self._scanner.root or (self._scanner.row(folder) or [""])[0]:
            rows = {name: row for name in names if (row := self._scanner.row(folder + b"/" + name))}
        else:
            return []  # the event is from a folder that has gone or is ignored since
        entries = []
        for name in names:
            give_way()
            path, row = folder + b"/" + name, rows.get(name)
            if _SKIPPED.fullmatch(name) or path == self._scanner.state:
                continue
            try:
                now = _lstat(path)
            except PermissionError:
                continue
            if now and row and not self.judge_all and now.st_nlink == 1 and row[1] == _stamp(now):
                self._count += bool(row[0])  # nearly every file is unchanged
            elif now:
                entries.append(_Entry(path, now, row, folder in self._adopted or bool(row and not row[0])))
            elif row:
                self._forget(path, row)
        return entries

    def _take(self, entry: _Entry, is_ignored: bool) -> None:
        path, found, row = entry.path, entry.found, entry.row
        old, is_folder = versions.parse(row and row[0]), stat.S_ISDIR(found.st_mode)
        if old and old.is_folder and (is_ignored or not is_folder):
            self._forget_below(path, silently=is_ignored)
            self._levels[path.count(b"/")].pop(path, None)  # its names must not be looked up through a link
        if is_ignored and not entry.is_private:
            # With its stamp, a file that was turned down is judged again only once it has changed.
            if (None, stamp := _stamp(found) if private.may_be(path, found) else "", False) != row:
                self._store(path, None, stamp)
            if not row or row[0]:
                self._new_ignored.append(path)
            if row and row[2]:  # a folder has taken its place
                self._note(Change(path, old, None))
            return
        self._count += 1
        if is_folder:
            self._levels[path.count(b"/")][path] = None
            self._adopted.update([path] if entry.is_adopted else [])
            self._update(entry, Version(found.st_mode))
        elif not (row and row[0]) or row[1:] != (_stamp(found), entry.is_private):
            self._unsaved.append(entry)
            self._bytes += found.st_size if found.st_size <= versions.MAX_FILE_BYTES else 0
        if not is_folder and found.st_nlink > 1 and path not in self._scanner.linked:
            self._scanner.linked.add(path)
            self.new_links = True
        if self._count > MAX_FILES or self._bytes > MAX_BYTES:
            what = f"{MAX_FILES:,} files" if self._count > MAX_FILES else f"{MAX_BYTES // 10**9} GB"
            raise TooLarge(f"The workspace has more than {what}. List what can be left out in .gitignore.")

    def _update(self, entry: _Entry, new: Version) -> None:
        path, found, old = entry.path, entry.found, versions.parse(entry.row and entry.row[0])
        is_settled = time.time_ns() - found.st_ctime_ns > _SETTLED_NS
        stamp = moves.identity(path, found) if new.is_folder else _stamp(found) if is_settled else ""
        if (str(new), stamp, entry.is_private) != entry.row:
            self._store(path, str(new), stamp, entry.is_private)
            if old and old.is_folder and entry.row:
                self._departed[path] = entry.row[1]
            if new.is_folder and stamp:
                self._arrived[stamp] = path
        if new != old and not entry.is_adopted:
            # Undoing its creation would delete the only copy.
            is_moved = self._has_lost_files and not old and found.st_mtime_ns < self._scanner.seen_at
            self._note(Change(path, old, new, _MOVED if is_moved else ""))
            if entry.is_private and old and not private.is_settings(path):
                self._scanner.rewritten.add(path)

    def _forget(self, path: bytes, row: _Row) -> None:
        self._db.execute(f"DELETE FROM files WHERE {_NAME}", self._scanner.key(path))
        self._forget_below(path, silently=False)
        self._gone(path, *row[:2])

    def _forget_below(self, folder: bytes, silently: bool) -> None:
        inner = folder[self._start :]
        span = self._scanner.id, inner, inner + b"/", inner + b"0"  # "0" follows "/"
        if not silently:
            for below, name, version, stamp in self._db.execute(
                f"SELECT folder, name, version, stamp FROM files WHERE {_BELOW}", span
            ):
                give_way()
                self._gone(self._scanner.root + below + b"/" + name, version, stamp)
        self._db.execute(f"DELETE FROM files WHERE {_BELOW}", span)

    def _gone(self, path: bytes, version: str | None, stamp: str) -> None:
        self._scanner.linked.discard(path)
        if old := versions.parse(version):
            self._note(Change(path, old, None))
            if old.is_folder:
                self._departed[path] = stamp
        else:
            self._lost_ignored.append(path)
            self._has_lost_files |= b"/__pycache__" not in path

    def _note(self, change: Change) -> None:
        self.new_rules = self.new_rules or change.path.endswith(b"/.gitignore")
        if self._wants_changes:
            self.changes.append(change)

    def _store(self, path: bytes, version: str | None, stamp: str, is_private: bool = False) -> None:
        values = *self._scanner.key(path), version, stamp, is_private
        self._db.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", values)


def _lstat(path: bytes) -> os.stat_result | None:
    """A socket, a pipe or a device counts as nothing."""
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found if stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK) else None


def _stamp(found: os.stat_result) -> str:
    return f"{found.st_ino:x} {found.st_size:x} {found.st_ctime_ns:x} {found.st_mtime_ns:x}"
