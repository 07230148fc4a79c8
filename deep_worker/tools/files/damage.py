"""Refusing the changes with which a small model would ruin a file."""

from __future__ import annotations

import ast
import json
import re
from collections import Counter
from collections.abc import Callable
from pathlib import PurePath

from deep_worker.tools.base import ToolError


def _parse_toml(text: str) -> object:
    import tomllib

    return tomllib.loads(text)


_PARSERS: dict[str, Callable[[str], object]] = {".py": ast.parse, ".json": json.loads, ".toml": _parse_toml}
_MAX_PARSED = 500_000  # characters; a parser holds up the whole process while it runs


def require_lines_kept(old: str, new: str, shown: str) -> None:
    """A line may change, but not vanish. It has vanished if none of the words that only it had is left."""
    lines = [set(re.findall(r"\w+", line)) for line in old.splitlines()]
    counts, kept = Counter(word for words in lines for word in words), set(re.findall(r"\w+", new))
    own = ({word for word in words if counts[word] == 1} or words for words in lines)
    shrunk = 2 * len("".join(new.split())) < len("".join(old.split()))
    if any(words and not words & kept for words in own) or shrunk or _shares_no_line(old, new):
        raise ToolError(
            f"Nothing was written, since that would erase text that {shown} holds. "
            "To change a part, read the file and use edit_file. To add to its end, use append_file."
        )


def _shares_no_line(old: str, new: str) -> bool:
    """Another function has the same keywords as the one that it would replace, but none of its lines."""
    before, after = ({"".join(line.split()) for line in text.splitlines()} - {""} for text in (old, new))
    return len(before) > 1 and before.isdisjoint(after)


def require_syntax_kept(old: str, new: str, shown: str) -> None:
    if old.strip() and (fault := _fault(new, shown)) and not _fault(old, shown):
        raise ToolError(
            f"Nothing was written, since {shown} would no longer parse: {fault}. "
            "Use edit_file, and replace only the few characters that must change."
        )


def _fault(text: str, name: str) -> str:
    if (parse := _PARSERS.get(PurePath(name).suffix.lower())) and len(text) <= _MAX_PARSED:
        try:
            parse(text.removeprefix("\ufeff"))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return str(error).replace("<unknown>, ", "") or "it nests too deeply"
    return ""
