"""A workspace's hooks, allow rules and `.mcp.json` load only as the user saw them in `dwcli trust`.

    trust = Trust(home, settings.dir)   # blocks; for a thread in a worktree, `settings.dir` is the checkout
    for file, hooks in trust.hooks():   # each trusted file's "hooks" object
        ...
    trust.changed()                     # a few `stat` calls: ask before each use, and read anew if it is true

Only the scripts under `settings.dir` and its repository are checked. `same_script` compares a worktree's copy.
"""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from deep_worker.config.mcp_servers import parse_json
from deep_worker.config.paths import Home, iso, write_private
from deep_worker.safety.named_scripts import MAX_SCRIPTS, named_scripts
from deep_worker.safety.settings_file import SETTINGS_NAMES, json_text, repository_of, stamps

Kind = Literal["hooks", "allow", "servers"]
MCP_NAME = ".mcp.json"
NOUNS = {"hooks": "hooks", "allow": "allow rules", "servers": "MCP servers"}
_GUARDS = "guards"  # in a record: the settings files whose trusted hooks could deny a call


@dataclass(slots=True)
class Item:
    """What is trusted as one: the hooks of a file, a single allow rule, or a whole `.mcp.json`."""

    kind: Kind
    folder: Path
    name: str  # of its file, from the folder
    content: Any
    scripts: dict[str, str] = field(default_factory=dict)  # each one's checksum, by its path from the folder
    trusted: bool = False

    @property
    def file(self) -> Path:
        return self.folder / self.name

    @property
    def digest(self) -> str:
        return _checksum(json.dumps([self.kind, self.name, self.content, self.scripts], sort_keys=True))


class Trust:
    """What a folder and the root of its repository offer now, and how much of that the user has trusted."""

    def __init__(self, home: Home, folder: str | Path) -> None:
        self.folder = Path(os.path.realpath(folder))
        self.items: list[Item] = []
        self.problems: list[str] = []  # about files that offer nothing, since they cannot be read
        self.lapsed_guards: list[Path] = []  # files whose PreToolUse hooks were trusted, and have changed since
        self._home, self._folders = home, list(dict.fromkeys([repository_of(self.folder), self.folder]))
        self._stamps = stamps(each / name for each in self._folders for name in (*SETTINGS_NAMES, MCP_NAME))
        for each in self._folders:
            self._read(each)

    def changed(self) -> bool:
        """Tell whether a file, a script or the user's decision has changed since this was read."""
        return stamps(self._stamps) != self._stamps

    def hooks(self) -> list[tuple[Path, dict[str, Any]]]:
        """Return the trusted "hooks" objects, each with its file."""
        return [(item.file, item.content) for item in self._trusted("hooks")]

    def allow_rules(self) -> list[Item]:
        """Return the trusted rules. They may count on a guard hook, so none holds while one has lapsed."""
        return [] if self.lapsed_guards else self._trusted("allow")

    def servers(self) -> list[Item]:
        return self._trusted("servers")

    def scripts(self) -> list[Path]:
        """Return the files that the trusted hooks and servers run."""
        return [item.folder / name for item in self.items if item.trusted for name in item.scripts]

    def pending(self) -> list[Item]:
        return [item for item in self.items if not item.trusted]

    def notice(self, named: Iterable[str] = ()) -> str:
        """Say in one line what is not loaded, if anything. `named` are files that the user loads by a flag."""
        known = set(map(os.path.realpath, named))
        if not (pending := [item for item in self.pending() if os.path.realpath(item.file) not in known]):
            return ""
        state = "new or changed" if self.decided else "untrusted"
        held = " Its allow rules wait too." if self.lapsed_guards and self._trusted("allow") else ""
        found = f"This workspace has {state} {summary(pending)}, which are not loaded."
        return f"{found}{held} Review them with: {self.command}"

    @property
    def decided(self) -> float:
        """When the user last trusted anything here, or 0."""
        known = (self._stamps[_record(self._home, folder)] for folder in self._folders)
        return max((stamp[-1] / 1e9 for stamp in known if stamp), default=0.0)

    @property
    def command(self) -> str:
        return f"dwcli trust {shlex.quote(str(self.folder))}"

    def grant(self) -> None:
        """Trust the items as they were read. Whatever has changed on disk since then stays untrusted."""
        for folder in self._folders:
            items = [item for item in self.items if item.folder == folder]
            if not items:
                _record(self._home, folder).unlink(missing_ok=True)
                continue
            record = {
                "folder": str(folder),
                "time": iso(time.time()),
                "digests": [item.digest for item in items],
                _GUARDS: [item.name for item in items if item.kind == "hooks" and item.content.get("PreToolUse")],
            }
            write_private(_record(self._home, folder), json.dumps(record, indent=2))

    def revoke(self) -> list[Path]:
        """Take the trust back, and return the folders that had any."""
        had = [folder for folder in self._folders if _record(self._home, folder).exists()]
        for folder in had:
            _record(self._home, folder).unlink(missing_ok=True)
        return had

    def _trusted(self, kind: Kind) -> list[Item]:
        return [item for item in self.items if item.kind == kind and item.trusted]

    def _read(self, folder: Path) -> None:
        self._stamps |= stamps([_record(self._home, folder)])
        record = _load(_record(self._home, folder))
        digests = set(map(str, record.get("digests", ())))
        for name in (*SETTINGS_NAMES, MCP_NAME):
            try:
                items = list(self._items(folder, name)) if os.path.isfile(folder / name) else []
            except (OSError, ValueError, RecursionError) as error:
                self.problems.append(f"{folder / name} is not loaded: {error}. Correct the file.")
                self.lapsed_guards += [folder / name] * (name in record.get(_GUARDS, ()))
                continue
            for item in items:
                item.trusted = item.digest in digests
                if item.kind == "hooks" and not item.trusted and name in record.get(_GUARDS, ()):
                    self.lapsed_guards.append(item.file)
            self.items += items

    def _items(self, folder: Path, name: str) -> Iterator[Item]:
        top = json.loads(json_text(folder / name).strip() or "{}")  # this also refuses a file that is too large
        if name == MCP_NAME and top:  # the user must see what the loader's own parser finds
            top = parse_json((folder / name).read_bytes())
        if not isinstance(top, dict):
            raise ValueError("it is not a JSON object")
        if name == MCP_NAME:
            if any(top.values()):
                yield Item("servers", folder, name, top, self._scripts(top, folder))
            return
        if isinstance(hooks := top.get("hooks"), dict) and any(hooks.values()) and not top.get("disableAllHooks"):
            yield Item("hooks", folder, name, hooks, self._scripts(hooks, folder))
        match top:
            case {"permissions": {"allow": list(rules)}}:
                yield from (Item("allow", folder, name, rule) for rule in rules if isinstance(rule, str))

    def _scripts(self, content: Any, folder: Path) -> dict[str, str]:
        paths = named_scripts(_commands(content), folder, self.folder)
        paths += [path for name in _values(content, "envFile") if (path := folder / name.rpartition("}/")[2])]
        if len(paths) > MAX_SCRIPTS:
            raise ValueError(f"its commands run more than {MAX_SCRIPTS} files, which is the most that can be checked")
        self._stamps = stamps(paths) | self._stamps
        return {os.path.relpath(path, folder): _file_checksum(path) for path in paths if os.path.isfile(path)}


def summary(items: list[Item]) -> str:
    """Name the kinds among these items, as in "hooks and MCP servers"."""
    *others, last = [noun for kind, noun in NOUNS.items() if any(item.kind == kind for item in items)]
    return f"{', '.join(others)} and {last}" if others else last


def trusted_folders(home: Home) -> dict[str, str]:
    """Return when each folder was trusted."""
    records = map(_load, (home.root / ".trust").glob("*.json"))
    return dict(sorted((record["folder"], record["time"]) for record in records if record))


def same_script(one: Path, other: Path) -> bool:
    """Tell whether trust in one file would cover the other."""
    with suppress(OSError):
        return _file_checksum(one) == _file_checksum(other)
    return False


def unused_user_hooks(user_home: str | None, named: Iterable[str], configured: Any) -> list[str]:
    """Warn if the user's hooks of Claude Code do not run. `named` are --hooks files, `configured` is config.json's."""
    if not user_home or configured is not None:
        return []
    path = Path(user_home, SETTINGS_NAMES[0])
    if not os.path.isfile(path) or os.path.realpath(path) in map(os.path.realpath, named):
        return []
    with suppress(OSError, ValueError, RecursionError):  # the reader of its rules reports a damaged file
        match top := json.loads(json_text(path)):
            case {"hooks": dict(hooks)} if any(hooks.values()) and not top.get("disableAllHooks"):
                return [f"The hooks in {path} do not run here. To use them, pass: --hooks {shlex.quote(str(path))}"]
    return []


def _record(home: Home, folder: Path) -> Path:
    return home.root / ".trust" / f"{_checksum(str(folder))[:32]}.json"


def _load(path: Path) -> dict[str, Any]:
    """A record that is missing or damaged trusts nothing."""
    with suppress(OSError, ValueError):
        match record := json.loads(path.read_bytes()):
            case {"folder": str(), "time": str(), "digests": list(), "guards": list()}:
                return dict(record)
    return {}


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(inner)


def _values(content: Any, key: str) -> list[str]:
    return [entry[key] for entry in _objects(content) if isinstance(entry.get(key), str)]


def _commands(content: Any) -> Iterator[str]:
    for entry in _objects(content):
        if command := entry.get("command"):
            words = [part if isinstance(part, list) else [] for part in (command, entry.get("args"))]
            enter = f"cd {entry['cwd']}; " if entry.get("cwd") else ""
            yield f"{enter}{'' if words[0] else command} {shlex.join(map(str, [*words[0], *words[1]]))}"


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _file_checksum(path: Path) -> str:
    with open(path, "rb") as file:
        if path.name == "package.json":  # a new dependency or version changes no command
            with suppress(ValueError, AttributeError):
                return _checksum(json.dumps(json.load(file).get("scripts")))
            file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()
