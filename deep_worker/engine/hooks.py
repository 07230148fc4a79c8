"""The seam for features that run before or after every tool call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from deep_worker.config.plugins import load_plugins
from deep_worker.engine.thread import Thread
from deep_worker.errors import Refused
from deep_worker.tools.base import CallContext, Output, Tool


@dataclass(slots=True)
class ToolCall:
    """A call whose arguments are valid."""

    tool: Tool
    arguments: Any  # as the tool's `parse` returned them
    context: CallContext
    thread: Thread | None = None  # None for a call that a Python program makes itself


@dataclass(slots=True, frozen=True)
class Ruling:
    """What the user's hooks add to the permission decision. It never lifts a rule or plan mode."""

    permission: str = ""  # or "allow", or "ask"
    reason: str = ""
    original: Any = None  # the model's own arguments, parsed, if a hook has changed them
    arguments: dict[str, Any] | None = None  # the changed ones


class Hook:
    """A hook overrides the methods that it needs. An exception in either becomes the call's error result."""

    async def before_call(self, call: ToolCall) -> Output | None:
        """This runs once the call is permitted. Returning an output keeps the tool from running."""
        return None

    async def after_call(self, call: ToolCall, output: Output) -> None:
        """This runs once the tool has ended, even with an error. It may change the output."""

    async def cut_off(self, call: ToolCall) -> None:
        """This runs in place of `after_call` if the call is interrupted, or ends with no output."""


HOOKS: list[Hook] = []


def register(hook: Hook) -> None:
    """Run this hook for every tool call in this process."""
    if not isinstance(hook, Hook):
        raise TypeError(f"{hook!r} is not a Hook")
    HOOKS.append(hook)


def load_hook_plugins() -> None:
    """Register the hooks of installed packages. One that fails may be a guard, so this raises Refused. It blocks."""
    if faults := load_plugins("deep_worker.hooks", register):
        raise Refused(faults[0])
