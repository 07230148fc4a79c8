"""Changes to text that leave its line ends alone, and their diffs."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence

from deep_worker.tools.base import ToolError

MAX_FILE_BYTES = 20_000_000
_BOM = "\ufeff"
_CONTEXT = 3
_MAX_COMPARED = 2000  # difflib is quadratic, so more changed lines than this show as one block


class NoMatch(ToolError):
    """Its message quotes nothing of the file, so the model may get it before an approval."""

    REMEDY = "Read the file and copy the text exactly."

    def __init__(self, text: str, old: str) -> None:
        super().__init__(f"old_string is not in the file. {self.REMEDY}")
        self.text, self.old = text, old


def not_utf8(shown: str) -> str:
    return f"{shown} is not UTF-8 (it may be Windows-1252 or another older encoding)"


def replace(text: str, old: str, new: str, every: bool) -> tuple[str, int]:
    """Replace `old`, whichever line ends either side has. Returns the text and the count."""
    plain, old, new = (part.replace("\r\n", "\n") for part in (text, old, new))
    if old == new:
        raise ToolError("old_string and new_string are the same, so nothing would change.")
    first = plain.find(old)
    if first < 0:
        raise NoMatch(plain, old)
    if not every and plain.find(old, first + 1) >= 0:
        raise ToolError(
            f"old_string occurs {max(plain.count(old), 2)} times. "
            "Add surrounding lines to make it unique, or set replace_all."
        )
    if len(text) + plain.count(old) * (len(new) - len(old)) > MAX_FILE_BYTES:
        raise ToolError(f"The edit would make the file larger than {MAX_FILE_BYTES:,} bytes. Use execute.")
    if len(plain) == len(text):
        return text.replace(old, new), text.count(old)

    # What the two strings share at either end only locates the edit, and keeps its own line ends.
    before = old[: shared_start(old, new)].count("\n")
    shared = old[len(old) - shared_start(old[::-1], new[::-1]) :].count("\n")
    had, needs = old.count("\n"), new.count("\n")
    after = min(shared, had - before, needs - before)
    last = max(had - after - 1, 0)  # added lines end as the last replaced one did
    ends = re.findall(r"\r?\n", text)
    pieces = plain.split(old)
    kept: list[str] = []
    at = 0
    for piece in pieces[:-1]:
        start = at + piece.count("\n")
        kept += ends[at:start]
        kept += [ends[min(start + min(n, last), len(ends) - 1)] for n in range(needs - after)]
        at = start + had - after
        kept += ends[at : at + after]
        at += after
    kept += [*ends[at:], ""]
    lines = new.join(pieces).split("\n")
    return "".join(line + end for line, end in zip(lines, kept, strict=True)), len(pieces) - 1


def in_style_of(old: str, new: str) -> str:
    """Give new content the BOM of the old, and its CRLF line ends unless the new content has some already."""
    if "\r\n" not in new and old.count("\r\n") * 2 > old.count("\n"):
        new = new.replace("\n", "\r\n")
    return _BOM + new.removeprefix(_BOM) if old.startswith(_BOM) else new


def diff(old: str, new: str, name: str, limit: int) -> str:
    """Return a unified diff for people to read, of at most `limit` characters."""
    a, b = (re.findall(r"[^\n]*\n|[^\n]+", text.replace("\r\n", "\n")) for text in (old, new))
    if a == b:
        return ""
    start = max(shared_start(a, b) - _CONTEXT, 0)
    a, b = a[start:], b[start:]
    end = max(shared_start(a[::-1], b[::-1]) - _CONTEXT, 0)
    a, b = a[: len(a) - end], b[: len(b) - end]
    if min(len(a), len(b)) <= _MAX_COMPARED:
        rows = list(difflib.unified_diff(a, b, n=_CONTEXT))[2:]
    elif len(a) == len(b):
        changed = [n for n in range(len(a)) if a[n] != b[n]][:limit]
        rows = [row for n in changed for row in (f"@@ -{n + 1} +{n + 1} @@\n", "-" + a[n], "+" + b[n])]
    else:
        rows = [f"@@ -1,{len(a)} +1,{len(b)} @@\n", *("-" + x for x in a[:limit]), *("+" + x for x in b[:limit])]
    text = f"--- a/{name}\n+++ b/{name}\n"
    for row in rows:
        if row.startswith("@@"):
            row = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), row)
        text += row if row.endswith("\n") else row + "\n\\ No newline at end of file\n"
        if len(text) > limit:
            note = "\n[The rest of the diff is not shown.]\n"
            return text[: limit - len(note)] + note
    return text


def shared_start(a: Sequence[str], b: Sequence[str]) -> int:
    """Return the length of the common prefix."""
    return next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
