"""The core tools as a small model sees them.

Such a model fills every optional argument with a guess, and chooses a tool by the words of its description. So it is
offered few arguments, and is told what each tool is for. A call with any other argument still works.
"""

from __future__ import annotations

from dataclasses import replace

from deep_worker.log.parts import ToolSpec

# Each row has the description, in which {} is the usual one, and the arguments. The tools are listed in this order.
SIMPLE: dict[str, tuple[str, tuple[str, ...]]] = {
    "execute": ("{} Use it to run, move, copy, delete, count or sort.", ("command", "timeout")),
    "grep": ("Search inside all files for one word. Use it to find where something is.", ("pattern",)),
    "read_file": ("Show a file, with line numbers that are not part of it.", ("file_path", "offset")),
    "write_file": ("Create a new file.", ("file_path", "content")),
    "edit_file": (
        "Replace a few words in a file that you have read. Keep old_string short, within one line.",
        ("file_path", "old_string", "new_string", "replace_all"),
    ),
    "append_file": ("Add new lines to the end of a file, and keep what it holds.", ("file_path", "content")),
    "ls": ("List the names in a folder.", ("path",)),
}


def simplified(spec: ToolSpec) -> ToolSpec:
    description, names = SIMPLE[spec.name]
    properties = {name: {"type": spec.schema["properties"][name]["type"]} for name in names}
    schema = spec.schema | {"properties": properties}
    return replace(spec, description=description.format(spec.description), schema=schema)
