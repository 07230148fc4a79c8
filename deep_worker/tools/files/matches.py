"""The lines of one file that match a pattern, with the lines around them."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import regex

from deep_worker.safety.secret_files import is_private_key
from deep_worker.safety.secrets import mask
from deep_worker.tools.base import ToolError
from deep_worker.tools.files import walk
from deep_worker.tools.files.opening import SNIFF, open_regular
from deep_worker.tools.limits import Deadline

SECRET = "may hold secrets. To search one, give it as `path`"
# In ripgrep's syntax: every file for which `_blocks` raises Skipped holds one of these.
MAY_BE_SKIPPED = r"PRIVATE KEY|%PDF-|\xff\xfe|\xfe\xff|\x00"
NOT_UTF8 = r"(?m)[\xc0-\xff]([^\x80-\xbf\n]|$)"  # for ripgrep too: the first byte of a character, with no second
_OLD_ENCODING = "not UTF-8, so only ASCII can match. Put . in the pattern for each other letter"
_PDF = "in PDF format. Read it with read_file, or use execute with pdftotext"
_OFFICE = "in an office format. Use execute with a program that can read it"
_OFFICE_NAME = re.compile(r"\.(docx?|xlsx?|pptx?|od[tsp])\Z", re.IGNORECASE)
_WIDE = "UTF-16 or UTF-32 text. Convert it to UTF-8 first, as with iconv"
_BLOCK = 1 << 18
_MAX_LINE = 1 << 23  # a longer line is searched in pieces
_SHOWN = 400  # characters of a line
# A pattern with none of these cannot match across lines, so a whole block can be ruled out with one search.
_SEES_PAST_A_LINE = re.compile(r"\[\^|\[:|\\[sWDAZzGpPRXn]|\(\?(?!:|i\))")


class Skipped(Exception):
    """A search cannot tell whether this file matches, and tells the model why."""


@dataclass(slots=True)
class Match:
    shown: str  # the file
    line: str
    row: str
    before: list[str]
    after: list[str] = field(default_factory=list)


def matches_in(
    path: str, shown: str, pattern: regex.Pattern[str], around: int, deadline: Deadline, named: bool
) -> Iterator[Match]:
    """Yield each match with up to `around` rows on either side. No line is given twice."""
    by_block = not _SEES_PAST_A_LINE.search(pattern.pattern)
    earlier: deque[tuple[int, str]] = deque(maxlen=around)
    held: Match | None = None  # it still lacks rows after it
    is_blind = is_found = False
    for first, block, data in _blocks(path, shown, deadline, named):
        is_blind = is_blind or (not pattern.pattern.isascii() and bool(re.search(NOT_UTF8.encode(), data)))
        if by_block and not held and not pattern.search(block, concurrent=True, timeout=walk.MATCH_SECONDS):
            if around:
                earlier.extend(enumerate(block.split("\n"), first))
            continue
        for number, line in enumerate(block.split("\n"), first):
            deadline.check()
            if found := pattern.search(line, concurrent=True, timeout=walk.MATCH_SECONDS):
                if held:
                    yield held
                before = [f"{shown}-{n}-{_cut(text)}" for n, text in earlier]
                held = Match(shown, line, f"{shown}:{number}:{_cut(line, found.start())}", before)
                earlier.clear()
                is_found = True
            elif held:
                held.after.append(f"{shown}-{number}-{_cut(line)}")
            else:
                earlier.append((number, line))
            if held and len(held.after) == around:
                yield held
                held = None
    if held:
        yield held
    if is_blind and not is_found:
        raise Skipped(_OLD_ENCODING)


def _blocks(path: str, shown: str, deadline: Deadline, named: bool) -> Iterator[tuple[int, str, bytes]]:
    """Yield runs of whole lines, each with the number of its first and with its bytes."""
    first, encoding = 1, "utf-8-sig"
    with open_regular(path, shown) as file:
        start = file.read(SNIFF)
        if not named and is_private_key(start):
            raise Skipped(SECRET)
        if why := _unsearchable(start, shown):
            raise ToolError(f"{shown} is {why}.") if named else Skipped(why)
        if b"\0" in start and not named:
            return
        file.seek(0)
        while data := file.read(_BLOCK) + file.readline(_MAX_LINE):
            deadline.check()
            block = data.decode(encoding, "replace").replace("\r\n", "\n")
            yield first, block.removesuffix("\n"), data
            first, encoding = first + block.count("\n"), "utf-8"


def _unsearchable(start: bytes, name: str) -> str:
    """Say what a file is if it holds text that a search of its bytes would miss."""
    if start.startswith((b"\xff\xfe", b"\xfe\xff")) or _is_bare_utf16(start):
        return _WIDE
    if start.startswith(b"%PDF-"):
        return _PDF
    return _OFFICE if b"\0" in start and _OFFICE_NAME.search(name) else ""


def _cut(line: str, near: int = 0) -> str:
    if len(line) > _SHOWN:  # masked before it is cut, since a cut could leave half a key
        line, near = mask(line), len(mask(line[:near]))
    at = max(near - _SHOWN // 4, 0) if len(line) > _SHOWN else 0
    return "…" * (at > 0) + line[at : at + _SHOWN] + "…" * (len(line) > at + _SHOWN)


def _is_bare_utf16(start: bytes) -> bool:
    """Recognise UTF-16 with no BOM, in which every other byte of Latin text is zero."""
    return bool(re.match(rb"\0?(?:[\t\n\r -~]\0){4}", start)) and b"\0\0" not in start
