"""Skills: folders with a SKILL.md. The prompt lists them, and the model reads one when it needs it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from deep_worker.agent.prompt.files import Files, Unusable
from deep_worker.agent.prompt.front_matter import Document
from deep_worker.agent.prompt.links import Links
from deep_worker.safety.paths import real_path

MAX_SKILLS = 200
_FIRST_LINE = 200


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str
    path: Path  # its SKILL.md
    on_request: bool = False  # for use only when the user names it


class Skills:
    """The skills found, and the paths outside the workspace that they need opened."""

    def __init__(self, files: Files, links: Links, given: Sequence[Path], stored: Sequence[Path]) -> None:
        """`given` are the folders of `--skills`, and `stored` those in the state folder."""
        workspace = self._workspace = links.workspace
        self._files, self._links, self._stored = files, links, stored
        self._by_name: dict[str, Skill] = {}
        self.readable: list[Path] = []
        for folder in given:
            if not os.path.isdir(folder):
                files.warn(folder, "is no longer a folder. Restore it, or restart with other --skills.")
        # If two skills have the same name, the first wins.
        for folder in (*given, workspace.root / ".agents/skills", workspace.root / ".claude/skills", *stored):
            for path in self._skill_files(folder):
                if len(self._by_name) == MAX_SKILLS:
                    files.warn(folder, f"is only partly read: the limit is {MAX_SKILLS} skills. Remove some.")
                    break
                with files.skipping(path):
                    self._add(path)
        self.found = sorted(self._by_name.values(), key=lambda skill: skill.name)

    def _skill_files(self, folder: Path) -> Iterator[Path]:
        entries = self._files.entries(folder)
        if itself := _skill_file(entries):
            yield itself
            return
        for entry in entries:
            path = Path(entry.path)
            if os.path.isdir(path):
                if file := _skill_file(self._files.entries(path)):
                    yield file
                elif not entry.name.startswith("_"):
                    self._files.warn(path, "is skipped: it has no SKILL.md. Add one, or move the folder away.")
            elif not os.path.exists(path):
                self._files.warn(path, "is skipped: it is a link to nothing. Repair or remove it.")

    def _opens(self, path: Path) -> list[Path]:
        """List what the file tools must be allowed to read for this SKILL.md. The file itself is last."""
        workspace, paths = self._workspace, [real_path(path.parent), real_path(path)]
        if workspace.allows(path):  # judged by where it was found, not by where it leads
            bounds = replace(workspace, readable=tuple(self._stored))
            self._links.follow(path, bounds, "Pass its real folder with --skills.")
            return [p for p in paths if p == paths[-1] or workspace.allows(p) or self._is_stored(p)]
        if paths[-1].suffix.lower() != ".md":
            raise Unusable("it is a link to a file that is not Markdown. Copy the skill here instead.")
        if any(workspace.in_state(p) and not self._is_stored(p) and not self._belongs_to_an_agent(p) for p in paths):
            raise Unusable("it leads into the state folder. Copy the skill here instead.")
        return paths

    def _is_stored(self, path: Path) -> bool:
        return any(path.is_relative_to(real_path(folder)) for folder in self._stored)

    def _belongs_to_an_agent(self, path: Path) -> bool:
        return path.parts[len(self._workspace.state.parts) :][1:2] == ("skills",)

    def _add(self, path: Path) -> None:
        opens = self._opens(path)
        document = Document(self._files.read(path, opens[-1]))
        name, description = document.name(path.parent.name), document.description()
        if not description:
            description = " ".join(document.body.partition("\n")[0].lstrip("#").split())[:_FIRST_LINE]
            if not description:
                raise Unusable("it has no description. Put `description:` between two lines of --- at its top.")
            self._files.warn(path, "has no description, so its first line is used. Add one to its front matter.")
        if name not in self._by_name:
            on_request = document.switch("disable-model-invocation", default=False)
            self._by_name[name] = Skill(name, description, path, on_request)
            self.readable += [p for p in opens if not self._workspace.allows(p) and p.parent not in opens]


def _skill_file(entries: list[os.DirEntry[str]]) -> Path | None:
    return next((Path(entry.path) for entry in entries if entry.name.lower() == "skill.md"), None)
