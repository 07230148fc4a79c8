"""Copying a state folder while a daemon works in it. The copy opens as a state folder of its own."""

from __future__ import annotations

import os
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from deep_worker.config import notify_urls
from deep_worker.config.file import Config
from deep_worker.config.in_force import config_in_force
from deep_worker.config.paths import (
    SIGN_INS,
    SNAPSHOT_KEY,
    AgentDir,
    Home,
    make_private_dir,
    private_opener,
    sync_dir,
    sync_file,
)
from deep_worker.errors import DeepWorkerError, Refused
from deep_worker.safety import secrets
from deep_worker.store import checking, metadata
from deep_worker.store.schema import reading

_SECRET_NAME = re.compile(r"(key|keys|token|secret|password|authorization)$|^(env|headers|notifyUrls)$", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)[^/@\s]+@")
# Jobs belong to live processes, and an MCP server may log its keys. The rest is scratch, or is copied otherwise.
_NOT_COPIED = ("jobs", "mcp", "damaged", "rebuilt", "cleaned", "trash", "summaries", "snapshots")
_CHUNK_BYTES = 1 << 20
_SNAPSHOT_TRIES = 100


@dataclass
class Backup:
    path: str
    with_keys: bool
    agents: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # files that may hold keys
    problems: list[str] = field(default_factory=list)


def back_up(home: Home, target: Path, with_keys: bool) -> Backup:
    """The copy gets its name only once it is whole. What cannot be read is named in `problems`."""
    if not home.root.is_dir():
        raise Refused(f"{home.root} does not exist, so there is nothing to back up.")
    if target.is_relative_to(home.root):
        raise Refused(f"{target} is inside the state folder. Choose a place outside {home.root}.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise Refused(f"{target} exists already. Name a new or empty folder.")
    draft = Path(tempfile.mkdtemp(prefix=f".{target.name[:100]}.", suffix=".tmp", dir=make_private_dir(target.parent)))
    report = Backup(str(target), with_keys)
    try:
        _copy_config(home, Home(draft), report)
        agents = home.agents()
        for agent in agents:
            _copy_agent(agent, AgentDir(draft / agent.name), report)
        wanted = [".answered", *[notify_urls.FOLDER] * with_keys]
        hidden = [path.name for path in home.root.glob(".*") if path.name not in wanted]
        _copy_tree(home.root, draft, report, [home.config.name, *hidden, *(agent.name for agent in agents)])
        draft.replace(target)
        sync_dir(target.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return report


def copy_database(db: sqlite3.Connection, path: Path) -> None:
    """Copy the snapshot that `db` is reading, page by page."""
    os.close(private_opener(str(path), os.O_CREAT | os.O_WRONLY))
    try:
        with closing(sqlite3.connect(path)) as copy:
            db.backup(copy)
    except sqlite3.OperationalError as error:  # the fault is with the copy, not with the database
        raise OSError(f"Cannot write {path}: {error}") from error
    sync_dir(path.parent)


def copy_file(source: Path, target: Path, size: int | None = None, masked: bool = False) -> None:
    """Copy a file, or its first `size` bytes, for its owner alone. `masked` hides the known keys."""
    with open(source, "rb") as old, open(target, "wb", opener=private_opener) as new:
        stat = os.fstat(old.fileno())
        left = stat.st_size if size is None else size
        while chunk := old.read(min(left, _CHUNK_BYTES)):
            chunk += old.readline(left - len(chunk)) if masked else b""  # no key spans a line break
            left -= len(chunk)
            new.write(secrets.mask_bytes(chunk) if masked else chunk)
        new.flush()
        os.fchmod(new.fileno(), 0o600 | stat.st_mode & 0o100)  # a skill's script stays executable
        os.utime(new.fileno(), ns=(stat.st_atime_ns, stat.st_mtime_ns))
        sync_file(new.fileno())


def _copy_config(home: Home, copy: Home, report: Backup) -> None:
    if report.with_keys:
        with suppress(FileNotFoundError):
            copy_file(home.config, copy.config)
        return
    config = config_in_force(home)
    secrets.learn(config, os.environ)
    if home.config.exists():
        Config(_without_keys(config.data)).save(copy)


def _without_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_keys(inner) for name, inner in value.items() if not _SECRET_NAME.search(name)}
    if isinstance(value, list):
        return list(map(_without_keys, value))
    return secrets.mask(_LOGIN.sub("", value)) if isinstance(value, str) else value


def _copy_agent(agent: AgentDir, copy: AgentDir, report: Backup) -> None:
    """The database comes first, so that every file that it names is there when the files are copied."""
    make_private_dir(copy.path)
    try:
        sizes = _snapshot(agent, copy)
        report.agents.append(agent.name)
    except DeepWorkerError as error:
        copy.database.unlink(missing_ok=True)
        report.problems.append(f"The threads of {agent.name} are not in the backup. {error}")
        sizes = _summary_sizes(agent)
    else:
        report.problems += _damage(agent)
    for path, size in sizes.items():
        with suppress(FileNotFoundError):
            copy_file(path, make_private_dir(copy.summaries) / path.name, size)
    if copy.summaries.exists():
        sync_dir(copy.summaries)
    database = [agent.database.name + suffix for suffix in ("", "-wal", "-shm", "-journal", ".tmp")]
    _copy_tree(agent.path, copy.path, report, [*_NOT_COPIED, *database])
    _copy_file_history(agent, copy, report)
    try:  # the original goes on working, so a copy that resumed its turns would repeat their calls
        metadata.mark_stopped(copy)
    except DeepWorkerError:
        report.problems.append(f"{agent.metadata} cannot be read, and was copied as it is.")


def _damage(agent: AgentDir) -> list[str]:
    """A copy of the pages holds their damage too, and must not pass for a good backup."""
    try:
        found = checking.examine(agent)
    except DeepWorkerError as error:
        return [f"The threads of {agent.name} were copied, but could not be checked. {error}"]
    damaged = [f"The database of {agent.name}"] * bool(found.file)
    damaged += [f"Thread {ascii(id)[1:-1]} of {agent.name}" for id in found.threads]
    remedy = "Keep your older backups, and run: deep-worker --doctor --repair"
    return [f"{what} is damaged, and was copied as it is. {remedy}" for what in damaged]


def _copy_file_history(agent: AgentDir, copy: AgentDir, report: Backup) -> None:
    """Snapshots hold the workspace's files as they were, which may have secrets that no rule finds."""
    if not (database := agent.snapshots / "changes.db").exists():
        return
    if not report.with_keys:
        report.left_out.append(str(agent.snapshots))
        return
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as db:
            copy_database(db, make_private_dir(copy.snapshots) / database.name)
    except sqlite3.Error as error:
        report.problems.append(f"The snapshots of {agent.name} are not in the backup: {error}.")
        return
    _copy_tree(agent.snapshots, copy.snapshots, report, [database.name + end for end in ("", "-wal", "-shm")])


def _snapshot(agent: AgentDir, copy: AgentDir) -> dict[Path, int]:
    """Copy the database, and return how long each summary file was at that very commit."""
    for _ in range(_SNAPSHOT_TRIES):
        before = _summary_sizes(agent)
        with reading(agent) as db:
            if _summary_sizes(agent) == before:
                if agent.database.exists():
                    copy_database(db, copy.database)
                return before
    raise DeepWorkerError("Its summary files never stood still. Try again.")


def _summary_sizes(agent: AgentDir) -> dict[Path, int]:
    sizes = {}
    for path in agent.summaries.glob("*.md"):
        with suppress(FileNotFoundError):
            sizes[path] = path.stat().st_size
    return sizes


def _may_hold_keys(path: Path) -> bool:
    """A copy of the config has old keys, and an MCP server may take one in its command, address or headers."""
    if path.name.startswith("config.json.") or path.name in (SIGN_INS, SNAPSHOT_KEY):
        return True
    if path.suffix != ".json" or not path.is_file():
        return False
    with open(path, "rb") as file:
        return b'"mcpServers"' in file.read(_CHUNK_BYTES)


def _copy_tree(source: Path, target: Path, report: Backup, skipped: Collection[str] = ()) -> None:
    """Links stay links, and sockets and pipes are left out. A file that vanishes meanwhile is no fault."""
    for path in source.iterdir():
        if path.name in skipped:
            continue
        try:
            if not report.with_keys and _may_hold_keys(path):
                report.left_out.append(str(path))
            elif path.is_symlink():
                (target / path.name).symlink_to(os.readlink(path))
            elif path.is_dir():
                _copy_tree(path, make_private_dir(target / path.name), report)
            elif path.is_file():
                copy_file(path, target / path.name, masked=not report.with_keys)
        except FileNotFoundError:
            pass
        except PermissionError as error:
            report.problems.append(f"{path} is not in the backup: {error.strerror}.")
    sync_dir(target)
