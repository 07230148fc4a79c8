"""This module knows where state is stored, and writes files that only their owner can read."""

from __future__ import annotations

import errno
import fcntl
import os
import re
import time
from pathlib import Path

from deep_worker.config import SOCKET, state_folder
from deep_worker.errors import NotFound, Refused

DEFAULT_AGENT = "default"
SIGN_INS = "mcp.sign-in"  # the folder of OAuth tokens; no agent can have this name
SNAPSHOT_KEY = "snapshots.key"  # it encrypts the secrets in the snapshots of the agents beside it
_AGENT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


class AgentDir:
    """An agent keeps its files in this folder. A memory-only agent's is in the scratch folder."""

    __slots__ = ("memory_only", "name", "path")

    def __init__(self, path: Path, memory_only: bool = False) -> None:
        self.path = path
        self.name = path.name
        self.memory_only = memory_only

    @property
    def metadata(self) -> Path:
        return self.path / "session_metadata.json"

    @property
    def database(self) -> Path:
        return self.path / "checkpoints.db"

    @property
    def log(self) -> Path:
        return self.path / "agent.log"

    @property
    def schedules(self) -> Path:
        return self.path / "schedules.json"

    @property
    def dismissed(self) -> Path:
        return self.path / "dismissed.json"

    @property
    def summaries(self) -> Path:
        return self.path / "summaries"

    @property
    def snapshots(self) -> Path:
        return self.path / "snapshots"

    @property
    def mcp_logs(self) -> Path:
        return self.path / "mcp"

    def summary(self, thread_id: str) -> Path:
        return self.summaries / f"{thread_id}.md"

    def spill(self, thread_id: str) -> Path:
        """Return the folder for a thread's output that was too long for the model."""
        return self.path / "spill" / thread_id

    def try_lock(self) -> int | None:
        """Become the agent's only writer until the returned descriptor is closed. Return None if it has one."""
        return _try_flock(os.open(self.path, os.O_RDONLY))


class Home:
    """The state folder."""

    def __init__(self, root: Path | None = None) -> None:
        chosen = root or Path(state_folder())
        self.root = chosen.expanduser().resolve()
        self.config = self.root / "config.json"
        self.sign_ins = self.root / SIGN_INS
        self.run = self.root / ".run"
        self.socket = self.root / SOCKET
        self.keeper_socket = self.run / "keeper.sock"
        self.lock = self.run / "daemon.lock"
        self.daemon_log = self.run / "daemon.log"
        self.scratch = self.run / "scratch"

    def agent(self, name: str, memory_only: bool = False) -> AgentDir:
        check_agent_name(name)
        return AgentDir((self.scratch if memory_only else self.root) / name, memory_only)

    def agents(self, with_memory_only: bool = False) -> list[AgentDir]:
        """List the agents that have state. Ask for memory-only ones only while a daemon runs, or they are stale."""
        found = [AgentDir(path) for path in self.root.glob("*") if path.name != "skills"]
        if with_memory_only:
            found += [AgentDir(path, memory_only=True) for path in self.scratch.glob("*")]
        found = [a for a in found if a.metadata.exists() or a.database.exists() or a.summaries.is_dir()]
        return sorted((a for a in found if _AGENT_NAME.fullmatch(a.name)), key=lambda agent: agent.name)


def new_id() -> str:
    """Make an id for a thread, an input or an approval."""
    return os.urandom(6).hex()


def check_agent_name(name: str) -> str:
    if not _AGENT_NAME.fullmatch(name):
        raise Refused(
            f"{name!r} is not a valid agent name. Use up to 64 letters, digits, '_' and '-', "
            "starting with a letter or digit."
        )
    if name.lower() == "skills":
        raise Refused("'skills' is the folder of shared skills. Choose another agent name.")
    return name


def unknown_agent(name: str, known: list[str]) -> NotFound:
    listed = f"Known agents: {', '.join(sorted(known))}." if known else "There are no agents yet."
    return NotFound(f"No agent is named {name!r}. {listed} Start one with: deep-worker NAME")


def make_private_dir(path: Path) -> Path:
    """Create a folder, and any missing parents, with mode 0700."""
    if not path.is_dir():
        make_private_dir(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def private_opener(path: str, flags: int) -> int:
    """Pass this as the `opener` of `open`, to give a new file mode 0600."""
    return os.open(path, flags, 0o600)


def sync_file(descriptor: int) -> None:
    """Make what was written outlast a power cut. On macOS, `fsync` leaves it in the drive's cache."""
    if full := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full)
            return
        except OSError as error:  # some file systems, such as network shares, lack it
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise
    os.fsync(descriptor)


def sync_dir(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_file(descriptor)
    finally:
        os.close(descriptor)


def write_private(path: Path, text: str) -> None:
    """Replace a file durably through `<file>.tmp`: a crash leaves the old text or the new."""
    make_private_dir(path.parent)
    temporary = path.with_name(path.name + ".tmp")
    with open(temporary, "w", encoding="utf-8", newline="", opener=private_opener) as file:
        file.write(text)
        file.flush()
        sync_file(file.fileno())
    os.replace(temporary, path)
    sync_dir(path.parent)


def try_lock(path: Path) -> int | None:
    """Take a kernel lock, held until the returned descriptor closes. None if another holds it."""
    make_private_dir(path.parent)
    return _try_flock(private_opener(str(path), os.O_RDWR | os.O_CREAT))


def unlock(descriptor: int) -> None:
    """Closing alone would leave the lock with any child that is just starting, which has a copy of the descriptor."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        os.close(descriptor)


def _try_flock(descriptor: int) -> int | None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def iso(timestamp: float) -> str:
    """Format a time for files and JSON output, as ISO 8601 in UTC."""
    seconds, millis = divmod(int(timestamp * 1000), 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{millis:03}Z"
