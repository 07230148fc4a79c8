"""The saved contents, each under its id as a git blob.

A step's few are rows of the database, which its own commit makes durable with no further sync. Many at once, or large
ones, go into a pack of a private git repository, which has no commit, ref or index.
"""

from __future__ import annotations

import hashlib
import os
import sqlite3
import stat
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from deep_worker.config.paths import make_private_dir, private_opener, sync_dir
from deep_worker.pacing import give_way
from deep_worker.snapshots import git, versions
from deep_worker.snapshots.vault import Vault, is_secret
from deep_worker.snapshots.versions import Version
from deep_worker.store.schema import transaction

_MAX_ROWS, _MAX_ROW_BYTES = 32, 4_000_000  # of one scan. More go into a pack


def _header(data: bytes) -> bytes:
    return b"blob %d\0" % len(data)


def oid_of(data: bytes) -> str:
    digest = hashlib.sha1(_header(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


class Objects:
    def __init__(self, folder: Path, db: sqlite3.Connection, vault: Vault) -> None:
        self.folder, self.env, self.vault, self._db = folder, {"GIT_DIR": str(folder)}, vault, db
        self._objects = folder / "objects"
        for needed in (self._objects / "pack", folder / "refs"):
            make_private_dir(needed)
        if not (head := folder / "HEAD").exists() or not head.stat().st_size:
            with open(head, "w", opener=private_opener) as file:
                file.write("ref: refs/heads/unused\n")
            for made in (self._objects, folder, folder.parent):
                sync_dir(made)

    def add(self, data: bytes, is_secret: bool = False, saved: str = "") -> str:
        """Store a content. `saved` is the id of one that is known to be here, since looking into a pack takes git."""
        if (oid := oid_of(data)) in self.vault or is_secret:  # a copy of a secret is one too, under any name
            self.vault.add(oid, data)
        elif oid != saved and not self._db.execute("SELECT 1 FROM blobs WHERE oid = ?", (oid,)).fetchone():
            self._db.execute("INSERT INTO blobs VALUES (?, ?)", (oid, zlib.compress(_header(data) + data, 1)))
        return oid

    def save_files(self, files: Sequence[tuple[bytes, os.stat_result, str]]) -> list[Version]:
        """Store what each path holds, and return its version. Each comes with its `saved`, as for `add`."""
        size = sum(found.st_size for _, found, _ in files if found.st_size <= versions.MAX_FILE_BYTES)
        if (len(files) <= _MAX_ROWS and size <= _MAX_ROW_BYTES) or not git.find():
            return [self._save_file(path, found, saved=saved) for path, found, saved in files]
        argv = git.command("-c", "fastimport.unpackLimit=0", "-c", "core.compression=1", "fast-import", "--depth=0")
        saved, sealed = [], self.vault.oids()
        with tempfile.TemporaryFile() as errors:
            with (
                suppress(BrokenPipeError),
                subprocess.Popen(
                    [*argv, "--quiet"], cwd="/", env=git.environment(self.env), stdin=subprocess.PIPE, stderr=errors
                ) as packer,
            ):
                assert packer.stdin
                for path, found, _ in files:
                    give_way()
                    if (data := versions.content(path, found)) is None:
                        saved.append(versions.unsaved(found))
                        continue
                    saved.append(Version(found.st_mode, oid := oid_of(data)))
                    if oid in sealed or is_secret(path, found.st_mode, data):
                        self.vault.add(oid, data)
                    else:
                        packer.stdin.write(b"blob\ndata %d\n%b\n" % (len(data), data))
            if packer.wait():
                errors.seek(0)
                raise git.GitFailed(f"git fast-import failed: {errors.readline().decode(errors='replace').strip()}")
        sync_dir(self._objects / "pack")
        return saved

    def save_private(self, path: bytes, found: os.stat_result, public: Collection[str]) -> Version:
        """Store a file as a secret, unless its content is `public`. That would hide a file such as `.env.example`."""
        if (data := versions.content(path, found)) is None:
            return versions.unsaved(found)
        return Version(found.st_mode, self.add(data, bool(data) and oid_of(data) not in public))

    def look(self, root: bytes, path: bytes, save: bool = True, saved: str = "") -> Version | None:
        """Return what a path holds now. No link on the way from `root` is followed."""
        try:
            if not all(stat.S_ISDIR(os.lstat(folder).st_mode) for folder in versions.folders_between(root, path)):
                return None
            found = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if sys.platform == "darwin" and os.path.basename(path) not in os.listdir(os.path.dirname(path)):
            return None  # the name differs in letter case
        return Version(found.st_mode) if stat.S_ISDIR(found.st_mode) else self._save_file(path, found, save, saved)

    def read(self, oid: str) -> bytes:
        if (secret := self.vault.read(oid)) is not None:
            return secret
        try:
            row = self._row(oid)
            data = zlib.decompress(row).partition(b"\0")[2] if row else git.run("cat-file", "blob", oid, env=self.env)
        except zlib.error:
            data = b""
        if oid_of(data) != oid:
            raise git.GitFailed(f"The saved content {oid} in {self.folder} is damaged.")
        return data

    def export(self, oids: Iterable[str], folder: Path) -> None:
        """Write those of the contents that git cannot read here into a folder of objects."""
        for oid in oids:
            give_way()
            if row := self._row(oid):
                (make_private_dir(folder / oid[:2]) / oid[2:]).write_bytes(row)

    def keep_only(self, live: Collection[str]) -> None:
        """Erase every other object, and what a crash left half written."""
        with transaction(self._db):
            self.vault.erase([oid for oid in self.vault.oids() if oid not in live])
            dead = [row for row in self._db.execute("SELECT oid FROM blobs") if row[0] not in live]
            self._db.executemany("DELETE FROM blobs WHERE oid = ?", dead)
        for path in [*self._objects.glob("??/*"), *self._objects.glob("pack/tmp_*")]:
            give_way()
            if path.parent.name + path.name not in live:
                path.unlink()
        if not (old := set(self._objects.glob("pack/pack-*"))) or not git.find():
            return
        listed = git.run("cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objectname)", env=self.env)
        if len(kept := [oid for oid in listed.decode().split() if oid in live]) == listed.count(b"\n"):
            return
        name = self._pack(kept) if kept else ""
        for path in sorted(old):  # an index sorts before its pack, so git never meets one without the other
            if path.stem != name:
                path.unlink()
        for path in self._objects.glob("??/*"):
            path.unlink()

    def _pack(self, oids: Iterable[str]) -> str:
        base, listed = self._objects / "pack/pack", "".join(f"{oid}\n" for oid in oids).encode()
        digest = git.run("pack-objects", "--quiet", "--window=0", base, env=self.env, input=listed)
        sync_dir(base.parent)
        return f"pack-{digest.decode().strip()}"

    def _save_file(self, path: bytes, found: os.stat_result, save: bool = True, saved: str = "") -> Version:
        if (data := versions.content(path, found)) is None:
            return versions.unsaved(found)
        oid = self.add(data, is_secret(path, found.st_mode, data), saved) if save else oid_of(data)
        return Version(found.st_mode, oid)

    def _row(self, oid: str) -> bytes | None:
        """It has the bytes of a loose git object."""
        found = self._db.execute("SELECT deflated FROM blobs WHERE oid = ?", (oid,)).fetchone()
        return found[0] if found else None
