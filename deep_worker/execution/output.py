"""Shortening long output for the model, and reading the guard's note in it."""

import re

ENDED = "deep-worker ended this command: "  # begins that note


def excerpt(head: str, tail: str, note: str, limit: int) -> str:
    """Join the start of `head`, a note and the end of `tail` in `limit` characters."""
    marker = f"\n[{note}]\n"
    space = limit - len(marker)
    if space < 2:
        return marker.strip()[-limit:]
    return head[: space - space // 2] + marker + tail[-(space // 2) :]


def why_ended(output: str) -> str:
    """Return the guard's reason, if it ended the command that printed this."""
    found = re.search(rf"^\[{ENDED}(.{{1,2000}})\]$", output, re.MULTILINE)
    return found[1] if found else ""
