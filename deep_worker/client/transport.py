"""The transport speaks HTTP over the daemon's Unix socket. `routes.py` puts typed methods on top of it."""

from __future__ import annotations

import json
import os
import socket
import sys
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from deep_worker import __version__
from deep_worker.client import head_start, upgrade
from deep_worker.client.presence import DaemonUnreachable, dismiss, find_daemon, folder_is_held
from deep_worker.config.paths import Home, make_private_dir, private_opener, try_lock
from deep_worker.errors import CapabilityError, Conflict, DeepWorkerError, NotFound, Refused

if TYPE_CHECKING:
    from io import BufferedReader
    from pathlib import Path

    from deep_worker.client.answers import DaemonStopped, Health

PROTOCOL = 2
PROTOCOL_HEADER = "x-deep-worker-protocol"
_MAX_SOCKET_PATH = 100  # sun_path holds 104 bytes on macOS and 108 on Linux
_LOCK_WAIT_SECONDS = 60
_SOCKET_WAIT_SECONDS = 10  # a daemon with no socket is starting, stopping, or about to bind it again
_ANY_VERSION = ("/v1/health", "/internal/shutdown")  # these leave an older daemon as it is
_ERRORS = {error.http_status: error for error in (NotFound, Refused, Conflict, CapabilityError)}

Json = dict[str, Any]
T = TypeVar("T")


class DaemonGone(DeepWorkerError):
    """No daemon listens, or it went away in mid-request."""


def at_socket(path: Path, use: Callable[[str], None]) -> None:
    """Bind or connect to `path`, through a short-lived symlink if it is too long for a socket address."""
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH:
        return use(str(path))
    import tempfile

    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        os.symlink(path.parent, f"{short}/run")
        return use(f"{short}/run/{path.name}")


class Client:
    def __init__(self, home: Home) -> None:
        self.home = home
        self._version_checked = False

    def running(self) -> bool:
        """Return whether a daemon runs, without starting one. Raise DaemonUnreachable if it cannot listen."""
        try:
            self._connect().close()
        except DaemonGone:
            return False
        return True

    def ensure_daemon(self) -> None:
        """Start a daemon unless one runs."""
        if self.running():
            head_start.finish(str(self.home.root), wanted=False)
            return
        if not self.home.lock.exists() and self.home.agents():  # `.run/` was deleted
            self.refuse_unreachable()
        self.start_daemon()

    def start_daemon(self, *flags: str) -> None:
        """Start a detached daemon. It inherits this process's environment."""
        make_private_dir(self.home.run)
        with open(self.home.daemon_log, "ab", opener=private_opener) as log:
            # Both return once a daemon listens: ours, or one that won the race for the lock.
            if flags or (code := head_start.finish(str(self.home.root), wanted=True)) is None:
                import subprocess

                code = subprocess.run(
                    [*head_start.DETACHED_DAEMON, *flags],
                    env=os.environ | {"DEEP_WORKER_HOME": str(self.home.root)},
                    cwd="/",
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                ).returncode
        if code:
            last = self.home.daemon_log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise DeepWorkerError(f"The daemon did not start: {last} (more in {self.home.daemon_log})")

    def health(self) -> Health:
        health: Health = self.get("/v1/health")
        return health

    def replace_older(self) -> None:
        """If the daemon is of an older version, start one of ours in its place. The first request does this."""
        if self._version_checked:
            return
        health, self._version_checked = self.health(), True
        if not upgrade.is_older(health, PROTOCOL):
            return
        if obstacle := upgrade.obstacle(self.home, health["pid"]):
            if self.health()["pid"] == health["pid"]:  # or else another command has just replaced it
                print(f"Warning: The daemon stays at version {health['version']}. {obstacle}", file=sys.stderr)
            return
        self.start_daemon("--replace")
        print(f"Replaced the daemon of version {health['version']} with {__version__}.", file=sys.stderr)

    def refuse_unreachable(self) -> None:
        """Call this before taking a missing socket to mean that no daemon runs."""
        if (process := find_daemon(self.home)) and not self.running():
            raise DaemonUnreachable(self.home, process.pid)

    def shutdown(self) -> DaemonStopped:
        """Stop the daemon, whatever its version, and return once it has released the state folder."""
        dismiss(self.home)  # first, so that it stays down even if it dies as it stops
        stopped: DaemonStopped = self.post("/internal/shutdown")
        deadline = time.monotonic() + 30
        while not self._is_released():
            if time.monotonic() > deadline:
                raise DeepWorkerError(f"The daemon is still stopping. See {self.home.daemon_log}.")
            time.sleep(0.02)
        return stopped

    def _is_released(self) -> bool:
        if folder_is_held(self.home) or (lock := try_lock(self.home.lock)) is None:
            return False
        os.close(lock)
        return True

    def get(self, path: str) -> Any:
        return self._call("GET", path, None)

    def post(self, path: str, body: Json | None = None) -> Any:
        return self._call("POST", path, body or {})

    def run_offline(self, work: Callable[[], T]) -> T | None:
        """Run `work` while holding the daemon's lock, so that none starts meanwhile. Return None if a daemon runs."""
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while not self.running():
            if (lock := try_lock(self.home.lock)) is not None:
                try:
                    return work()
                finally:
                    os.close(lock)
            if time.monotonic() > deadline:
                raise Conflict(f"Another process holds {self.home.lock}. Let it finish, then run the command again.")
            time.sleep(0.02)
        return None

    def events(self, path: str, with_idle: bool = False) -> Generator[Json, None, None]:
        """Yield server-sent events, and raise DaemonGone when they end. `with_idle` adds `stream.IdleEvent`s."""
        with suppress(OSError, EOFError), self._send("GET", path, None) as answer:
            while True:
                if with_idle and not _has_data(answer):
                    yield {"type": "idle", "fd": answer.fileno()}
                lines = _read_chunk(answer).split(b"\n")  # the daemon sends only whole events in a chunk
                yield from (json.loads(line[6:]) for line in lines if line.startswith(b"data: "))
        raise self._gone()

    def _call(self, method: str, path: str, body: Json | None) -> Any:
        try:
            with self._send(method, path, body) as answer:
                return json.loads(answer.read())
        except (OSError, EOFError, json.JSONDecodeError):
            raise self._gone() from None

    def _send(self, method: str, path: str, body: Json | None) -> BufferedReader:
        """Send a request and read the answer's headers. This avoids http.client, which is slow to import."""
        if path not in _ANY_VERSION:
            self.replace_older()
        content = b"" if body is None else json.dumps(body).encode()
        request = (
            f"{method} {path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n{PROTOCOL_HEADER}: {PROTOCOL}\r\n"
            f"content-type: application/json\r\ncontent-length: {len(content)}\r\n\r\n"
        )
        with self._connect() as connection:  # the socket stays open until the file made from it is closed
            with suppress(BrokenPipeError):  # the daemon may answer and close before it has read the body
                connection.sendall(request.encode() + content)
            answer = connection.makefile("rb")
        try:
            status, headers = _read_head(answer)
            if status >= 400:
                raise _error(status, headers, answer.read())
        except BaseException:
            answer.close()
            raise
        return answer

    def _connect(self) -> socket.socket:
        deadline = time.monotonic() + _SOCKET_WAIT_SECONDS
        while True:
            connection = socket.socket(socket.AF_UNIX)
            try:
                at_socket(self.home.socket, connection.connect)
                return connection
            except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
                connection.close()
            if not folder_is_held(self.home):
                raise DaemonGone("No daemon is running. Start one with: deep-worker NAME")
            if time.monotonic() > deadline:
                raise DaemonUnreachable(self.home)
            time.sleep(0.02)

    def _gone(self) -> DaemonGone:
        return DaemonGone(f"The daemon went away. Run the command again, and see {self.home.daemon_log}.")


def protocol_mismatch(daemon: str, client: str) -> Conflict:
    return Conflict(
        f"The running daemon speaks protocol {daemon}, and this client speaks {client}. "
        "Run `deep-worker --shutdown`, then run the command again. Stored threads are kept."
    )


def _read_head(answer: BufferedReader) -> tuple[int, dict[str, str]]:
    lines = []
    while (line := answer.readline()) != b"\r\n":
        if not line:
            raise EOFError
        lines.append(line.decode("latin-1").strip())
    return int(lines[0].split()[1]), dict(line.lower().partition(": ")[::2] for line in lines[1:])


def _read_chunk(answer: BufferedReader) -> bytes:
    line = answer.readline()
    if not line.endswith(b"\n") or not (size := int(line, 16)) or len(chunk := answer.read(size + 2)) < size + 2:
        raise EOFError
    return chunk[:size]


def _has_data(answer: BufferedReader) -> bool:
    """Look without blocking. `select` would miss what is already in the reader's buffer."""
    os.set_blocking(answer.fileno(), False)
    found = answer.peek(1)
    os.set_blocking(answer.fileno(), True)
    return bool(found)


def _error(status: int, headers: dict[str, str], body: bytes) -> DeepWorkerError:
    theirs = headers.get(PROTOCOL_HEADER, str(PROTOCOL))
    if theirs != str(PROTOCOL):
        return protocol_mismatch(theirs, str(PROTOCOL))
    try:
        message = json.loads(body)["error"]
    except (ValueError, KeyError):
        message = f"The daemon answered {status}."
    return _ERRORS.get(status, DeepWorkerError if status >= 500 else Refused)(message)
