"""The core tools as a small model sees them.

Such a model fills every optional argument with a guess, and chooses a tool by the words of its description. So it is
offered few arguments, and is told what each tool is for. A call with any other argument still works.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from deep_worker.log.entries import ToolSpec

# Each row has the description, in which {} is the usual one, and the arguments. The tools are listed in this order.
SIMPLE: dict[str, tuple[str, tuple[str, ...]]] = {
    "execute": ("{} Use it to run, move, copy, delete, count, sort or append.", ("command", "timeout")),
    "grep": ("Search inside all files for one word. Use it to find where something is.", ("pattern",)),
    "read_file": ("Show a file, with line numbers that are not part of it.", ("file_path", "offset")),
    "write_file": ("Create a new file.", ("file_path", "content")),
    "edit_file": (
        "Replace a piece of a file. Read the file first, and copy old_string exactly from it.",
        ("file_path", "old_string", "new_string", "replace_all"),
    ),
    "ls": ("List the names in a folder.", ("path",)),
}


def simplified(spec: ToolSpec) -> ToolSpec:
    description, names = SIMPLE[spec.name]
    properties = {name: {"type": spec.schema["properties"][name]["type"]} for name in names}
    schema = spec.schema | {"properties": properties}
    return replace(spec, description=description.format(spec.description), schema=schema)


def only_creates(offered: Iterable[ToolSpec]) -> bool:
    """Say whether write_file was offered in its simple form, in which it must not erase what a file holds."""
    return any(spec.name == "write_file" and spec.description == SIMPLE["write_file"][0] for spec in offered)
