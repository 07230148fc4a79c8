"""This module exports and imports a WD Agent folder: three JSON files, and the files that the agent wrote."""

import json
import os
from collections import defaultdict, deque
from pathlib import Path
from typing import Any

from deep_worker.config.paths import iso, make_private_dir, write_private
from deep_worker.errors import Refused
from deep_worker.log.entries import Input
from deep_worker.log.parts import Call, Part, Text, Thinking
from deep_worker.log.state import Step
from deep_worker.safety.secret_files import holds_secrets
from deep_worker.store.backup import copy_file
from deep_worker.transcripts.importing import Transcript, mapping, parse_json, read_text, string
from deep_worker.transcripts.record import Record, thought

_FORMAT_FILES = ("history.json", "steps.json", "metadata.json")
_OPERATIONS = {"read_file": "read", "write_file": "write", "edit_file": "edit"}
_Json = dict[str, Any]


def write(record: Record, folder: Path, workspace: Path | None, whole_workspace: bool) -> list[str]:
    """Export into an empty folder. Return the agent's files that were left out, each with the reason."""
    history: list[_Json] = []
    steps: list[_Json] = []
    for item in record.timeline():
        if isinstance(item, Input):
            role = "user" if item.source == "user" else "system"
            content = "\n".join([item.text, *(f"Attached: {name}" for name in item.attached)])
            history.append({"role": role, "content": content, "timestamp": iso(item.time)})
            continue
        stamp = iso(item.reply.time)
        # A WD Agent step has one action, so parallel calls become several steps.
        for index, action in enumerate([*map(_action, item.calls)] or [{"type": "done", "text": item.reply.text}]):
            said = {"thought": "" if index else thought(item), "action": action}
            history.append({"role": "assistant", "content": json.dumps(said, ensure_ascii=False), "timestamp": stamp})
            steps.append({"step": len(steps) + 1, "timestamp": stamp, **said, "result": _result(item, index)})
    facts = record.facts() | {"id": record.row.id, "steps": len(steps)}
    metadata = {key: facts[key] for key in ("id", "created", "updated", "title", "steps", "status")}
    for name, data in zip(_FORMAT_FILES, (history, steps, metadata), strict=True):
        write_private(folder / name, json.dumps(data, ensure_ascii=False, indent=2) + "\n")

    names = _written(record)
    if not workspace:
        return [f"{name} (the workspace is unknown)" for name in sorted(names)]
    workspace = workspace.resolve()
    if whole_workspace:
        names |= {str(p) for p in workspace.rglob("*") if not p.is_dir() and not p.is_relative_to(folder.resolve())}
    return [f"{name} ({why})" for name in sorted(names) if (why := _copy(workspace, name, folder))]


def _action(call: Call) -> _Json:
    rest = dict(call.arguments)
    if call.name == "execute" and "command" in rest:
        action = {"type": "shell"}
    elif call.name in _OPERATIONS and "file_path" in rest:
        action = {"type": "file", "operation": _OPERATIONS[call.name], "path": rest.pop("file_path")}
        if "new_string" in rest:
            rest["content"] = rest.pop("new_string")
    elif call.name == "task":
        action = {"type": "spawn_agent"}
    else:
        return {"type": "capability", "name": call.name, "input": rest}
    return action | rest | action


def _result(step: Step, index: int) -> _Json:
    if not step.calls:
        return {"success": True, "output": step.reply.text, "duration_ms": 0}
    if result := step.results.get(index):
        return {"success": result.status == "ok", "output": result.text, "duration_ms": result.duration_ms}
    return {"success": False, "output": "No result was recorded for this call.", "duration_ms": 0}


def _written(record: Record) -> set[str]:
    return {
        string(step.calls[index].arguments.get("file_path"))
        for step in record.timeline()
        if isinstance(step, Step)
        for index, result in step.results.items()
        if result.status == "ok" and result.name in ("write_file", "edit_file", "append_file")
    }


def _copy(workspace: Path, name: str, folder: Path) -> str:
    """Copy one file. Return the reason if it was not copied, and otherwise an empty string."""
    source = Path(os.path.realpath(workspace / os.path.expanduser(name)))
    if not source.is_relative_to(workspace):
        return "outside the workspace"
    if not source.is_file():
        return "no longer a file"
    if holds_secrets(str(source), str(workspace / name)):
        return "such a file usually holds secrets"
    relative = source.relative_to(workspace)
    if relative.parts[0].lower() in _FORMAT_FILES:
        return "the format uses that name"
    make_private_dir((folder / relative).parent)
    copy_file(source, folder / relative, masked=True)
    return ""


def parse(path: Path) -> Transcript:
    """Import a folder. `history.json` gives the messages in order, and `steps.json` gives the calls' results."""
    folder = path.parent if path.name in _FORMAT_FILES and path.is_file() else path
    history = _load(folder / "history.json", list)
    steps = _load(folder / "steps.json", list) if (folder / "steps.json").exists() else []
    transcript = Transcript()
    if (folder / "metadata.json").is_file():
        try:
            transcript.title = string(_load(folder / "metadata.json", dict).get("title"))
        except Refused:
            transcript.skip("unreadable metadata files")
    by_action: defaultdict[str, deque[_Json]] = defaultdict(deque)
    for step in map(mapping, steps):
        by_action[json.dumps(step.get("action"), sort_keys=True)].append(step)

    pending = deque(map(mapping, history))
    while pending:
        message = pending.popleft()
        role, content, stamp = _role(message), message.get("content"), message.get("timestamp")
        if role not in ("user", "assistant", "system") or not isinstance(content, str):
            transcript.skip("unreadable messages")
        elif role == "system" and not transcript.entries:
            transcript.skip("system prompts")
        elif role != "assistant":
            transcript.add_input(content, stamp, role)
        else:
            parts, action = _parts(content, f"call_{len(transcript.entries)}")
            transcript.add_reply(parts, stamp)
            matching = by_action[json.dumps(action, sort_keys=True)]
            step = matching.popleft() if matching else {}
            if parts and isinstance(parts[-1], Call):
                _add_result(transcript, parts[-1], step, pending)

    transcript.skip("steps that are not in the history", sum(map(len, by_action.values())))
    others = [item for item in folder.iterdir() if item.name not in _FORMAT_FILES]
    transcript.skip("files and folders that the agent made (they stay where they are)", len(others))
    return transcript.finish(folder / "history.json", "a list of {role, content, timestamp}")


def _load(path: Path, shape: type) -> Any:
    try:
        data = parse_json(read_text(path))
    except ValueError as error:
        raise Refused(f"Cannot read {path} as JSON in UTF-8: {error}. Fix it, or copy it again.") from None
    if not isinstance(data, shape):
        raise Refused(f"{path} should hold a JSON {shape.__name__}. Name a WD Agent conversation's folder.")
    return data


def _role(message: _Json) -> str:
    return string(message.get("role")).strip().lower()


def _parts(content: str, call_id: str) -> tuple[list[Part], _Json]:
    try:
        said = mapping(parse_json(content))
    except ValueError:
        said = {}
    action, reasoning = mapping(said.get("action")), string(said.get("thought"))
    if not string(action.get("type")):
        return [Text(content)] if content.strip() else [], {}
    if action["type"] in ("message", "done"):
        return [*([Thinking(reasoning)] if reasoning else []), Text(string(action.get("text")))], action
    return [*([Text(reasoning)] if reasoning else []), Call(call_id, *_call(action))], action


def _call(action: _Json) -> tuple[str, _Json]:
    rest = dict(action)
    kind = rest.pop("type")
    if kind == "capability":
        given = rest.get("input", {})
        return string(rest.get("name")) or kind, given if isinstance(given, dict) else {"input": given}
    if kind == "file" and rest.get("operation") in _OPERATIONS.values():
        name = f"{rest.pop('operation')}_file"
        if name == "edit_file" and "old_string" in rest and "content" in rest:
            rest["new_string"] = rest.pop("content")
        return name, {"file_path": rest.pop("path", ""), **rest}
    return {"shell": "execute", "spawn_agent": "task"}.get(kind, kind), rest


def _add_result(transcript: Transcript, call: Call, step: _Json, pending: deque[_Json]) -> None:
    """Add a call's result from its step or, failing that, from the system message that follows the call."""
    echo = string(pending[0].get("content")) if pending and _role(pending[0]) == "system" else ""
    if result := mapping(step.get("result")):
        output, took = result.get("output"), result.get("duration_ms")
        text = output if isinstance(output, str) else "" if output is None else json.dumps(output, ensure_ascii=False)
        took = int(took) if isinstance(took, int | float) and 0 < took < 10**12 else 0
        transcript.add_result(0, call, text, bool(result.get("success")), step.get("timestamp"), took)
        if echo and echo.strip() == text.strip():
            pending.popleft()
    elif echo:
        transcript.add_result(0, call, echo, True, pending.popleft().get("timestamp"))
    else:
        transcript.add_lost_result(0, call)
