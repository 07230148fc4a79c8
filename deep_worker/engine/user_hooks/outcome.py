"""What the hooks of one event have decided, read from their exit codes and their output."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from deep_worker.engine.user_hooks.config import Handler
from deep_worker.engine.user_hooks.process import Exit
from deep_worker.execution.output import excerpt
from deep_worker.safety.secrets import mask

MAX_TEXT = 10_000  # characters of each thing that a hook says
_PRINTS_CONTEXT = ("UserPromptSubmit", "SessionStart")
_STRICTNESS = ("", "allow", "ask")


@dataclass(slots=True)
class Outcome:
    """It is stored in the log, so its field names are a stored format."""

    blocks: list[str] = field(default_factory=list)  # the reason of each hook that blocks
    permission: str = ""  # or "allow", or "ask"
    reason: str = ""  # for the permission
    context: list[str] = field(default_factory=list)  # for the model
    stop: str = ""  # why the agent must not go on
    input: dict[str, Any] | None = None  # in place of the call's own
    output: Any = None  # in place of the tool's own
    changed: str = ""  # the line that names the files which they changed

    def take(self, handler: Handler, ended: Exit) -> list[str]:
        """Add what one hook says, and return the notices for the user."""
        if ended.code == 2 and handler.is_heard:
            self.blocks.append(_cut(ended.stderr) or f"`{_name(handler)}` gave no reason.")
            return []
        if ended.code is None:
            return self.fail(handler, ended.stderr)
        if ended.code:
            said = f" ({_cut(ended.stderr, 1000)})" if ended.stderr else ""
            return self.fail(handler, f"it exited with {ended.code}{said}")
        if not handler.is_heard:
            return []
        try:
            answer = json.loads(ended.stdout) if ended.stdout.startswith("{") else None
        except (ValueError, RecursionError):
            if handler.event not in _PRINTS_CONTEXT:
                return self.fail(handler, "its output is not valid JSON")
            answer = None
        if answer is None:
            self.context += [_cut(ended.stdout)] if ended.stdout and handler.event in _PRINTS_CONTEXT else []
            return []
        try:
            self._take_json(handler, answer)
        except ValueError as error:
            return self.fail(handler, str(error))
        return [_cut(message)] if (message := answer.get("systemMessage")) else []

    def fail(self, handler: Handler, why: str) -> list[str]:
        text = f"The {handler.event} hook `{_name(handler)}` failed: {why}."
        if handler.is_guard:
            self.blocks.append(text)
            return [f'Warning: {text} A guard that fails blocks. Mend it, or give it "onFailure": "continue".']
        return [f"Warning: {text}"]

    def _take_json(self, handler: Handler, answer: dict[str, Any]) -> None:
        if not isinstance(specific := answer.get("hookSpecificOutput") or {}, dict):
            raise ValueError("its hookSpecificOutput is not an object")
        decision, reason = answer.get("decision"), answer.get("reason")
        if handler.event == "PreToolUse":
            if decision != "block" and specific.get("permissionDecision"):
                decision, reason = specific["permissionDecision"], specific.get("permissionDecisionReason")
            self._take_input(specific.get("updatedInput"))
        if decision in ("block", "deny"):
            self.blocks.append(_cut(reason or f"`{_name(handler)}` gave no reason."))
        elif decision in ("allow", "approve", "ask"):
            permission = "ask" if decision == "ask" else "allow"
            if _STRICTNESS.index(permission) > _STRICTNESS.index(self.permission):
                self.permission, self.reason = permission, _cut(reason or "", 1000)
        elif decision:
            raise ValueError(f"its decision {_cut(decision, 200)!r} is not known")
        if context := specific.get("additionalContext"):
            self.context.append(_cut(context))
        if answer.get("continue") is False:
            self.stop = _cut(answer.get("stopReason") or f"`{_name(handler)}` gave no reason.")
        if (output := specific.get("updatedToolOutput", specific.get("updatedMCPToolOutput"))) is not None:
            self.output = output

    def _take_input(self, updated: Any) -> None:
        if updated is not None and not isinstance(updated, dict):
            raise ValueError("its updatedInput is not an object")
        self.input = self.input if updated is None else updated


def _name(handler: Handler) -> str:
    return " ".join(mask(handler.command).split())[:120]


def _cut(value: Any, limit: int = MAX_TEXT) -> str:
    text = mask(str(value))  # before it is cut, since a cut could leave half a key
    return text if len(text) <= limit else excerpt(text, text, "cut", limit)
