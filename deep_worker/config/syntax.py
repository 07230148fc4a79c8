"""Reading the text of `config.json`, and refusing the slips that would silently drop a budget or a rule."""

from __future__ import annotations

import json
import re
from typing import Any

_GUARDS = ("budget", "dailyBudget", "permissions")
_RULES = ("deny", "ask")
# Other names that people give these keys, in lower case and without punctuation.
_OTHER_NAMES = {
    "dailyBudget": r"(max)?((daily|day)(budget|limit|cap)|budget(daily|perday))(usd)?",
    "budget": r"(max|thread|total)?budget(usd|limit)?|max(cost|spend)(usd)?",
    "permissions.deny": r"(permissions?)?(deny|denied|denies|disallow(ed)?)(list|rules|tools)?",
    "permissions.ask": r"(permissions?)?ask",
}


def parse(raw: bytes) -> dict[str, Any]:
    """Return the file's content. Raise ValueError with the cause."""
    try:
        data = json.loads(raw, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ValueError(_cause(error)) from None
    if not isinstance(data, dict):
        raise ValueError("it must hold a JSON object")
    _check_spelling(data)
    return data


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in (*_GUARDS, *_RULES) and data.get(key, value) != value:
            raise ValueError(f'"{key}" is there twice, so the first would be dropped')
        data[key] = value
    return data


def _cause(error: json.JSONDecodeError) -> str:
    """The text of the line is left out, since it may hold a key."""
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if rest.startswith(("//", "/*", "#")):
        return f"line {error.lineno} has a comment, which JSON does not allow"
    # Python points at the bracket up to 3.12, and at the comma from 3.13 on.
    if (at_comma := re.match(r",\s*[]}]", rest)) or (before.endswith(",") and rest.startswith(("]", "}"))):
        line = error.lineno if at_comma else before.count("\n") + 1
        return f"line {line} has a trailing comma, which JSON does not allow"
    if rest.startswith(("'", "\u201c")):
        return f"line {error.lineno} has other quotes than the straight double ones that JSON needs"
    if not rest.strip():
        return f"it ends on line {error.lineno} before its brackets are closed"
    return f"line {error.lineno}, column {error.colno} is not valid JSON ({error.msg})"


def _check_spelling(data: dict[str, Any]) -> None:
    keys = [(key, key) for key in data]
    for section in ("permissions", "limits"):
        if isinstance(data.get(section), dict):
            keys += [(f"{section}.{key}", key) for key in data[section]]
    for path, key in keys:
        setting = meant(key, in_permissions=path != key and path.startswith("permissions."))
        if setting and (setting != path or "." in key):
            section, dot, name = setting.partition(".")
            right = f'"{name}" inside "{section}"' if dot else f'"{setting}" at the top level'
            raise ValueError(f'"{path}" is no setting, so it would bind nothing; the setting is {right}')


def meant(key: str, in_permissions: bool) -> str | None:
    """Return the budget or rule setting that a key is, or was meant to be."""
    word = re.sub(r"[^a-z]", "", key.lower())
    for name in _RULES if in_permissions else ():
        if _one_slip_apart(word, name):
            return f"permissions.{name}"
    for name in _GUARDS:
        if _one_slip_apart(word, name.lower()) or _one_slip_apart(word + "s", name.lower()):
            return name
    return next((name for name, pattern in _OTHER_NAMES.items() if re.fullmatch(pattern, word)), None)


def _one_slip_apart(word: str, name: str) -> bool:
    """Say whether they are equal but for one letter that is added, missing, wrong or swapped with the next."""
    same = next((at for at, (a, b) in enumerate(zip(word, name, strict=False)) if a != b), min(len(word), len(name)))
    a, b = word[same:], name[same:]
    return a[1:] in (b, b[1:]) or a == b[1:] or a == b[1::-1] + b[2:]
