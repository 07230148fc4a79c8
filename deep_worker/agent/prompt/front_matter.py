"""YAML front matter, read as leniently as other agent programs read it."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from deep_worker.agent.prompt.files import Unusable

MAX_HEADER = 16_000
MAX_NAME = 64
MAX_DESCRIPTION = 1024
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"^([\w-]+)[ \t]*:", re.MULTILINE)
_INVALID = object()
_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


class Document:
    """A Markdown file's fields and body. A field that is missing counts as empty text."""

    def __init__(self, text: str) -> None:
        self._fields: dict[str, Any] = {}
        self.body = text.strip()
        if opening := _OPENING.match(text):
            closing = _CLOSING.search(text, opening.end())
            if not closing:
                raise Unusable("its front matter never ends. Close it with a line of ---.")
            if closing.start() - opening.end() > MAX_HEADER:
                raise Unusable(f"its front matter is over {MAX_HEADER:,} characters. Shorten it.")
            self._fields = _fields(text[opening.end() : closing.start()])
            self.body = text[closing.end() :].strip()

    def get(self, key: str) -> Any:
        value = self._fields.get(_folded(key), "")
        if value is _INVALID:
            raise Unusable(f"its `{key}` is not valid YAML. Close any bracket or quote, or put the value in quotes.")
        return value

    def line(self, key: str) -> str:
        """Return a field as one line, so that it cannot pass for another part of the prompt."""
        if not isinstance(value := self.get(key), str):
            raise Unusable(f"its `{key}` is not text. Put the value in quotes.")
        return " ".join(value.replace("\0", " ").split())

    def switch(self, key: str, default: bool) -> bool:
        if (word := self.line(key).lower()) not in ("", *_TRUE, *_FALSE):
            raise Unusable(f"its `{key}` is neither true nor false. Write one of those.")
        return word in _TRUE if word else default

    def name(self, default: str) -> str:
        name = self.line("name") or " ".join(default.split())
        if len(name) > MAX_NAME:
            raise Unusable(f"its name is over {MAX_NAME} characters. Give it a shorter `name`.")
        return name

    def description(self) -> str:
        return self.line("description")[:MAX_DESCRIPTION]


def _folded(key: str) -> str:
    """Let `disallowedTools`, `disallowed-tools` and `disallowed_tools` name the same field."""
    return re.sub("[-_]", "", key.lower())


def _load(text: str) -> Any:
    import yaml

    try:
        return yaml.load(text, yaml.BaseLoader)  # builds only text, lists and maps: `name: no` stays "no"
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        return _INVALID


@lru_cache(maxsize=512)  # files are read at every turn, and seldom change
def _fields(header: str) -> dict[str, Any]:
    if isinstance(whole := _load(header), dict):
        return {_folded(key): value for key, value in whole.items()}
    # Real files are often not YAML: a colon in a description, or `argument-hint: [a] [b]`. Take each field alone.
    _, *parts = _KEY.split(header)
    fields = {}
    for key, raw in zip(parts[::2], parts[1::2], strict=True):
        if isinstance(one := _load(f"value: {raw}"), dict):
            fields[_folded(key)] = one["value"]
        else:
            fields[_folded(key)] = _INVALID if raw.lstrip().startswith(("[", "{", '"', "'")) else raw
    return fields
