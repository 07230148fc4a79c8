"""What to offer when grep finds nothing."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import islice

import regex

from deep_worker.tools.files.matches import Match
from deep_worker.tools.files.walk import MATCH_SECONDS

_GLOB = re.compile(r"(?=.*(\*\.[\w{*]|\*\*|^\*|/\*$))[\w./*?{},-]+")
_SYNTAX = re.compile(r"\\[a-zA-Z]|\(\?\w*[:)]|\[[^\]]*\]|\{[\d,]*\}")
_FILLERS = {"the", "and", "for", "with", "that", "this", "are", "was", "from", "what", "which"}
_MAX_WORDS, _MAX_WEIGHED, _MAX_SHOWN = 12, 5000, 5


def looks_like_glob(pattern: str) -> bool:
    return bool(_GLOB.fullmatch(pattern))


def near_misses(pattern: regex.Pattern[str], search: Callable[[regex.Pattern[str]], Iterator[Match]]) -> list[str]:
    """Return the few lines that match in another case, or else hold the most words of the pattern."""
    any_case = regex.compile(pattern.pattern, pattern.flags | regex.IGNORECASE)
    if found := [match.row for match in islice(search(any_case), _MAX_WEIGHED)]:
        return _listed("in another case", found)
    if not (words := _words(pattern.pattern)):
        return []
    each = [regex.compile(word, regex.IGNORECASE) for word in words]
    candidates = islice(search(regex.compile("|".join(words), regex.IGNORECASE)), _MAX_WEIGHED)
    weighed = ((sum(bool(w.search(m.line, timeout=MATCH_SECONDS)) for w in each), m.row) for m in candidates)
    best = sorted(weighed, key=lambda pair: -pair[0])
    found = [row for count, row in best if 2 * count >= len(words)]
    return _listed("with some of its words", found) if found else []


def _listed(how: str, rows: list[str]) -> list[str]:
    total = f"[{'At least ' * (len(rows) == _MAX_WEIGHED)}{len(rows)} such lines in all.]"
    return [f"Near misses, {how}:", *rows[:_MAX_SHOWN], *[total] * (len(rows) > _MAX_SHOWN)]


def _words(pattern: str) -> list[str]:
    """Split a phrase, a snake_case name or a camelCase name."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _SYNTAX.sub(" ", pattern)).lower()
    return [word for word in dict.fromkeys(re.findall(r"[^\W_]{3,}", spaced)) if word not in _FILLERS][:_MAX_WORDS]
