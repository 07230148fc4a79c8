"""Both commands print with these functions. Results go to stdout, and everything else to stderr."""

from __future__ import annotations

import atexit
import gc
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from deep_worker.config.in_force import config_warning
from deep_worker.config.paths import Home
from deep_worker.errors import DeepWorkerError

# This matches control characters except tab and newline, marks that reorder a line, and lone surrogates.
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_ESCAPE = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[()][0-~]"
_NARROWEST, _WIDEST = 8, 200  # columns
T = TypeVar("T")


def plain(text: str, reveal: bool = False) -> str:
    """Remove whatever could control a terminal. `reveal` spells it out instead, for text that the user approves."""
    if text.isprintable():
        return text
    if reveal:
        return re.sub(_CONTROL, lambda match: ascii(match[0])[1:-1], text)
    return re.sub(f"{_ESCAPE}|{_CONTROL}", "", text)


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(plain(text[: width * 20]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def out(text: str = "") -> None:
    print(plain(text), flush=True)


def note(text: str = "") -> None:
    print(plain(text), file=sys.stderr, flush=True)


def notes(lines: Iterable[str], prefix: str = "") -> None:
    for line in lines:
        note(prefix + line)


def print_result(format: str, data: object, text: str) -> int:
    """Print `data` as JSON or else `text`, as --format asks, and return the exit code of success."""
    if format == "json":
        return print_json(data)
    out(text)
    return 0


def print_listing(format: str, rows: T, show: Callable[[T], None], if_empty: str, problems: Sequence[str] = ()) -> int:
    """Print `rows` as JSON or with `show`, then the problems. Return the exit code, which is 1 if there are any."""
    if format == "json":
        print_json(rows)
    elif rows:
        show(rows)
    elif not problems:
        note(if_empty)
    notes(problems)
    return 1 if problems else 0


def print_json(data: Any, indent: int | None = 2) -> int:
    """Print `data`, and return the exit code of success."""
    # json.dumps escapes all but printable ASCII, so the text is exact and still harmless in a terminal.
    print(json.dumps(data, indent=indent), flush=True)
    return 0


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """On a terminal, the last column is cut to fit the window, unless too little of it would be left."""
    *columns, last = (_cleaned(list(map(str, column))) for column in zip(header, *rows, strict=True))
    padded = list(map(_padded, columns))
    space = (os.get_terminal_size(1).columns if os.isatty(1) else 0) - sum(_width(column[0]) + 2 for column in padded)
    if space >= _NARROWEST:
        last = [_cut(cell, space) for cell in last]
    print("\n".join("  ".join(row).rstrip() for row in zip(*padded, last, strict=True)), flush=True)


# These two look at a whole column first, as a listing may have thousands of cells that need no change.
def _cleaned(column: list[str]) -> list[str]:
    clean = "".join(column).isprintable() and max(map(len, column)) <= _WIDEST
    return column if clean else [one_line(cell, _WIDEST) for cell in column]


def _padded(column: list[str]) -> list[str]:
    widths = list(map(len if "".join(column).isascii() else _width, column))
    widest = max(widths)
    return [cell + " " * (widest - width) for cell, width in zip(column, widths, strict=True)]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return max(wcswidth(text), 0)


def _cut(text: str, space: int) -> str:
    if _width(text) <= space:
        return text
    while _width(text := text[: min(len(text), space) - 1]) >= space:
        pass
    return text + "…"


def in_foreground() -> bool:
    """Tell whether this command may read the terminal on its stdin, and will not be suspended for it."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # it is not the controlling terminal, so reading it cannot suspend us
        return True


def guarded(program: str, command: Callable[[], int]) -> int:
    """Run a command, and turn each way it can end into a message and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    atexit.register(gc.freeze)  # garbage collection at exit would take a tenth of a quick command's time
    try:
        if warning := config_warning(Home()):
            note(f"Warning: {warning}")
        return command()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        message, code = "", 141  # the reader has left, as `head` does
    except DeepWorkerError as error:
        message, code = str(error), error.exit_code
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        message, code = f"{where}{error.strerror or error}.", 1
    # Python flushes stdout when it exits. If writing has just failed, that would fail again.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    try:
        if message:
            note(f"{program}: {message}")
    except OSError:
        os.dup2(1, 2)
    return code
