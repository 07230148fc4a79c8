"""A small model changes or parses files that it has never seen. Such a call becomes a read of that file.

Refusing the call would not do: the model copies its own earlier calls, the refused ones too.
"""

from __future__ import annotations

import re
from contextlib import suppress

from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.errors import Refused
from deep_worker.log.entries import Call, Part, Reply, Thinking
from deep_worker.tools.files.versions import logged_path

_PARSES = re.compile(r"\b(awk|cut|sed|jq)\s")
_MAX_WORDS = 50  # of a command, in which a file's name is sought
_SMALL_BYTES, _FIRST_LINES = 1000, 5  # of a larger file that a command parses, the start shows the layout


def looked_first(parts: list[Part], thread: Thread, runtime: Runtime) -> list[Part]:
    calls = [part for part in parts if isinstance(part, Call)]
    if len(calls) != 1 or "read_file" not in runtime.tools:
        return parts
    call = calls[0]
    for name in _files_needed(call):
        with suppress(Refused, OSError, ValueError):
            path = runtime.workspace.resolve(name)
            if path.is_file() and not thread.known_files.get(logged_path(path)) and not _was_tried(name, thread):
                glance = call.name == "execute" and path.stat().st_size > _SMALL_BYTES
                arguments = {"file_path": name, "limit": _FIRST_LINES} if glance else {"file_path": name}
                return [
                    Thinking("I must see the file first.", {"thought": True}),
                    Call(call.id, "read_file", arguments),
                ]
    return parts


def _files_needed(call: Call) -> list[str]:
    if call.name in ("edit_file", "write_file") and isinstance(name := call.arguments.get("file_path"), str):
        return [name]
    if call.name == "execute" and _PARSES.search(command := str(call.arguments.get("command"))):
        return re.findall(r"[\w./-]+\.\w+", command)[:_MAX_WORDS]
    return []


def _was_tried(name: str, thread: Thread) -> bool:
    """The read may have been denied, or the file may be no text."""
    calls = (call for entry in thread.entries if isinstance(entry, Reply) for call in entry.calls)
    return any(call.name == "read_file" and call.arguments.get("file_path") == name for call in calls)
