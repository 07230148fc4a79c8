"""The user's own MCP servers, which every agent loads. The file has the layout of `~/.claude.json`."""

from __future__ import annotations

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deep_worker.config.jsonc import has_comments, plain_json
from deep_worker.config.paths import Home, make_private_dir, private_opener, write_private
from deep_worker.errors import Refused


def user_file(home: Home) -> Path:
    return home.root / "mcp.json"


def parse_json(data: bytes) -> Any:
    """Read JSON that may have comments and trailing commas, as VS Code writes it. Raises ValueError."""
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        return json.loads(plain_json(error.doc))


def servers_in(top: dict[str, Any]) -> dict[str, Any] | None:
    """Return the table of servers, under whichever key the file has it, or None if it is no file of servers."""
    if "mcpServers" in top or isinstance(top.get("projects"), dict):
        table = top.get("mcpServers") or {}
    elif "servers" in top and not _is_server(top["servers"]):
        table = top["servers"]
    elif isinstance(inner := top.get("mcp"), dict) and "servers" in inner:  # VS Code's settings.json
        table = inner["servers"]
    elif any(map(_is_server, top.values())):
        table = {name: entry for name, entry in top.items() if isinstance(entry, dict)}
    else:
        return None
    if not isinstance(table, dict):
        raise ValueError('"mcpServers" is not an object')
    return table


def _is_server(entry: object) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("command") or entry.get("url"), str)


def read(file: Path) -> dict[str, Any]:
    """Return a file's content with its servers under "mcpServers". A missing file is an empty one."""
    try:
        if not isinstance(top := parse_json(file.read_bytes()), dict):
            raise ValueError("it is not a JSON object")
        table = servers_in(top) or {}
        if "mcpServers" not in top:
            top = {key: value for key, value in top.items() if value is not table and key not in table}
        projects = top.get("projects", {})
        if not isinstance(projects, dict) or not all(
            isinstance(project, dict) and isinstance(project.get("mcpServers", {}), dict)
            for project in projects.values()
        ):
            raise ValueError('"projects" must hold an object with "mcpServers" for each folder')
    except FileNotFoundError:
        return {"mcpServers": {}}
    except (OSError, ValueError, RecursionError) as error:
        raise Refused(f"Cannot use the MCP file {file}: {error}. Correct it, or remove it.") from None
    return {"mcpServers": {}} | top | {"mcpServers": table}


@contextmanager
def editing(home: Home, file: Path) -> Iterator[dict[str, Any]]:
    """Yield the file's content, and save it whole or not at all. The user's file is readable only by them."""
    with open(make_private_dir(home.run) / "mcp.lock", "w", opener=private_opener) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        top = read(file)
        if file.exists() and has_comments((data := file.read_bytes()).decode(json.detect_encoding(data), "replace")):
            raise Refused(f"{file} has comments, which saving it would erase. Make this change with an editor.")
        yield top
        try:
            mode = file.stat().st_mode & 0o777 if file != user_file(home) and file.exists() else 0o600
            write_private(file.resolve(), json.dumps(top, indent=2) + "\n")
            file.chmod(mode)
        except OSError as error:
            raise Refused(f"Cannot save {file}: {error.strerror}.") from None
