"""Reading `hooks` objects into handlers. A faulty one is refused, since going on would drop a guard."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from deep_worker.config.settings import Settings
from deep_worker.errors import Refused
from deep_worker.safety.rules import read_rule
from deep_worker.safety.settings_file import json_text, stamps
from deep_worker.safety.trust import Trust

TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")
EVENTS = (*TOOL_EVENTS, "UserPromptSubmit", "SessionStart", "PreCompact", "Stop", "SubagentStop")
GUARDS = ("PreToolUse", "UserPromptSubmit")
CONFIG = "config.json"  # as a source
_TIMEOUT = 600  # seconds
_NAMES = re.compile(r"[\w\s|,-]+")  # such a matcher lists names, and any other is a regular expression
_SHAPE = '{"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "./check.sh"}]}]}'


@dataclass(slots=True, frozen=True)
class Handler:
    event: str
    matcher: str
    command: str
    project: str  # its CLAUDE_PROJECT_DIR
    timeout: float
    condition: str  # a permission rule that the call must match
    is_guard: bool  # its failure blocks
    is_heard: bool  # what an `async` hook says counts for nothing
    source: str = ""  # the file that it is written in
    needs_trust: bool = False  # it comes from the workspace

    def matches(self, names: Collection[str] | None) -> bool:
        """`names` is None for an event that takes no matcher."""
        if names is None or self.matcher in ("", "*"):
            return True
        if _NAMES.fullmatch(self.matcher):
            return any(name.strip() in names for name in re.split("[|,]", self.matcher))
        return any(re.search(self.matcher, name) for name in names)


@dataclass(slots=True)
class UserHooks:
    handlers: list[Handler] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    lapsed: str = ""  # why the workspace's guards, which the user once trusted, do not run
    _stamps: dict[Path, tuple[int, ...]] = field(default_factory=dict)

    @classmethod
    def load(cls, settings: Settings, trust: Trust | None = None) -> UserHooks:
        """Read those of `config.json` and of `--hooks`, and the trusted ones. This blocks, and raises Refused."""
        hooks = cls(_stamps=stamps(map(Path, settings.hooks)))
        hooks.add(settings.config.get("hooks"), CONFIG, settings.dir)
        for path in settings.hooks:
            hooks.add(_read(path), path, settings.dir)
        for file, listed in trust.hooks() if trust else ():
            hooks.add(listed, str(file), str(file.parent.parent), needs_trust=True)
        named = set(map(os.path.realpath, settings.hooks))
        if trust and (lapsed := [file for file in trust.lapsed_guards if os.path.realpath(file) not in named]):
            hooks.lapsed = f"the guards in {lapsed[0]} have changed, and do not run until you use: {trust.command}"
        return hooks

    def add(self, listed: Any, source: str, project: str, needs_trust: bool = False) -> None:
        try:
            parsed = self._parse({} if listed is None else listed, source, project)
            self.handlers += [replace(handler, source=source, needs_trust=needs_trust) for handler in parsed]
        except (ValueError, re.error) as error:
            raise Refused(f"Cannot use the hooks in {source}: {error}. Correct them.") from None

    def of(self, event: str, names: Collection[str] | None = None) -> list[Handler]:
        return [handler for handler in self.handlers if handler.event == event and handler.matches(names)]

    def changed(self) -> bool:
        return stamps(self._stamps) != self._stamps

    def _parse(self, listed: Any, source: str, project: str) -> Iterator[Handler]:
        if not isinstance(listed, dict):
            raise ValueError(f"they are not an object such as {_SHAPE}")
        skipped = []
        for name, groups in listed.items():
            if not (event := next((event for event in EVENTS if event.lower() == name.strip().lower()), "")):
                skipped.append(f"the event {name[:50]!r}")
                continue
            for group in _objects(groups, event):
                matcher = _text(group, "matcher")
                re.compile("" if matcher == "*" else matcher)
                for hook in _objects(group.get("hooks"), f'"hooks" under {event}'):
                    if (kind := _text(hook, "type") or "command") == "command":
                        yield _handler(event, matcher, hook, project)
                    else:
                        skipped.append(f"a {event} hook of the type {kind[:50]!r}")
        if skipped:
            self.warnings.append(f"{source} has hooks that do not run here: {', '.join(dict.fromkeys(skipped))}.")


def _handler(event: str, matcher: str, hook: dict[str, Any], project: str) -> Handler:
    command, timeout, condition = _text(hook, "command"), hook.get("timeout", _TIMEOUT), _text(hook, "if")
    if not command:
        raise ValueError(f"a {event} hook has no command")
    if type(timeout) not in (int, float) or not 0 < timeout < 1e9:
        raise ValueError(f"the timeout {timeout!r} is not a number of seconds above 0")
    if isinstance(args := hook.get("args"), list):  # these are words, which no shell may read
        command = shlex.join(str(word).replace("${CLAUDE_PROJECT_DIR}", project) for word in (command, *args))
    if "\0" in command:
        raise ValueError(f"the command of a {event} hook holds a NUL character")
    if condition:
        read_rule(condition)
    is_heard = hook.get("async") is not True
    is_guard = event in GUARDS and is_heard and hook.get("onFailure") != "continue"
    return Handler(event, matcher, command, project, timeout, condition, is_guard, is_heard)


def _objects(value: Any, what: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError(f"{what} is not a list of objects, as in {_SHAPE}")
    return value


def _text(holder: dict[str, Any], key: str) -> str:
    if not isinstance(value := holder.get(key) or "", str):
        raise ValueError(f'"{key}" must be text')
    return value.strip()


def _read(path: str) -> Any:
    """The file is a whole settings file, or the `hooks` object alone."""
    try:
        data = json.loads(json_text(Path(path)))
    except (OSError, ValueError, RecursionError) as error:
        raise Refused(f"Cannot read the hooks in {path}: {error}. Correct the file, or pass --no-hooks.") from None
    return data.get("hooks", data) if isinstance(data, dict) else data
