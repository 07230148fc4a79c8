"""Edits by a small model, which seldom copies the line breaks and quotes of a text as they are."""

from __future__ import annotations

import re
from itertools import islice

from deep_worker.tools.files.text import shared_start

_QUOTES = "'\"‘’“”"
_SAME_QUOTE = str.maketrans(dict.fromkeys(_QUOTES, '"'))
_MIN_CHARS, _MAX_CHARS = 4, 2000  # less could match by chance, and more makes the search slow


def exact_form(text: str, old: str, new: str) -> tuple[str, str]:
    """Respell an edit for the one place that differs from `old` only in whitespace and quotes, if there is one.

    What `old` and `new` share at either end keeps the file's spelling, so only the change itself comes from the model.
    """
    if old in text:
        return old, new
    # Such a model also wraps both strings in a stray brace or quote, so one shared mark at either end may go.
    lead, trail = (int(old[end] == new[end] and not old[end].isalnum()) for end in (slice(1), slice(-1, None)))
    for start, end in dict.fromkeys([(0, 0), (lead, 0), (0, trail), (lead, trail)]):
        if found := _respelt(text, old[start : len(old) - end], new[start : len(new) - end]):
            return found
    return old, new


def _respelt(text: str, old: str, new: str) -> tuple[str, str] | None:
    before, after = _folded(old), _folded(new)
    if before == after or not _MIN_CHARS <= len(before) <= _MAX_CHARS:
        return None
    pattern = r"\s*+".join(f"[{_QUOTES}]" if char == '"' else re.escape(char) for char in before)
    if len(found := list(islice(re.finditer(pattern, text), 2))) != 1:
        return None
    real, new = found[0][0], new.strip()
    head = shared_start(before, after)
    tail = shared_start(before[head:][::-1], after[head:][::-1])
    (start, end), (first, last) = _middle(real, head, tail), _middle(new, head, tail)
    had, change = real[start:end], new[first:last]
    if had.strip() and change.strip():  # the line breaks around the change are the file's, unless the model gave some
        lead, trail = had[: -len(had.lstrip())], had[len(had.rstrip()) :]
        if "\n" in lead and not change.lstrip(" \t").startswith("\n"):
            change = lead + change.lstrip()
        if "\n" in trail and not change.rstrip(" \t").endswith("\n"):
            change = change.rstrip() + trail
    return real, real[:start] + change + real[end:]


def _folded(text: str) -> str:
    return "".join(text.translate(_SAME_QUOTE).split())


def _middle(text: str, head: int, tail: int) -> tuple[int, int]:
    """Return the span that is left without the first `head` and the last `tail` characters that are not whitespace."""
    places = [at for at, char in enumerate(text) if not char.isspace()]
    return places[head - 1] + 1 if head else 0, places[-tail] if tail else len(text)
