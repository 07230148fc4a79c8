"""How a permission rule is written. Standard library only, since flags are checked by one-shot commands."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

MAX_CHARS = 2000
FILE_TOOLS = ("read_file", "write_file", "edit_file", "ls", "glob", "grep")
_TAKE_A_PATTERN = ("execute", *FILE_TOOLS, "fetch_url", "send_message_to_agent")
_CLAUDE_CODE = {
    "bash": "execute", "read": "read_file", "write": "write_file", "edit": "edit_file", "webfetch": "fetch_url",
}  # fmt: skip
_TOKEN = re.compile(
    r"""\s*(?:\d(?=>))?(>>?|(?:\\.|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\s\\'"<>|&;()`])+)""", re.DOTALL
)


def tool_key(name: str) -> str:
    return name.lower().replace(".", "__")


def split_rule(text: str) -> tuple[tuple[str, ...], str]:
    """The globs for the tool's name, and the pattern, which is empty for every call. Raises ValueError."""
    if len(text) > MAX_CHARS:
        raise ValueError(f"a rule has at most {MAX_CHARS:,} characters; shorten it with *")
    if not (match := re.fullmatch(r"([\w.*?-]+)\s*(?:\((.*)\))?", text.strip(), re.DOTALL)):
        raise ValueError(f"{text!r} is not one rule. Write TOOL or TOOL(pattern), such as 'execute(git status*)'")
    name, pattern = tool_key(match[1]), (match[2] or "").strip()
    names = (name, _CLAUDE_CODE.get(name) or name.removeprefix("mcp__"))
    if match[2] is None or pattern == "*":
        return names, ""
    if not pattern:
        raise ValueError(f"{text!r} has an empty pattern. For every call, write {match[1]}")
    tools = [tool for tool in _TAKE_A_PATTERN if fnmatchcase(tool, names[1])]
    if not tools:
        raise ValueError(f"{match[1]} takes no pattern. Those that do: {', '.join(_TAKE_A_PATTERN)}")
    if "execute" in tools:
        command_tokens(pattern)
    elif re.search(r"(?<!\\)\)[\s,;]*[\w.*-]+\s*\(", pattern):
        raise ValueError(f"{text!r} is not one rule. Give each by itself, and write a literal ) as \\)")
    elif re.search(r"(?<!\\)\{.*,.*\}", pattern):
        raise ValueError(f"{text!r} has braces, which are not expanded. Write one rule for each choice")
    return names, pattern


def command_tokens(pattern: str) -> list[str]:
    """A command pattern's words, still quoted, and its `>` and `>>`."""
    tokens, at = [], 0
    while match := _TOKEN.match(pattern, at):
        tokens.append(match[1])
        at = match.end()
    if at < len(pattern) or not tokens or tokens[-1].startswith(">"):
        raise ValueError(
            f"{pattern!r} is not one simple command. Each part of a command is judged alone, so write a rule "
            "for each. Close every quote, and quote any of < | & ; ( ) ` that is plain text"
        )
    return tokens
