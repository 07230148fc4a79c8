"""Calls and results under Claude Code's names for tools and arguments, and back."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from deep_worker.engine.runtime import Runtime
from deep_worker.log.parts import Call
from deep_worker.tools.base import Output, Tool, ToolError

Json = dict[str, Any]

# A hook is told the first name, and a matcher may use any. Other tools go by their `aliases`.
_NAMES = {
    "append_file": ("Edit", "Write"),
    "glob": ("Glob",),
    "grep": ("Grep",),
    "ls": ("LS",),
    "task": ("Agent", "Task"),
}
_RENAMED = {
    "execute": {"background": "run_in_background"},
    "append_file": {"content": "new_string"},
    "grep": {"context": "-C", "limit": "head_limit"},
    "task": {"description": "prompt"},
}
_ADDED = {"execute": ("description",), "append_file": ("old_string",), "task": ("description",)}  # ours lack these
_EDIT = ("old_string", "new_string", "replace_all")
_EXIT_CODE = re.compile(r"\n?^\[exit code \d+\]$", re.MULTILINE)


def names_of(tool: Tool) -> tuple[str, ...]:
    from deep_worker.tools.mcp.tool import McpTool

    if isinstance(tool, McpTool):
        return "mcp__" + re.sub(r"[^\w-]", "_", tool.name), tool.name
    return *_NAMES.get(tool.name, tool.aliases), tool.name


def their_input(tool: Tool, arguments: Json, parsed: Any, runtime: Runtime) -> Json:
    """The values are the parsed ones, so that a guard sees what the tool will get."""
    if tool.name not in _NAMES and not tool.aliases:
        return arguments
    renamed = _RENAMED.get(tool.name, {})
    given = {renamed.get(name, name): value for name, value in parsed.model_dump(exclude_unset=True).items()}
    if "file_path" in given:
        given["file_path"] = os.path.normpath(runtime.workspace.absolute(given["file_path"]))
    match tool.name:
        case "execute" if "timeout" in given:
            given["timeout"] = round(given["timeout"] * 1000)
        case "append_file":
            given["old_string"] = ""
        case "edit_file" if given.get("edits"):  # a guard that reads only `new_string` must see all the new text
            edits = [edit.model_dump() for edit in parsed.all_edits()]
            given |= {"edits": edits} | _joined(edits)
        case "edit_file":
            given.setdefault("replace_all", False)
        case "grep":
            given["output_mode"] = "files_with_matches" if given.pop("files_only", False) else "content"
        case "task":
            given["description"] = given["prompt"].strip().partition("\n")[0][:80]
            given.setdefault("subagent_type", "general-purpose")
    return given


def our_arguments(tool: Tool, updated: Json) -> Json:
    """Translate a hook's `updatedInput`. The tool checks the result as it would the model's arguments."""
    back = {theirs: ours for ours, theirs in _RENAMED.get(tool.name, {}).items()}
    given = {back.get(name, name): value for name, value in updated.items() if name not in _ADDED.get(tool.name, ())}
    match tool.name:
        case "execute" if isinstance(given.get("timeout"), int | float):
            given["timeout"] /= 1000
        case "edit_file" if isinstance(edits := given.get("edits"), list) and edits:
            if any(given.get(name, text) != text for name, text in _joined(edits).items()):
                raise ToolError("A hook changed the text of several edits at once. Make one edit in each call.")
            given = {name: value for name, value in given.items() if name not in _EDIT}
        case "grep":
            given["files_only"] = given.pop("output_mode", "") == "files_with_matches"
    return given


def _joined(edits: list[Any]) -> dict[str, str]:
    return {name: "\n".join(str(edit.get(name)) for edit in edits if isinstance(edit, dict)) for name in _EDIT[:2]}


def their_error(output: Output) -> str:
    if code := output.detail.get("exit_code"):
        return f"Exit code {code}\n" + _EXIT_CODE.sub("", output.text).replace("[stderr]\n", "", 1)
    return output.text


def our_text(response: Any) -> str:
    """Translate a hook's `updatedToolOutput`."""
    match response:
        case str():
            return response
        case {"stdout": str(stdout)}:
            return stdout + (f"\n[stderr]\n{response['stderr']}" if response.get("stderr") else "")
        case {"file": inner} | {"content": inner} | {"text": inner}:
            return our_text(inner)
        case list():
            return "\n".join(map(our_text, response))
    return json.dumps(response, ensure_ascii=False)


def tool_use(call: Call, runtime: Runtime) -> Json:
    """Return a call as a block of a transcript."""
    name, given = call.name, call.arguments
    if tool := runtime.tools.get(call.name):
        try:
            name, given = names_of(tool)[0], their_input(tool, given, tool.parse(given), runtime)
        except ToolError:  # the call never ran, and stays as the model wrote it
            name = call.name
    return {"type": "tool_use", "id": call.id, "name": name, "input": given}
