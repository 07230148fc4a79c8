"""Turning a small model's misguided call into the one that it needs.

Refusing the call would not do: the model copies its own earlier calls, the refused ones too.
"""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.errors import Refused
from deep_worker.log.entries import Input, Reply
from deep_worker.log.parts import Call, Part, Thinking
from deep_worker.safety.paths import real_path
from deep_worker.tools.files.versions import logged_path

_PARSES = re.compile(r"\b(awk|cut|sed|jq)\s")
_FILE_NAME = re.compile(r"(?<![\w./-])[\w./-]+\.\w+")
_MAX_WORDS, _MAX_JOB = 50, 2000  # the names that are tried, and the characters of a job in which they are sought
_SMALL_BYTES, _FIRST_LINES = 1000, 5  # of a larger file that a command parses, the start shows the layout


def corrected(parts: list[Part], thread: Thread, runtime: Runtime) -> list[Part]:
    parts = _looked_first(parts, thread, runtime)
    return [_as_append(part) if isinstance(part, Call) and "append_file" in runtime.tools else part for part in parts]


def _as_append(call: Call) -> Call:
    """An edit that replaces nothing is meant to add its text."""
    given = call.arguments
    if call.name != "edit_file" or given.get("old_string") != "" or not given.get("new_string") or given.get("edits"):
        return call
    return Call(call.id, "append_file", {"file_path": given.get("file_path"), "content": given["new_string"]})


def _looked_first(parts: list[Part], thread: Thread, runtime: Runtime) -> list[Part]:
    """A call that changes, parses or searches for a file that the model has never seen becomes a read of it."""
    calls = [part for part in parts if isinstance(part, Call)]
    if len(calls) != 1 or "read_file" not in runtime.tools:
        return parts
    call = calls[0]
    named = _named_in_job(thread) if call.name in ("grep", "edit_file") else []
    for name in (needed := _files_needed(call)) + named:
        with suppress(Refused, OSError, ValueError):
            path = runtime.workspace.resolve(name)
            if (
                path.is_file()
                and not thread.known_files.get(logged_path(path))
                and not _was_tried(path, thread, runtime)
            ):
                if (large := path.stat().st_size > _SMALL_BYTES) and name not in needed:
                    continue
                glance = large and call.name == "execute"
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
        return _FILE_NAME.findall(command)[:_MAX_WORDS]
    return []


def _named_in_job(thread: Thread) -> list[str]:
    job = next((entry for entry in reversed(thread.entries) if isinstance(entry, Input) and entry.starts_turn), None)
    return _FILE_NAME.findall(job.text[:_MAX_JOB])[:_MAX_WORDS] if job else []


def _was_tried(path: Path, thread: Thread, runtime: Runtime) -> bool:
    """The read may be too fresh to count, or have been denied, or the file may be no text."""
    calls = (call for entry in thread.entries if isinstance(entry, Reply) for call in entry.calls)
    names = {str(call.arguments.get("file_path")) for call in calls if call.name == "read_file"}
    return any(real_path(runtime.workspace.absolute(name)) == path for name in names if "\0" not in name)
