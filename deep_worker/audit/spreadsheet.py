"""The audit as CSV, in which text stays text when a spreadsheet opens it."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterable
from typing import Any, TextIO

from deep_worker.audit.rows import Row
from deep_worker.log.audit import TouchedFile

# Excel's limits for a cell. It counts a character beyond the basic plane as two.
MAX_UNITS, MAX_LINE_FEEDS = 32_767, 253
_CUT = "… [cut; --format jsonl has all of it]"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SIGN = r"[=+\-@\uff1d\uff0b\uff0d\uff20]"
_NEEDS_MARK = re.compile(rf"\s*({_SIGN}|['#\"]|(true|false)\s*$)", re.I)
# Where lists are separated by semicolons, a spreadsheet ignores these quotes and starts a cell at each such place.
_INNER_FORMULA = re.compile(rf"(?<=[;\t\n])(?=[ \"]*{_SIGN})")
_MONTHS = "january february march april may june july august september october november december"
# The letters that a number, a date or a time may hold.
_IN_VALUES = {"e", "t", "z", "a", "p", "am", "pm", "sept", *_MONTHS.split(), *(name[:3] for name in _MONTHS.split())}


def write_csv(rows: Iterable[dict[str, Any]], file: TextIO) -> None:
    file.write("\ufeff")  # without a byte order mark, Excel does not read it as UTF-8
    writer = csv.writer(file)
    writer.writerow(Row.__slots__)
    for row in rows:
        writer.writerow([row[name] if name == "time" else _cell(name, row[name]) for name in Row.__slots__])


def _cell(name: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float):
        return f"{value:.10f}".rstrip("0").rstrip(".")
    if name == "files":
        return as_text("\n".join(map(described, value)))
    return as_text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def described(file: TouchedFile) -> str:
    path = file["path"] if file["path"].isprintable() else repr(file["path"])
    return f"{path} ({file['status']}{', unsure' * file['unsure']})"


def as_text(text: str) -> str:
    """Put an apostrophe before what would be read as a formula, a number or a date, and fit the text into a cell."""
    text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text[: MAX_UNITS + 1])
    is_value = re.search(r"\d", text) and _IN_VALUES.issuperset(re.findall(r"[^\W\d_]+", text.lower()))
    text = "'" * bool(is_value or _NEEDS_MARK.match(text)) + _INNER_FORMULA.sub("'", text)
    units = text.encode("utf-16-le")
    if len(units) <= 2 * MAX_UNITS and text.count("\n") <= MAX_LINE_FEEDS:
        return text
    kept = units[: 2 * (MAX_UNITS - len(_CUT))].decode("utf-16-le", "ignore")
    return "\n".join(kept.split("\n")[: MAX_LINE_FEEDS + 1]) + _CUT
