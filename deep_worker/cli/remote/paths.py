"""Notes for a user who may take a path for one of this machine, though every path is the server's."""

from __future__ import annotations

import os
from itertools import pairwise, takewhile

_READ_A_FILE = ("--attach", "--output-schema", "--mcp-config", "--hooks", "--system-prompt")


def before(host: str, argv: list[str]) -> list[str]:
    """Name each file that is also here, since the server's may be absent or differ."""
    return [
        f"{flag} reads {path} on {host}, not the file of that name on this machine. To use this one, copy it there."
        for flag, value in _flags(argv)
        if flag in _READ_A_FILE and (flag != "--system-prompt" or value.startswith("@"))
        if os.path.isfile(path := value.removeprefix("@") if flag == "--system-prompt" else value)
    ]


def after(host: str, argv: list[str], to_terminal: bool) -> list[str]:
    """Say where a `dwcli` command that succeeded left what it wrote."""
    if "--help" in argv or "-h" in argv:
        return []
    if argv[:1] == ["backup"]:
        return [f"The backup is on {host}, not on this machine."]
    if argv[:1] == ["export"]:
        flags = dict(_flags(argv))
        kind, output = flags.get("--as", "").lower(), flags.get("-o", flags.get("--output", "-"))
        if kind == "wdagent":
            return [f"The folder is on {host}, not on this machine."]
        if output != "-" or (kind == "pdf" and to_terminal):
            return [f"The file is on {host}. To save it on this machine, use `> FILE` with no -o."]
    return []


def _flags(argv: list[str]) -> list[tuple[str, str]]:
    """Pair each flag with the word that would be its value."""
    pairs = pairwise([*takewhile("--".__ne__, argv), ""])
    return [word.partition("=")[::2] if "=" in word else (word, then) for word, then in pairs if word.startswith("-")]
