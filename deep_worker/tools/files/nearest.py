"""Finding the text that a failed edit probably meant."""

from __future__ import annotations

import unicodedata
from bisect import bisect_right
from difflib import SequenceMatcher
from itertools import accumulate

from deep_worker.log.text import clean_text
from deep_worker.pacing import give_way
from deep_worker.safety.secrets import MASK, mask

_PLAIN = str.maketrans("‘’‚‛“”„‟‐‑–—−", "''''\"\"\"\"-----", "\u00ad\u200b\u200c\u200d\u2060\ufeff")
_MAX_SHOWN = 3000
_MAX_SEARCHED = 2_000_000  # characters in which merely similar text is sought
_MIN_LIKENESS = 0.45


def explain_miss(text: str, old: str) -> str:
    """Say how the file differs from `old`, and quote it."""
    if MASK in old:
        return f"{MASK} stands for a key. Edit the text on either side of it."
    lines = clean_text(mask(text)).split("\n")  # masked before it is cut, since a cut could leave half a key
    folded = [_fold(line) for line in lines]
    found = _same(folded, _fold(old))
    cause = "Only whitespace, quotes, dashes or the form of a character differ. " if found else ""
    if not (found := found or _similar(folded, old)):
        return "Nothing like it is there. Read the file and copy the text exactly."
    quoted = _around("\n".join(lines[found.start : found.stop]), old)
    return f"{cause}Copy from the nearest text, at line {found.start + 1}:\n{quoted}"


def _fold(text: str) -> str:
    give_way()
    return "".join((text if text.isascii() else unicodedata.normalize("NFKD", text).translate(_PLAIN)).split())


def _same(lines: list[str], wanted: str) -> range | None:
    if not wanted or (at := "".join(lines).find(wanted)) < 0:
        return None
    ends = list(accumulate(map(len, lines)))
    return range(bisect_right(ends, at), bisect_right(ends, at + len(wanted) - 1) + 1)


def _similar(lines: list[str], old: str) -> range | None:
    """Return the run of lines that shares the most triples of characters with `old`. The time is linear."""
    wanted = [_triples(_fold(line)) for line in old.strip().split("\n")]
    every, size = set[str]().union(*wanted), sum(map(len, wanted))
    if not size:
        return None
    shared, other = [0], [0]
    for line in lines[: bisect_right(list(accumulate(len(line) + 1 for line in lines)), _MAX_SEARCHED)]:
        give_way()
        triples = _triples(line)
        common = len(triples & every)
        shared.append(shared[-1] + common)
        other.append(other[-1] + len(triples) - common)
    count = min(len(wanted), len(shared) - 1)

    def likeness(start: int) -> float:
        give_way()
        # Other text weighs little, since `old` may be a small part of a line.
        return min(shared[start + count] - shared[start], size) / (size + (other[start + count] - other[start]) / 10)

    best = max(range(len(shared) - count), key=likeness)
    return range(best, best + count) if likeness(best) >= _MIN_LIKENESS else None


def _triples(text: str) -> set[str]:
    return {text[n : n + 3].lower() for n in range(len(text) - 2)}


def _around(text: str, old: str) -> str:
    if len(text) <= _MAX_SHOWN:
        return text
    at = SequenceMatcher(None, text[:200_000], old[:100]).find_longest_match().a
    start = max(at - 200, 0)
    return f"{text[start : start + _MAX_SHOWN]}\n[This is only a part. Use read_file for the rest.]"
