"""Applying a call's edits to a text, and showing the model what they made of it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from deep_worker.log.text import clean_text
from deep_worker.safety.secrets import mask
from deep_worker.tools.base import ToolError
from deep_worker.tools.files import text
from deep_worker.tools.files.loose_edits import exact_form
from deep_worker.tools.typed import Arguments

_NUMBER = re.compile(r"^ *\d+(\t|$)", re.MULTILINE)
_MAX_ROWS, _MAX_ROW = 40, 200


class Edit(Arguments):
    old_string: str = Field(min_length=1)
    new_string: str
    replace_all: SkipJsonSchema[bool] = False


def apply(content: str, edits: Sequence[Edit], loosely: bool = False) -> tuple[str, int]:
    """Make each edit in the result of the one before. Returns the text and the count of replacements."""
    total = 0
    for number, edit in enumerate(edits, 1):
        old, new = _unnumbered(content, clean_text(edit.old_string), clean_text(edit.new_string))
        if loosely:
            old, new = exact_form(content.replace("\r\n", "\n"), old, new)
        try:
            content, count = text.replace(content, old, new, edit.replace_all)
        except ToolError as error:
            if len(edits) > 1:
                error.args = (f"Nothing was written, since edit {number} of {len(edits)} failed: {error}",)
            raise
        total += count
    return content, total


def append(content: str, lines: str) -> str:
    """Add whole lines, with the line ends that the text has."""
    end = "\r\n" if content.count("\r\n") * 2 > content.count("\n") else "\n"
    if content.removeprefix("\ufeff") and not content.endswith("\n"):
        content += end
    return content + (lines.replace("\r\n", "\n").removesuffix("\n") + "\n").replace("\n", end)


def _unnumbered(content: str, old: str, new: str) -> tuple[str, str]:
    """Take read_file's line numbers off both strings, if only then `old` is in the file."""
    plain, given = content.replace("\r\n", "\n").removeprefix("\ufeff"), old.replace("\r\n", "\n")
    if "\t" not in given or given in plain:
        return old, new
    bare = _NUMBER.sub("", given)
    # The text must start a line, or a wrong number in a table's first column would select another row.
    found = f"\n{bare}" in f"\n{plain}" if _NUMBER.match(given) else bare in plain
    if not (found and bare.strip()):
        return old, new
    return bare, re.sub(r"(?m)^ *\d+\t", "", new)


def changed_lines(diff: str) -> str:
    """Return the new side of a diff, numbered as read_file would."""
    rows: list[str] = []
    number = 0
    for line in clean_text(mask(diff)).split("\n")[2:]:  # masked before it is cut, since a cut could leave half a key
        if hunk := re.match(r"@@ \S+ \+(\d+)", line):
            number = int(hunk[1])
            rows += ["…"] * bool(rows)
        elif line.startswith((" ", "+")):
            rows.append(f"{number}\t{line[1 : _MAX_ROW + 1]}{'…' * (len(line) > _MAX_ROW + 1)}")
            number += 1
    more = ["[More has changed. Use read_file to see it.]"] * (len(rows) > _MAX_ROWS)
    return "\n".join(rows[:_MAX_ROWS] + more)
