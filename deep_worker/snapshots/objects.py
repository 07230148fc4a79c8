"""The private git repository that holds the saved contents. It has blobs alone: no commit, ref or index."""

from __future__ import annotations

import hashlib
import os
import stat
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from deep_worker.config.paths import make_private_dir, private_opener, sync_dir, sync_file
from deep_worker.pacing import give_way
from deep_worker.snapshots import git, versions
from deep_worker.snapshots.vault import Vault, is_secret
from deep_worker.snapshots.versions import Version

_MAX_LOOSE = 32  # more blobs than this go into one pack, which takes one sync


def _header(data: bytes) -> bytes:
    return b"blob %d\0" % len(data)


def oid_of(data: bytes) -> str:
    digest = hashlib.sha1(_header(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


class Objects:
    def __init__(self, folder: Path, vault: Vault) -> None:
        self.folder, self.env, self.vault = folder, {"GIT_DIR": str(folder)}, vault
        self._objects = folder / "objects"
        for needed in (self._objects / "pack", folder / "refs"):
            make_private_dir(needed)
        if not (head := folder / "HEAD").exists() or not head.stat().st_size:
            with open(head, "w", opener=private_opener) as file:
                file.write("ref: refs/heads/unused\n")
            for made in (self._objects, folder, folder.parent):
                sync_dir(made)

    def add(self, data: bytes, is_secret: bool = False) -> str:
        """Store a blob durably. It is written in this process, since starting git would cost more than a snapshot."""
        if (oid := oid_of(data)) in self.vault or is_secret:  # a copy of a secret is one too, under any name
            self.vault.add(oid, data)
        elif not (path := self._loose(oid)).exists():
            is_new_folder = not path.parent.exists()
            with open(draft := make_private_dir(path.parent) / "tmp_blob", "wb", opener=private_opener) as file:
                file.write(zlib.compress(_header(data) + data, 1))
                file.flush()
                sync_file(file.fileno())
            draft.replace(path)
            for changed in [path.parent, self._objects][: 1 + is_new_folder]:
                sync_dir(changed)
        return oid

    def save_files(self, files: Sequence[tuple[bytes, os.stat_result]]) -> list[Version]:
        """Store what each path holds, and return its version."""
        if len(files) <= _MAX_LOOSE or not git.find():
            return [self._save_file(path, found) for path, found in files]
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
                for path, found in files:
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

    def look(self, root: bytes, path: bytes, save: bool = True) -> Version | None:
        """Return what a path holds now. No link on the way from `root` is followed."""
        try:
            if not all(stat.S_ISDIR(os.lstat(folder).st_mode) for folder in versions.folders_between(root, path)):
                return None
            found = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if sys.platform == "darwin" and os.path.basename(path) not in os.listdir(os.path.dirname(path)):
            return None  # the name differs in letter case
        return Version(found.st_mode) if stat.S_ISDIR(found.st_mode) else self._save_file(path, found, save)

    def read(self, oid: str) -> bytes:
        if (secret := self.vault.read(oid)) is not None:
            return secret
        try:
            data = zlib.decompress(self._loose(oid).read_bytes()).partition(b"\0")[2]
        except FileNotFoundError:
            data = git.run("cat-file", "blob", oid, env=self.env)
        except zlib.error:
            data = b""
        if oid_of(data) != oid:
            raise git.GitFailed(f"The saved content {oid} in {self.folder} is damaged.")
        return data

    def keep_only(self, live: Collection[str]) -> None:
        """Erase every other object, and what a crash left half written."""
        self.vault.erase([oid for oid in self.vault.oids() if oid not in live])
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

    def _save_file(self, path: bytes, found: os.stat_result, save: bool = True) -> Version:
        if (data := versions.content(path, found)) is None:
            return versions.unsaved(found)
        return Version(found.st_mode, self.add(data, is_secret(path, found.st_mode, data)) if save else oid_of(data))

    def _loose(self, oid: str) -> Path:
        return self._objects / oid[:2] / oid[2:]
