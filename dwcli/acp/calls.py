"""How a tool call looks in an editor: its kind, its file and its diff."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from acp import schema

from deep_worker.cli.output import one_line, plain
from deep_worker.config.settings import PLAN_TOOL
from deep_worker.log.events import Approval, ResultEvent
from dwcli.plain.render import describe_approval, describe_call

_KINDS: dict[str, schema.ToolKind] = {
    "read_file": "read", "ls": "read", "write_file": "edit", "edit_file": "edit", "glob": "search", "grep": "search",
    "history_memory": "search", "execute": "execute", "fetch_url": "fetch", "web_search": "fetch",
    "write_todos": "think", PLAN_TOOL: "switch_mode",
}  # fmt: skip
_HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,\d+)? @@\n", re.MULTILINE)


def describe(call: Mapping[str, Any], folder: str) -> dict[str, Any]:
    """Return the fields that a call has from its start."""
    name, arguments = call["name"], call["arguments"]
    path = _path(arguments, folder) if name in _KINDS else ""
    return {
        "title": "Carry out this plan?" if name == PLAN_TOOL else describe_call(call, 200),
        "kind": _KINDS.get(name, "other"),
        "locations": [schema.ToolCallLocation(path=path)] if path else [],
        "raw_input": arguments,
    }


def outcome(result: ResultEvent, arguments: Mapping[str, Any], folder: str) -> dict[str, Any]:
    """Return the fields that a call has once it has ended."""
    fields: dict[str, Any] = {"status": "completed" if result["status"] == "ok" else "failed"}
    diff, path = result["detail"].get("diff", ""), _path(arguments, folder)
    if path and (first := _HUNK.search(diff)):
        place = schema.ToolCallLocation(path=path, line=max(int(first[3]), 1))
        return fields | {"content": diffs(diff, path), "locations": [place]}
    if result["name"] == PLAN_TOOL:
        return fields | {"content": [words(f"{arguments.get('plan', '')}\n\n{result['text']}")]}
    return fields | {"content": [verbatim(result["text"])] if result["text"].strip() else []}


def to_approve(approval: Approval, folder: str) -> list[Any]:
    """Show all that would run, with its control characters spelt out."""
    if approval["tool"] == PLAN_TOOL:
        return [words(str(approval["arguments"].get("plan", "")))]
    path = _path(approval["arguments"], folder)
    if path and (changes := diffs(approval["preview"], path)):
        return [verbatim(one_line(f"Approval needed: {approval['reason']}", 1000)), *changes]
    return [verbatim(describe_approval(approval))]


def diffs(unified: str, path: str) -> list[Any]:
    """Turn each hunk into its text before and after. The file is not read, as it may have changed since."""
    content: list[Any] = []
    parts = _HUNK.split(unified)
    for start, count, body in zip(parts[1::4], parts[2::4], parts[4::4], strict=True):
        sides, mark, cut = {"-": list[str](), "+": list[str]()}, "", ""
        for line in body.removesuffix("\n").split("\n"):
            if line.startswith("\\"):  # the line before has no newline
                for side in (side for sign, side in sides.items() if mark in (sign, " ")):
                    side[-1] = side[-1].removesuffix("\n")
            elif (mark := line[:1]) in ("-", "+", " "):
                for side in (side for sign, side in sides.items() if mark in (sign, " ")):
                    side.append(plain(line[1:].removesuffix("\r"), reveal=True) + "\n")
            else:
                cut = line
        old = None if (start, count) == ("0", "0") else "".join(sides["-"])
        content.append(schema.FileEditToolCallContent(path=path, old_text=old, new_text="".join(sides["+"])))
        content += [words(cut)] if cut else []
    return content


def words(markdown: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=plain(markdown)))


def verbatim(text: str) -> schema.ContentToolCallContent:
    """Editors render Markdown, so a tool's text goes inside a fence that it cannot close."""
    text = plain(text).rstrip("\n")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return words(f"{fence}\n{text}\n{fence}")


def _path(arguments: Mapping[str, Any], folder: str) -> str:
    path = arguments.get("file_path") or arguments.get("path")
    if not isinstance(path, str) or "\0" in path:
        return ""
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))
