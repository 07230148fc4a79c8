"""The rules of Claude Code's settings files. Allow rules need the user's trust: a repository could plant them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from deep_worker.config.settings import Settings
from deep_worker.errors import Refused
from deep_worker.safety.rules import CLAUDE_PATH_TOOLS, RuleTarget, check_pattern, escape, names_any, read_rule
from deep_worker.safety.settings_file import SETTINGS_NAMES, claude_folder, json_text, repository_of, stamps
from deep_worker.safety.trust import Trust

_had_rules: set[Path] = set()  # an empty file is harmless, unless it lost its rules


class ClaudeSettings:
    """The files that bind one workspace: its own, its repository's and the user's."""

    def __init__(self, settings: Settings, workspace: Path) -> None:
        self._workspace = workspace
        start, home = Path(settings.dir), settings.env.get("HOME")
        repository = repository_of(start)
        # Each file comes with the folders that its `/x` may start from.
        self._files = {
            project / name: [project] for project in (workspace, start, repository) for name in SETTINGS_NAMES
        }
        if home:
            # The usual folder binds too, so that setting CLAUDE_CONFIG_DIR lifts no rule.
            for own in (Path(home, ".claude"), claude_folder(Path(home), settings.env)):
                self._files[own / "settings.json"] = [Path(home), own, repository]
        self._stamps = stamps(self._files)  # taken before the files are read, so that no edit is missed

    def changed(self) -> bool:
        return stamps(self._files) != self._stamps

    def add_to(self, settings: Settings, tools: Collection[RuleTarget] | None = None) -> list[str]:
        """Add the rules to `settings`. Given the tools, leave out the rules that cannot bind, and return warnings.

        This blocks. It raises Refused for a damaged file, since going on would drop its deny rules.
        """
        warnings = []
        for path, projects in self._files.items():
            unused = []
            for verdict, texts in _read(path).items():
                for text in texts:
                    if problem := _problem(text, tools):
                        unused.append(f"{str(text)[:100]} ({problem})")
                    else:
                        settings.add_rules(verdict, self._readings(text.strip(), projects))
            if unused:
                warnings.append(f"{path} has rules that bind nothing here: {'; '.join(unused)}. Its other rules hold.")
        return warnings

    def _readings(self, text: str, projects: list[Path]) -> Iterator[str]:
        """Yield the rule, and its spellings from the other folders that Claude Code may start its path from."""
        yield text
        name, pattern = read_rule(text).name, text.partition("(")[2][:-1].strip()
        if name not in CLAUDE_PATH_TOOLS or "/" not in pattern.rstrip("/") or pattern.startswith(("//", "~", "**/")):
            return
        path = pattern.removeprefix("./").lstrip("/")
        others = [f"/{escape(str(project))}/{path}" for project in projects if project != self._workspace]
        if re.fullmatch(r"[^/]+/\*\*", pattern) and pattern != "./**":
            others = [f"**/{pattern}"]
        yield from (rule for other in others if not _problem(rule := f"{name}({other})", None))


def add_allow_rules(settings: Settings, trust: Trust, tools: Collection[RuleTarget] | None = None) -> None:
    """Add the workspace's trusted allow rules. One that cannot be used here only means that the user is asked."""
    for item in trust.allow_rules():
        text = item.content.strip()
        name, _, pattern = text.partition("(")
        if item.folder != trust.folder and name.strip() in CLAUDE_PATH_TOOLS and re.match(r"\s*/(?!/)", pattern):
            text = f"{name}(/{escape(str(item.folder))}{pattern.lstrip()}"  # `/x` is from the file's own project
        if not _problem(text, tools):
            settings.add_rules("allow", [text])


def _problem(text: object, tools: Collection[RuleTarget] | None) -> str:
    if not isinstance(text, str):
        return "it is not text"
    try:
        rule = read_rule(text.strip())
        if tools is None:
            return ""
        if not names_any(rule, tools):
            return "the agent has no such tool"
        check_pattern(rule, tools)
    except ValueError as error:
        return str(error)
    return ""


def _read(path: Path) -> dict[str, list[str]]:
    if not os.path.isfile(path):
        return {}
    try:
        text = json_text(path)
        if not text.strip() and path in _had_rules:
            raise ValueError("it had rules, and is now empty")
        top = json.loads(text if text.strip() else "{}")
        if not isinstance(top, dict) or not isinstance(permissions := top.get("permissions") or {}, dict):
            raise ValueError('it is not an object such as {"permissions": {"deny": []}}')
    except (OSError, ValueError, RecursionError) as error:
        raise Refused(
            f"Cannot read the permission rules in {path}: {error}. Correct the file, or move it away."
        ) from None
    listed = {verdict: permissions[verdict] for verdict in ("deny", "ask") if permissions.get(verdict)}
    (_had_rules.add if listed else _had_rules.discard)(path)
    return {verdict: rules if isinstance(rules, list) else [rules] for verdict, rules in listed.items()}
