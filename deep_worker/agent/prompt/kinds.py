"""Named kinds of sub-agent, from `agents/*.md` in the workspace."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from deep_worker.agent.prompt.files import MAX_CHARS, Files, Unusable
from deep_worker.agent.prompt.front_matter import Document
from deep_worker.agent.prompt.links import Links
from deep_worker.tools.base import Tool

MAX_KINDS = 200


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    description: str
    prompt: str
    tools: frozenset[str] | None = None  # in lower case; None means all the tools of its parent
    denied: frozenset[str] = frozenset()
    model: str = ""  # as its file names it; see `kind_models`

    def allows(self, tool: Tool) -> bool:
        return not _names(self.denied, tool) and (self.tools is None or _names(self.tools, tool))


def _names(listed: frozenset[str], tool: Tool) -> bool:
    """Tell whether a list names a tool: by its name, an alias, its MCP server or `*`."""
    server = tool.name.partition("__")[0]
    names = {name.lower() for name in (tool.name, *tool.aliases, server, f"{server}__*", "*")}
    return not names.isdisjoint(listed)


def _tools(document: Document, key: str) -> frozenset[str] | None:
    value = document.get(key)
    if value == "":
        return None
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise Unusable(f"its `{key}` is not a list of names. Write it as `{key}: Read, Grep`.")
    names = re.findall(r"[^\s,]+", re.sub(r"\([^()]*\)", "", ",".join(items)))
    listed = frozenset(name.lower().removeprefix("mcp__") for name in names)
    return listed | {"ls"} if "glob" in listed else listed  # Claude Code also lists folders with its Glob


def _kind(path: Path, text: str) -> Kind:
    if len(text) > MAX_CHARS:
        raise Unusable(f"it is over {MAX_CHARS:,} characters. Shorten it.")
    document = Document(text)
    name, description = document.name(path.stem), document.description()
    if not description:
        raise Unusable("it has no description. Start it with `name:` and `description:` between two lines of ---.")
    tools, denied = _tools(document, "tools"), _tools(document, "disallowedTools") or frozenset()
    return Kind(name, description, document.body, tools, denied, document.line("model"))


def tool_warnings(kinds: Iterable[Kind], tools: Collection[Tool]) -> list[str]:
    return [
        f"The sub-agent kind {kind.name} has no tools, since this agent has none of "
        f"{', '.join(sorted(kind.tools))[:200]!r}. Correct its `tools`, or remove that line."
        for kind in kinds
        if kind.tools and not any(_names(kind.tools, tool) for tool in tools)
    ]


def find_kinds(files: Files, links: Links) -> dict[str, Kind]:
    """Read the workspace's kinds. If two have the same name, the first wins."""
    kinds, workspace = dict[str, Kind](), links.workspace
    for folder in (workspace.root / ".agents/agents", workspace.root / ".claude/agents"):
        for path in files.markdown_under(folder):
            if path.name.lower() == "readme.md":
                continue
            if len(kinds) == MAX_KINDS:
                files.warn(folder, f"is only partly read: the limit is {MAX_KINDS} kinds. Remove some.")
                break
            with files.skipping(path):
                kind = _kind(path, files.read(path, links.follow(path, workspace)))
                kinds.setdefault(kind.name, kind)
    return kinds
