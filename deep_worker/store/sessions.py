"""This module stores the dashboard's sessions. The file holds only hashes, so nobody can sign in with it."""

from __future__ import annotations

import hashlib
import json
import logging
from typing import NamedTuple

from deep_worker.config.paths import Home, write_private

logger = logging.getLogger(__name__)


class Grant(NamedTuple):
    owner: str
    until: float


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def load(home: Home, token: str) -> dict[str, Grant]:
    """Return the sessions by their hashes. There are none if the file is damaged, or the port's token is a new one."""
    try:
        data = json.loads((home.run / "sessions.json").read_bytes())
        if data["token"] == digest(token):
            return {id: Grant(str(one["owner"]), float(one["until"])) for id, one in data["sessions"].items()}
    except FileNotFoundError:
        pass
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        logger.warning("The dashboard's sessions cannot be read, so each browser must sign in again: %r", error)
    return {}


def save(home: Home, token: str, sessions: dict[str, Grant]) -> None:
    """On a full disk the file is removed instead, since an ended session must not return with the next daemon."""
    path, listed = home.run / "sessions.json", {id: grant._asdict() for id, grant in sessions.items()}
    try:
        write_private(path, json.dumps({"token": digest(token), "sessions": listed}))
    except OSError as error:
        logger.warning("The dashboard's sessions cannot be saved, so they end with this daemon: %s", error)
        path.unlink(missing_ok=True)
