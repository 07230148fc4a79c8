"""Where the user gives `-` in place of a text, the text is read from stdin."""

from __future__ import annotations

import sys

from deep_worker.errors import Refused

MAX_BYTES = 8_000_000


def read_stdin() -> str:
    raw = sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
    if len(raw) > MAX_BYTES:
        raise Refused(f"stdin holds over {MAX_BYTES:,} bytes. Save it as a file, and name that in the task.")
    try:
        text = raw.decode("utf-8-sig")
    except UnicodeError:
        raise Refused("stdin is not UTF-8 text. Convert it, for example with: iconv -t UTF-8") from None
    if "\0" in text:
        raise Refused("stdin holds NUL bytes, so it is binary or UTF-16. Give it as UTF-8 text.")
    return text.replace("\r\n", "\n").strip("\n")
