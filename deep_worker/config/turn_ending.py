"""Declaring a tool whose success ends the turn, with no further model call."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from deep_worker.errors import DuplicateTurnEndingToolError

MAIL_TOOL = "send_message_to_agent"


def _succeeded(result: dict[str, Any]) -> bool:
    return bool(result.get("success"))


@dataclass(frozen=True)
class TurnEndingTool:
    """`is_success` gets the tool's result as a JSON object. A non-empty string at `echo_field` becomes the answer."""

    tool_name: str
    is_success: Callable[[dict[str, Any]], object] = _succeeded
    echo_field: str | None = "delivered_content"

    def __post_init__(self) -> None:
        if inspect.iscoroutinefunction(self.is_success):
            raise TypeError(f"is_success of {self.tool_name} is async, so its answer would never be seen. Use def.")


def from_spec(spec: str) -> TurnEndingTool:
    """NAME or NAME:FIELD, as `options.turn_ending_spec` has checked it."""
    name, _, field = spec.partition(":")
    return TurnEndingTool(name, (lambda result: result.get(field) is True) if field else _succeeded, None)


def declare(tools: Iterable[TurnEndingTool]) -> dict[str, TurnEndingTool]:
    """The declarations by tool name, with the built-in one."""
    declared = {MAIL_TOOL: TurnEndingTool(MAIL_TOOL)}
    for tool in tools:
        if tool.tool_name in declared:
            raise DuplicateTurnEndingToolError(
                f"{tool.tool_name} is declared as turn-ending already"
                + (", by deep-worker itself. Drop yours." if tool.tool_name == MAIL_TOOL else ". Declare it once.")
            )
        declared[tool.tool_name] = tool
    return declared
