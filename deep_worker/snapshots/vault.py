"""The saved contents that hold secrets. They are encrypted, and kept out of git's objects and so out of any patch."""

from __future__ import annotations

import os
import sqlite3
import stat
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from deep_worker.config.paths import sync_dir, sync_file
from deep_worker.errors import DeepWorkerError
from deep_worker.safety import secret_files, secrets

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_KEY_BYTES, _NONCE_BYTES = 32, 12


class Locked(DeepWorkerError):
    """A saved secret cannot be decrypted."""


def is_secret(path: bytes, mode: int, data: bytes) -> bool:
    return bool(data and stat.S_ISREG(mode)) and (
        secret_files.has_secret_name([os.fsdecode(path)])
        or secret_files.is_private_key(data[: secret_files.SNIFF])
        or secrets.mask_bytes(data) != data
    )


class Vault:
    def __init__(self, db: sqlite3.Connection, key_file: Path) -> None:
        self._db, self._key_file = db, key_file

    def __contains__(self, oid: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM secrets WHERE oid = ?", (oid,)).fetchone())

    def oids(self) -> set[str]:
        return {oid for (oid,) in self._db.execute("SELECT oid FROM secrets")}

    def add(self, oid: str, data: bytes) -> None:
        with suppress(Locked):  # a copy from under a lost key is replaced
            if self.read(oid) is not None:
                return
        if not self._key_file.exists():
            self._make_key()
        sealed = (nonce := os.urandom(_NONCE_BYTES)) + self._cipher().encrypt(nonce, data, oid.encode())
        self._db.execute("INSERT OR REPLACE INTO secrets VALUES (?, ?)", (oid, sealed))

    def read(self, oid: str) -> bytes | None:
        """Return None if the content is not here. Raises Locked."""
        if not (found := self._db.execute("SELECT sealed FROM secrets WHERE oid = ?", (oid,)).fetchone()):
            return None
        from cryptography.exceptions import InvalidTag

        try:
            return self._cipher().decrypt(found[0][:_NONCE_BYTES], found[0][_NONCE_BYTES:], oid.encode())
        except InvalidTag:
            raise Locked(
                f"its saved copy is damaged, or was encrypted with another key than {self._key_file}"
            ) from None

    def erase(self, oids: Collection[str]) -> None:
        self._db.execute("PRAGMA secure_delete = ON")
        self._db.executemany("DELETE FROM secrets WHERE oid = ?", [(oid,) for oid in oids])

    def _cipher(self) -> AESGCM:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        try:
            return AESGCM(self._key_file.read_bytes())
        except (FileNotFoundError, ValueError):
            raise Locked(
                f"the key {self._key_file} is missing or damaged. Restore it, or delete what is left"
            ) from None

    def _make_key(self) -> None:
        """Another agent may make one at the same time, and the first must stay."""
        with tempfile.NamedTemporaryFile(dir=self._key_file.parent, prefix=".", suffix=".key") as draft:
            draft.write(os.urandom(_KEY_BYTES))
            draft.flush()
            sync_file(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, self._key_file)
        sync_dir(self._key_file.parent)
