"""This module stores the daemon's TCP port and the token that guards it."""

from __future__ import annotations

import json
import re
import secrets
from typing import NamedTuple

from deep_worker.config.paths import Home, write_private
from deep_worker.errors import DeepWorkerError

MAX_PORT = 65535


class Saved(NamedTuple):
    number: int
    any_free: bool  # the user asked for port 0, so another port will do if this one is taken


def save(home: Home, saved: Saved | None) -> None:
    if saved:
        write_private(home.run / "port.json", json.dumps(saved._asdict()))
    else:
        (home.run / "port.json").unlink(missing_ok=True)


def load(home: Home) -> Saved | None:
    path = home.run / "port.json"
    try:
        saved = Saved(**json.loads(path.read_bytes()))
        if type(saved.number) is int and 0 <= saved.number <= MAX_PORT:
            return saved
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        pass
    raise DeepWorkerError(f"{path} is damaged. Choose the port again with --port N, or drop it with --no-port.")


def read_token(home: Home) -> str:
    """Return the token, or an empty string if there is none."""
    try:
        return (home.run / "token").read_text("utf-8-sig", "replace").strip()
    except FileNotFoundError:
        return ""


def ensure_token(home: Home) -> str:
    path, token = home.run / "token", read_token(home)
    if not token:
        write_private(path, token := secrets.token_urlsafe(32))
    if not re.fullmatch(r"[!-~]{16,}", token):
        raise DeepWorkerError(f"{path} must hold 16 or more ASCII characters with no space. Delete it for a new token.")
    return token
