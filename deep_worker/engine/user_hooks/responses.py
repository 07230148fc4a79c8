"""A call's result as the `tool_response` that Claude Code gives for the same tool."""

from __future__ import annotations

import asyncio
import re
import sys
from sqlite3 import Connection
from typing import Any

from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Input, Reply
from deep_worker.store import log as sql
from deep_worker.tools.base import Output
from deep_worker.tools.files.text import diff

Json = dict[str, Any]

_REMARKS = re.compile(r"(\n\[deep-worker\] .*)+\Z")
_ROWS = re.compile(r"\d+\t.*(?:\n\d+\t.*)*")
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_INDENT = re.compile(r"(?<=^[-+ ])\t+")
_SILENT = {"cd", "chgrp", "chmod", "chown", "cp", "export", "ln", "mkdir", "mv", "rm", "rmdir", "touch", "unset"}


async def their_response(thread: Thread, name: str, given: Json, output: Output, duration_ms: int) -> Any:
    if name == "Bash":
        return _command(given, output)
    if name == "Read":
        return {"type": "text", "file": {"filePath": given["file_path"], **_read(given, output)}}
    if name in ("Write", "Edit") and output.versions:
        return await asyncio.to_thread(_change, name, given, *output.versions)
    blocks = [{"type": "text", "text": output.text}]
    if child := output.effects.child:
        work = await thread.store.run(lambda db: _work_of(db, child["thread_id"]))
        asked = {"status": child["status"], "prompt": given.get("prompt"), "agentId": child["thread_id"]}
        return asked | work | {"content": blocks, "totalDurationMs": duration_ms, "canContinueAgent": True}
    return blocks if name.startswith("mcp__") else {"content": blocks}


def split_read(text: str) -> tuple[list[str], str]:
    """Return the lines that a read shows, without their numbers, and the notes that follow them."""
    if not (rows := _ROWS.match(text)):
        return [], ""
    return [row.partition("\t")[2] for row in rows[0].split("\n")], text[rows.end() :]


def _command(given: Json, output: Output) -> Json:
    job = output.detail.get("job")
    text = "" if job else _REMARKS.sub("", output.text).removeprefix("(no output)")
    stdout, _, stderr = text.partition("[stderr]\n")
    programs = {words[0] for part in re.split(r"[;&|\n]", given["command"]) if (words := part.split())}
    response = {"stdout": stdout.removesuffix("\n"), "stderr": stderr, "interrupted": False, "isImage": False}
    return response | {"noOutputExpected": programs <= _SILENT} | ({"backgroundTaskId": job} if job else {})


def _read(given: Json, output: Output) -> Json:
    """As in Claude Code, a last line break is followed by one more line, which is empty."""
    lines, start, breaks = split_read(output.text)[0], max(given.get("offset", 1), 1), output.line_breaks
    if not lines and output.text != "(empty file)":  # an image's description, or a plugin's own words
        return {"content": output.text}
    if not lines:
        lines, breaks = [""], 0
    elif start + len(lines) - 1 == breaks and len(lines) != given.get("limit") and not _stops_early(output):
        lines.append("")
    shown = {"content": "\n".join(lines), "numLines": len(lines), "startLine": start}
    return shown if breaks is None else shown | {"totalLines": breaks + 1}


def _stops_early(output: Output) -> bool:
    return "Continue with offset=" in split_read(output.text)[1]


def _change(name: str, given: Json, before: bytes | None, after: bytes) -> Json:
    old, new = ((data or b"").decode(errors="replace").replace("\r\n", "\n") for data in (before, after))
    response = {"filePath": given["file_path"], "originalFile": None if before is None else old}
    response["userModified"] = False  # an approval cannot change what is written
    if name == "Write":
        kind, patch = ("create", []) if before is None else ("update", structured_patch(old, new))
        return response | {"type": kind, "content": given["content"], "structuredPatch": patch}
    response |= {"oldString": given.get("old_string"), "newString": given.get("new_string")}
    return response | {"replaceAll": given.get("replace_all", False), "structuredPatch": structured_patch(old, new)}


def structured_patch(old: str, new: str) -> list[Json]:
    """Return the hunks of a diff. Claude Code writes each leading tab as two spaces there."""
    hunks: list[Json] = []
    for row in diff(old, new, "", sys.maxsize).split("\n")[2:-1]:
        if head := _HUNK.match(row):
            old_start, old_lines, new_start, new_lines = map(int, head.groups("1"))
            hunk: Json = {"oldStart": old_start + (not old_lines), "oldLines": old_lines}
            hunks.append(hunk | {"newStart": new_start + (not new_lines), "newLines": new_lines, "lines": []})
        else:
            hunks[-1]["lines"].append(_INDENT.sub(lambda tabs: "  " * len(tabs[0]), row))
    return hunks


def _work_of(db: Connection, thread_id: str) -> Json:
    """Describe a sub-agent's latest turn. As in Claude Code, the tokens are those of its last request."""
    last, calls = None, 0
    for entry in sql.read_entries(db, thread_id):
        if isinstance(entry, Reply):
            last, calls = entry, calls + len(entry.calls)
        elif isinstance(entry, Input) and entry.starts_turn:
            calls = 0
    kinds = sql.read_settings(db, thread_id).kinds
    work: Json = {"agentType": (kinds[-1] if kinds else "") or "general-purpose", "totalToolUseCount": calls}
    if not last:
        return work
    used = last.usage
    work["usage"] = {
        "input_tokens": used.input_tokens - used.cache_read_tokens - used.cache_write_tokens,
        "cache_creation_input_tokens": used.cache_write_tokens,
        "cache_read_input_tokens": used.cache_read_tokens,
        "output_tokens": used.output_tokens,
    }
    return work | {"resolvedModel": last.model, "totalTokens": used.input_tokens + used.output_tokens}
