"""What is stored about signing in to a server: one private file for each address. It does not import the slow SDK."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from deep_worker.config.paths import make_private_dir, unlock, write_private
from deep_worker.safety import secrets

_SECRET_FIELDS = ("access_token", "refresh_token", "id_token", "client_secret", "registration_access_token")


class SignIn:
    """The file holds the `url` and `name`, the user's `client` options, the last `challenge` and the SDK's `values`."""

    def __init__(self, folder: Path, url: str) -> None:
        self.url = url
        self.file = folder / f"{hashlib.sha256(url.encode(errors='replace')).hexdigest()[:32]}.json"

    def login(self) -> float | None:
        """Return the time of the last login."""
        try:
            return self.read().get("login")
        except OSError:
            return None

    def read(self) -> dict[str, Any]:
        record = _read(self.file)
        return record if record.get("url") == self.url else {}

    @contextmanager
    def editing(self) -> Iterator[dict[str, Any]]:
        """Change the record, with every other thread and process locked out. An emptied record is removed."""
        lock = os.open(make_private_dir(self.file.parent), os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            record = self.read()
            before = json.dumps(record)
            yield record
            if not record:
                self.file.unlink(missing_ok=True)
            elif json.dumps(record) != before:
                secrets.remember(_secrets(record))
                write_private(self.file, json.dumps(record | {"url": self.url}))
        finally:
            unlock(lock)


def read_all(folder: Path) -> list[dict[str, Any]]:
    records = []
    for file in sorted(folder.glob("*.json")):
        with suppress(OSError):  # only the server that needs this file should fail
            records.append(_read(file))
    return list(filter(None, records))


def _read(file: Path) -> dict[str, Any]:
    """Whatever is read is masked from then on. A damaged file counts as none, so that a new login replaces it."""
    try:
        record = json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    if not isinstance(record, dict) or not isinstance(record.get("url"), str):
        return {}
    secrets.remember(_secrets(record))
    return record


def _secrets(data: object) -> Iterator[str]:
    for name, value in data.items() if isinstance(data, dict) else ():
        if name in _SECRET_FIELDS and isinstance(value, str):
            yield value
        elif name == "value":  # the SDK's own JSON
            with suppress(ValueError, TypeError):
                yield from _secrets(json.loads(value))
        else:
            yield from _secrets(value)
