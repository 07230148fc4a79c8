"""Collect instructions, memory, skills and sub-agent kinds from the state folder and the workspace."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from deep_worker.agent.prompt.files import MAX_CHARS, Files, in_workspace
from deep_worker.agent.prompt.kinds import Kind, find_kinds
from deep_worker.agent.prompt.skills import Skill, Skills
from deep_worker.config.paths import AgentDir, Home
from deep_worker.config.settings import Settings
from deep_worker.safety.paths import Workspace, real_path

# The first that exists is read. Trying names costs the same in a folder of any size; a listing would not.
_AGENTS_MD = ("AGENTS.md", "Agents.md", "agents.md")
_CLAUDE_MD = ("CLAUDE.md", "Claude.md", "claude.md", ".claude/CLAUDE.md")


@dataclass(frozen=True, slots=True)
class PromptSources:
    instructions: list[tuple[Path, str]]  # each file with its text, the more general first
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
    instructions = _first(files, home.root, _AGENTS_MD) + _first(files, bounds.root, _AGENTS_MD + _CLAUDE_MD, bounds)
    remembered = dict(_first(files, agent.path, (memory.name,))).get(memory, "")
    given = [real_path(folder) for folder in settings.skills]
    skills = Skills(files, bounds, given, stored=(agent.path / "skills", home.root / "skills"))
    kinds = find_kinds(files, bounds)
    parts = [instructions, [astuple(skill) for skill in skills.found], [astuple(kind) for kind in kinds.values()]]
    digest = json.dumps(parts, default=lambda value: sorted(value) if isinstance(value, frozenset) else str(value))
    return PromptSources(
        instructions,
        memory,
        remembered,
        skills.found,
        kinds,
        tuple(skills.readable),
        list(files.warnings.values()),
        hashlib.sha256(digest.encode()).hexdigest()[:16],
    )


def _first(files: Files, folder: Path, names: Sequence[str], bounds: Workspace | None = None) -> list[tuple[Path, str]]:
    if name := next((name for name in names if os.path.lexists(f"{folder}/{name}")), None):
        path = folder / name
        with files.skipping(path):
            text = files.read(path, in_workspace(path, bounds) if bounds else real_path(path))
            if len(text) > MAX_CHARS:
                files.warn(path, f"is cut at {MAX_CHARS:,} characters. Shorten it, or move parts into skills.")
                text = f"{text[:MAX_CHARS]}\n[Cut here. The file goes on.]"
            return [(path, text.strip())] if text.strip() else []
    return []
