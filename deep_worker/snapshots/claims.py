"""The files that a word of a command may stand for."""

from __future__ import annotations

import os
import re
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from deep_worker.safety.shell.words import Word

When = Literal["start", "end", "any"]
_EXPANSION = re.compile(r"\$\w+|\$\{[^}]*\}|\$\(.*\)|`.*`|\{[^}]*\}|^~", re.DOTALL)


class Claim(NamedTuple):
    pattern: str  # for a path or one of its folders. A relative one may start in any folder, since a command can `cd`
    when: When
    status: str = ""  # the only kind of change that it explains, if there is one

    def covers(self, path: str, status: str) -> bool:
        if _is_plain(self.pattern):  # a command can name thousands of files, and each pattern must be compiled
            return self.status in ("", status) and f"/{self.pattern.lstrip('/')}/" in f"{path}/"
        pattern = self.pattern if self.pattern.startswith("/") else f"*/{self.pattern}"
        return self.status in ("", status) and (fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*"))


def pattern_of(word: Word) -> str:
    text = re.sub(r"[*?[]", r"[\g<0>]", word.text) if word.literal else _EXPANSION.sub("*", word.text[:4096])
    text = text.partition("\0")[0]  # as the shell does
    path = os.path.realpath(text) if text.startswith("/") else re.sub(r"^(\.\./)+", "", os.path.normpath(text))
    return "*" if path in (".", "..") else path


def _is_plain(pattern: str) -> bool:
    return "*" not in pattern and "?" not in pattern and "[" not in pattern
