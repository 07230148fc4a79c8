"""What a tool call's result asks the engine to do, beside showing its text to the model."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields
from typing import Any, Self, TypedDict

from deep_worker.log.events import Denial


class Pause(TypedDict):
    reason: str
    code: str


class SubAgent(TypedDict):
    """How a sub-agent's turn ended. Its usage counts towards its parent's turn."""

    thread_id: str
    status: str
    steps: int
    usage: dict[str, int]
    cost_usd: float | None


Place = list[int]  # a line and a column, both from 1


class FileRead(TypedDict):
    """The result shows the file from `start` up to `stop`. The digest is that of all its bytes."""

    path: str
    digest: str
    start: Place
    stop: Place


class FileWritten(TypedDict):
    path: str
    digest: str
    edited: str | None  # the digest before an edit; None if the model gave the whole text


@dataclass(slots=True)
class Effects:
    """The effects of one result. They are stored, and sent to clients, as keys of the result's `detail`."""

    pause: Pause | None = None  # the turn pauses once this step is over
    ends_turn: dict[str, Any] | None = None  # the turn ends, with this as its `tool_result`
    mailed: str | None = None  # the agent that the call wrote to
    child: SubAgent | None = None
    todos: list[dict[str, str]] | None = None  # the thread's new todo list
    file_read: FileRead | None = None
    file_written: FileWritten | None = None
    loads: list[str] | None = None  # the tools to offer from now on, by wire name
    awaits: dict[str, str] | None = None  # the id and command of a job that holds the turn until its end is told
    stopped_job: str | None = None  # the id of a job that holds it no longer
    memory_diff: str | None = None  # how the agent's memory file changed
    denied: list[Denial] | None = None  # in an unattended turn: this call, or those of its sub-agent

    def data(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @classmethod
    def take_from(cls, detail: dict[str, Any]) -> Self:
        """Remove the effects from a stored `detail`, and return them."""
        return cls(**{field.name: detail.pop(field.name, None) for field in fields(cls)})
