"""Speaking to the keeper, the process that holds the agents' environments. See `keeper_process`. All of it blocks."""

from __future__ import annotations

import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from deep_worker.client.transport import at_socket
from deep_worker.config.file import Env
from deep_worker.config.paths import Home, make_private_dir

_TIMEOUT_SECONDS = 10


def load(home: Home) -> dict[str, Env]:
    """Return the environments by id. There are none after a reboot or a shutdown."""
    with suppress(OSError, ValueError):
        return dict(_ask(home, "get"))
    return {}


def save(home: Home, environments: dict[str, Env]) -> None:
    """Hand over all environments, and start a keeper if none answers. Raises OSError."""
    try:
        _ask(home, environments)
    except (OSError, ValueError):
        _start(home)
        _ask(home, environments)


def ensure(home: Home) -> None:
    """Start a keeper unless one listens. If that fails, `save` tries again and reports it."""
    with suppress(OSError):
        if not is_there(home):
            _start(home)


def is_there(home: Home) -> bool:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_TIMEOUT_SECONDS)
        at_socket(home.keeper_socket, connection.connect)
        return True
    return False


def dismiss(home: Home) -> None:
    """End the keeper, if one runs, and with it every key that it holds."""
    with suppress(OSError, ValueError):
        _ask(home, "exit")


def _ask(home: Home, request: object) -> Any:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_TIMEOUT_SECONDS)
        at_socket(home.keeper_socket, connection.connect)
        connection.sendall(json.dumps(request).encode() + b"\n")
        with connection.makefile("rb") as answer:
            return json.loads(answer.readline())


def _start(home: Home) -> None:
    import subprocess

    make_private_dir(home.run)
    home.keeper_socket.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        at_socket(home.keeper_socket, listener.bind)
        home.keeper_socket.chmod(0o600)
        listener.listen()
        script = Path(__file__).with_name("keeper_process.py")
        subprocess.call(
            [os.path.realpath(sys.executable), "-I", "-S", script, str(listener.fileno()), home.keeper_socket],
            stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
            cwd="/", env={}, pass_fds=[listener.fileno()], start_new_session=True,
        )  # fmt: skip
