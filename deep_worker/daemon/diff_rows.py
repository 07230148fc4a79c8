"""One file's patch as the numbered rows that the dashboard draws."""

from __future__ import annotations

import re
from typing import NamedTuple

MAX_LINE_CHARS = 2000  # a minified file is one line of megabytes

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
_NOTES = {
    "GIT binary patch": "Not shown: it is not text.",
    "new mode 100755": "It is now executable.",
    "new mode 100644": "It is no longer executable.",
    "new file mode 100755": "It is executable.",
    "new file mode 120000": "It is a symbolic link.",
}


class Row(NamedTuple):
    sign: str  # `+`, `-`, a space, `@` for the head of a hunk, or `\` for a remark on the row before
    old: int | None
    new: int | None
    text: str


def parse(patch: bytes) -> tuple[list[Row], list[str]]:
    """Return the rows, and notes on what the headers say. Binary content is dropped: keys in it are not masked."""
    rows, notes = [], []
    old, new, in_hunk = 0, 0, False
    for line in patch.decode(errors="replace").split("\n"):
        sign = line[:1]
        if hunk := _HUNK.match(line):
            old, new, in_hunk = int(hunk[1]), int(hunk[2]), True
            rows.append(Row("@", None, None, line))
        elif in_hunk and sign == "\\":
            rows.append(Row(sign, None, None, "No newline at the end of the file"))
        elif in_hunk and sign in ("+", "-", " "):
            rows.append(Row(sign, None if sign == "+" else old, None if sign == "-" else new, line[1:]))
            old, new = old + (sign != "+"), new + (sign != "-")
        else:
            in_hunk = False
            notes += [_NOTES[line]] if line in _NOTES else []
    return rows, notes


def clipped(rows: list[Row]) -> list[Row]:
    """Cut the longest lines short, each with a remark that says so."""
    shown = []
    for row in rows:
        shown.append(row._replace(text=row.text[:MAX_LINE_CHARS]))
        if (more := len(row.text) - MAX_LINE_CHARS) > 0:
            shown.append(Row("\\", None, None, f"That line goes on; {more:,} of its characters are not shown"))
    return shown
