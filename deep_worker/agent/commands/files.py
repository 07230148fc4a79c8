"""Finding the commands that are written as Markdown files, and the skills that serve as commands."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from deep_worker.agent.prompt.files import MAX_CHARS, Files, Unusable
from deep_worker.agent.prompt.front_matter import Document
from deep_worker.agent.prompt.links import Links
from deep_worker.agent.prompt.skills import Skill
from deep_worker.config.file import Env
from deep_worker.safety.paths import Workspace, inside, real_path
from deep_worker.safety.settings_file import claude_folder

MAX_FILES = 1000  # files and subfolders of one commands folder
_FOLDERS = (".agents/commands", ".claude/commands")
_DEEPEST = 5
_HINT = re.compile(r"^argument-hint[ \t]*:(.*)$", re.MULTILINE | re.IGNORECASE)
_UNUSED_FIELDS = ("allowed-tools", "model", "context", "agent", "hooks")
_INIT = """\
Study this project, and write an AGENTS.md at its top for the agents that will work here.

Read the README, the build and CI files, and enough of the code to see how it is laid out. Then write down:
- the commands to install, build, lint and test, and how to run a single test;
- the structure that no single file shows;
- the conventions that differ from what a newcomer would assume.

Keep it under about 60 lines. Leave out general advice, and anything that you did not see in the files.
If AGENTS.md exists, improve it and keep what is still true. If CLAUDE.md, .cursor/rules or
.github/copilot-instructions.md exist, leave them as they are, and do not contradict them."""


@dataclass(frozen=True, slots=True)
class Template:
    name: str
    description: str
    body: str
    path: Path | None = None
    hint: str = ""  # how its arguments are written
    named: tuple[str, ...] = ()  # the names of its arguments, in order
    unused: tuple[str, ...] = ()  # the fields of its front matter that have no effect here
    is_skill: bool = False


class Templates:
    """The templates of one workspace. Of two with one name the first wins, so a repository replaces none of yours."""

    def __init__(self, links: Links, env: Env, skills: Sequence[Skill]) -> None:
        self._files = files = Files()
        self._links, workspace = links, links.workspace
        self.found: dict[str, Template] = {}  # by name in lower case
        self.skipped: dict[str, str] = {}  # the reason, by name in lower case
        own = [workspace.state / "commands"]
        if home := workspace.user_home:
            own += [home / ".agents/commands", claude_folder(home, env) / "commands"]
        bounds = Workspace(links.project, workspace.state)
        projects = [folder for folder in (workspace.root, *workspace.root.parents) if inside(folder, [links.project])]
        for folder in dict.fromkeys([*own, *(project / name for project in projects for name in _FOLDERS)]):
            for count, path in enumerate(self._walk(folder, None if folder in own else bounds)):
                if count == MAX_FILES:
                    files.warn(folder, f"is only partly read: the limit is {MAX_FILES:,} files. Remove some.")
                    break
                if path.suffix.lower() == ".md" and not os.path.isdir(path):
                    name = ":".join(path.relative_to(folder).with_suffix("").parts)
                    self._add(name, path, None if folder in own else bounds)
        for skill in skills:  # their links were checked when they were found
            self._add(skill.name, skill.path, None, is_skill=True)
        if "init" not in self.skipped:
            self.found.setdefault("init", Template("init", "write an AGENTS.md for this project", _INIT))

    @property
    def warnings(self) -> list[str]:
        return list(self._files.warnings.values())

    def named(self, name: str) -> Template | None:
        """A command in a subfolder also answers to the last part of its name, if no other does."""
        if name.lower() in self.skipped:
            return None
        short = [each for key, each in self.found.items() if key.endswith(f":{name.lower()}")]
        return self.found.get(name.lower()) or (short[0] if len(short) == 1 else None)

    def _walk(self, folder: Path, bounds: Workspace | None, depth: int = 0) -> Iterator[Path]:
        entries = []
        if os.path.lexists(folder):
            with self._files.skipping(folder):
                if bounds:
                    self._links.follow(folder, bounds, "Copy the commands here instead.")
                entries = self._files.entries(folder)
        for path in (Path(entry.path) for entry in entries):
            yield path
            if os.path.isdir(path) and depth < _DEEPEST:
                yield from self._walk(path, bounds, depth + 1)

    def _add(self, name: str, path: Path, bounds: Workspace | None, is_skill: bool = False) -> None:
        name = "-".join(name.split())
        if name.lower() in self.skipped:  # the user would get another text than the one that they meant
            return
        if first := self.found.get(name.lower()):
            if first.path and real_path(first.path) != real_path(path):
                self._files.warn(path, f"is not /{name}, since {first.path} is. Rename one of them.")
            return
        with self._files.skipping(path):
            if not name.isprintable():
                raise Unusable("its name cannot be typed. Rename it.")
            text = self._files.read(path, self._links.follow(path, bounds) if bounds else real_path(path))
            if template := _read(name, path, text, is_skill):
                self.found[name.lower()] = template
            return
        self.skipped[name.lower()] = self._files.warnings[path]


def _read(name: str, path: Path, text: str, is_skill: bool) -> Template | None:
    document = Document(text)
    if not document.switch("user-invocable", default=True):
        return None
    body = document.body
    if is_skill and (len(text) > MAX_CHARS or not body):
        body = f"Read {path}, and follow it."
    elif len(text) > MAX_CHARS:
        raise Unusable(f"it is over {MAX_CHARS:,} characters. Move parts into files, and name them with @.")
    elif not body:
        raise Unusable("it is empty. Write the prompt in it.")
    description = " ".join(body.partition("\n")[0].lstrip("#").split())[:200]
    with suppress(Unusable):  # only /help shows it, so it is not worth losing the command for
        description = document.description() or description
    header = text[: text.rfind(document.body)]
    hint = found[1].strip().strip("\"'") if (found := _HINT.search(header)) else ""  # `[a] [b]` is not YAML
    named = document.get("arguments")
    named = named.replace(",", " ").split() if isinstance(named, str) else named
    names = tuple(each for each in named if isinstance(each, str))
    unused = tuple(key for key in _UNUSED_FIELDS if re.search(rf"(?im)^{key}[ \t]*:(?![ \t]*inherit\s)", header))
    return Template(name, description, body, path, hint, names, unused, is_skill)
