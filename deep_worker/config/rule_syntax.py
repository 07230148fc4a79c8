"""The syntax of a permission rule. `safety.rules.check_rules` has the checks that depend on the tools."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

MAX_CHARS = 2000
_TOKEN = r"""(?s)\s*(?:\d(?=>))?(>>?|(?:\\.|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\s\\'"<>|&;()`])+)"""


def tool_key(name: str) -> str:
    return name.lower().replace(".", "__")


def for_workspace(rule: str, folder: str) -> str:
    """Spell a saved allow rule that holds in one workspace, as in `"/home/me/app": execute(ls)`."""
    return f"{json.dumps(folder)}: {rule}"


def in_workspace(saved: Iterable[str], folder: str) -> list[str]:
    """Return the rules that hold in a workspace: its own, and those that name none."""
    rules = (text.removeprefix(for_workspace("", folder)) for text in saved)
    return [rule for rule in rules if not rule.startswith('"')]


def split_rule(text: str) -> tuple[str, str]:
    """Return the glob for the tool's name and the pattern, which is empty for "every call". Raises ValueError."""
    if len(text) > MAX_CHARS:
        raise ValueError(f"a rule has at most {MAX_CHARS:,} characters; shorten it with *")
    if not (match := re.fullmatch(r"([\w.*?-]+)\s*(?:\((.*)\))?", text.strip(), re.DOTALL)):
        raise ValueError(f"{text!r} is not one rule. Write TOOL or TOOL(pattern), such as 'execute(git status*)'")
    pattern = (match[2] or "").strip()
    if match[2] is not None and not pattern:
        raise ValueError(f"{text!r} has an empty pattern. For every call, write {match[1]}")
    return match[1], "" if pattern == "*" else pattern


def listed_rules(text: str) -> list[str]:
    """Split `A,B(x,y)` at the commas outside parentheses. Unless every part is a rule, the text stays whole."""
    parts, depth, start = [], 0, 0
    for found in re.finditer(r"\\.|[(),]", text):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if found[0] == "," and not depth:
            parts.append(text[start : found.start()])
            start = found.end()
    parts = [part for part in (*parts, text[start:]) if part.strip()]
    try:
        for part in parts:
            split_rule(part)
    except ValueError:
        return [text]
    return parts or [text]


def command_tokens(pattern: str) -> list[str]:
    """Split a command pattern into its words, still quoted, and its `>` and `>>`. Raises ValueError."""
    tokens, at = [], 0
    while match := re.compile(_TOKEN).match(pattern, at):
        tokens.append(match[1])
        at = match.end()
    if at < len(pattern) or not tokens or tokens[-1].startswith(">"):
        raise ValueError(
            f"{pattern!r} is not one simple command. Each part of a command is judged alone, so write a rule "
            "for each. Close every quote, and quote any of < | & ; ( ) ` that is plain text"
        )
    return tokens
