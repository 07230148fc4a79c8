"""Collect instructions, memory, skills and sub-agent kinds from the state folder and the workspace."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NamedTuple

from deep_worker.agent.prompt.files import MAX_CHARS, Files, in_workspace
from deep_worker.agent.prompt.kinds import Kind, find_kinds
from deep_worker.agent.prompt.skills import Skill, Skills
from deep_worker.config.paths import AgentDir, Home
from deep_worker.config.settings import Settings
from deep_worker.safety.paths import Workspace, real_path

# The first that exists is read. Trying names costs the same in a folder of any size; a listing would not.
_AGENTS_MD = ("AGENTS.md", "Agents.md", "agents.md")
_CLAUDE_MD = ("CLAUDE.md", "Claude.md", "claude.md", ".claude/CLAUDE.md")


class Instructions(NamedTuple):
    path: Path
    text: str


@dataclass(frozen=True, slots=True)
class PromptSources:
    instructions: list[Instructions]  # the more general first
    memory: Path
    remembered: str
    skills: list[Skill]
    kinds: dict[str, Kind]
    readable: tuple[Path, ...]
    warnings: list[str]
    basis: str  # a hash that changes when a thread needs a new prompt. It omits memory, to keep the prompt cache


def gather(home: Home, agent: AgentDir, workspace: Path, settings: Settings) -> PromptSources:
    """Read all the sources. This blocks. A file that cannot be used becomes a warning."""
    files, bounds, memory = Files(), Workspace(workspace, home.root), agent.path / "AGENTS.md"
    found = (_first(files, home.root, _AGENTS_MD), _first(files, bounds.root, _AGENTS_MD + _CLAUDE_MD, bounds))
    instructions = [one for one in found if one]
    remembered = _first(files, agent.path, (memory.name,))
    given = [real_path(folder) for folder in settings.skills]
    skills = Skills(files, bounds, given, stored=(agent.path / "skills", home.root / "skills"))
    kinds = find_kinds(files, bounds)
    parts = [instructions, [astuple(skill) for skill in skills.found], [astuple(kind) for kind in kinds.values()]]
    digest = json.dumps(parts, default=lambda value: sorted(value) if isinstance(value, frozenset) else str(value))
    return PromptSources(
        instructions,
        memory,
        remembered.text if remembered else "",
        skills.found,
        kinds,
        tuple(skills.readable),
        list(files.warnings.values()),
        hashlib.sha256(digest.encode()).hexdigest()[:16],
    )


def _first(files: Files, folder: Path, names: tuple[str, ...], bounds: Workspace | None = None) -> Instructions | None:
    if name := next((name for name in names if os.path.lexists(f"{folder}/{name}")), None):
        path = folder / name
        with files.skipping(path):
            text = files.read(path, in_workspace(path, bounds) if bounds else real_path(path))
            if len(text) > MAX_CHARS:
                files.warn(path, f"is cut at {MAX_CHARS:,} characters. Shorten it, or move parts into skills.")
                text = f"{text[:MAX_CHARS]}\n[Cut here. The file goes on.]"
            return Instructions(path, text.strip()) if text.strip() else None
    return None
