"""Named kinds of sub-agent, from `agents/*.md` in the workspace."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from deep_worker.agent.prompt.files import MAX_CHARS, Files, Unusable, in_workspace
from deep_worker.agent.prompt.front_matter import Document
from deep_worker.safety.paths import Workspace

MAX_KINDS = 200

# Claude Code's names, in lower case.
_OURS = {
    "read": ["read_file"],
    "write": ["write_file"],
    "edit": ["edit_file"],
    "multiedit": ["edit_file"],
    "bash": ["execute"],
    "ls": ["ls"],
    "glob": ["glob", "ls"],
    "grep": ["grep"],
    "todowrite": ["write_todos"],
    "task": ["task"],
    "agent": ["task"],
    "askuserquestion": ["ask_user"],
    "websearch": ["web_search"],
    "webfetch": ["fetch_url"],
}


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    description: str
    prompt: str
    tools: frozenset[str] | None = None  # None: all of its parent's
    denied: frozenset[str] = frozenset()

    def allows(self, tool: str) -> bool:
        server = tool.partition("__")[0]
        names = {tool, server, f"{server}__*", "*"}
        return not names & self.denied and (self.tools is None or bool(names & self.tools))


def _tools(document: Document, key: str) -> frozenset[str] | None:
    value = document.get(key)
    if value == "":
        return None
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise Unusable(f"its `{key}` is no list of names. Write it as `{key}: Read, Grep`.")
    names = re.findall(r"[^\s,]+", re.sub(r"\([^()]*\)", "", ",".join(items)))
    return frozenset(ours for name in names for ours in _OURS.get(name.lower(), [name.removeprefix("mcp__")]))


def _kind(path: Path, text: str) -> Kind:
    if len(text) > MAX_CHARS:
        raise Unusable(f"it is over {MAX_CHARS:,} characters. Shorten it.")
    document = Document(text)
    name, description = document.name(path.stem), document.description()
    if not description:
        raise Unusable("it has no description. Start it with `name:` and `description:` between two lines of ---.")
    tools, denied = _tools(document, "tools"), _tools(document, "disallowedTools") or frozenset()
    return Kind(name, description, document.body, None if tools is None or "*" in tools else tools - denied, denied)


def find_kinds(files: Files, workspace: Workspace) -> dict[str, Kind]:
    """Of two with one name, the first wins."""
    kinds: dict[str, Kind] = {}
    for folder in (workspace.root / ".agents/agents", workspace.root / ".claude/agents"):
        for entry in files.entries(folder):
            if not entry.name.lower().endswith(".md") or entry.name.lower() == "readme.md":
                continue
            if len(kinds) == MAX_KINDS:
                files.warn(folder, f"is read only in part: the limit is {MAX_KINDS} kinds. Remove some.")
                break
            path = Path(entry.path)
            with files.skipping(path):
                kind = _kind(path, files.read(path, in_workspace(path, workspace)))
                kinds.setdefault(kind.name, kind)
    return kinds
