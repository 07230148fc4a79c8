"""Collect instructions, memory, skills and sub-agent kinds from the state folder and the workspace."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import astuple, dataclass
from pathlib import Path

from deep_worker.agent.prompt.files import Files
from deep_worker.agent.prompt.instructions import Instructions
from deep_worker.agent.prompt.kinds import Kind, find_kinds
from deep_worker.agent.prompt.links import Links
from deep_worker.agent.prompt.skills import Skill, Skills
from deep_worker.config.paths import AgentDir, Home
from deep_worker.config.settings import Settings
from deep_worker.safety.paths import real_path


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
    reader: Instructions  # finds the instructions that hold only for some paths


def gather(home: Home, agent: AgentDir, workspace: Path, settings: Settings) -> PromptSources:
    """Read all the sources. This blocks. A file that cannot be used becomes a warning."""
    files, links, memory = Files(), Links(workspace, home.root, settings), agent.path / "AGENTS.md"
    reader, remembered = Instructions(files, links, settings.env), ""
    instructions = list(reader.start.texts.items())
    if os.path.lexists(memory):  # it imports nothing, since the agent writes it unasked
        with files.skipping(memory):
            remembered = files.read_cut(memory, real_path(memory))
    given = [real_path(folder) for folder in settings.skills]
    skills = Skills(files, links, given, stored=(agent.path / "skills", home.root / "skills"))
    kinds = find_kinds(files, links)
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
        reader,
    )
