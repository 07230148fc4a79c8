"""Putting a command's arguments into its template, as Claude Code does."""

from __future__ import annotations

import io
import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

_PLACEHOLDER = re.compile(r"(\\?)\$(?:ARGUMENTS\[([0-9]{1,4})\]|([0-9]{1,4})(?!\w)|(ARGUMENTS|\w+)|\{(\w+)\})")


class Word(NamedTuple):
    value: str  # without its quotes
    typed: str  # as it stands in the text, with the blanks around it


CALL = re.compile(r"\s*/(\w[^\s/]{0,199})(?:\s+(.*))?", re.DOTALL)


def may_be_command(text: str) -> bool:
    return bool(CALL.fullmatch(text))


def split(text: str) -> list[Word]:
    """Split at blanks outside quotes. A backslash and a # are ordinary characters."""
    lexer = shlex.shlex(stream := io.StringIO(text), posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    # An apostrophe inside a word opens no quote.
    lexer.quotes = '"' if re.search(r"\w'\w", text) else "\"'"
    try:
        ends = [(word, stream.tell()) for word in lexer]
    except ValueError:  # a quote is never closed
        ends = [(found[1], found.end()) for found in re.finditer(r"(\S+)\s?", text)]
    return [Word(word, text[start:end]) for (_, start), (word, end) in pairwise([("", 0), *ends])]


class Arguments:
    """Each placeholder is replaced once, so what the user typed is never taken for a placeholder."""

    def __init__(self, typed: str, names: Sequence[str], variables: Mapping[str, str]) -> None:
        self._typed, self._words, self._variables = typed, split(typed), variables
        self._places = {name: at for at, name in enumerate(names)}
        self._unused = set(range(len(self._words)))

    @property
    def left_over(self) -> bool:
        """Whether some argument has had no place in the text so far."""
        return bool(self._unused)

    def fill(self, text: str) -> str:
        return _PLACEHOLDER.sub(self._value, text)

    def _value(self, found: re.Match[str]) -> str:
        escaped, index, name = found[1], found[2] or found[3], found[4]
        if found[5] or not (index or name == "ARGUMENTS" or name in self._places):
            return escaped + self._variables[found[5]] if found[5] in self._variables else found[0]
        if escaped:
            return found[0][1:]
        if name == "ARGUMENTS":
            self._unused.clear()
            return self._typed
        at = int(index) if index else self._places[name]
        self._unused.discard(at)
        if at < len(self._words):
            return self._words[at].value
        return found[0] if index else ""  # `$5` may be a price
