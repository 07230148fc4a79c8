"""What the engine and a tool say to each other."""

from __future__ import annotations

from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from deep_worker.config.settings import Settings
from deep_worker.log.effects import Effects
from deep_worker.log.entries import Image, ResultStatus, ToolSpec, Usage
from deep_worker.safety.paths import Workspace
from deep_worker.safety.policy import Action


class ToolError(Exception):
    """A call failed in a way that the model can correct. The message becomes its error result."""


@dataclass(slots=True)
class Output:
    text: str
    status: ResultStatus = "ok"
    images: list[Image] = field(default_factory=list)
    detail: dict[str, Any] = field(default_factory=dict)  # for clients, never for the model
    data: Any = None  # the result as JSON data, if `text` is not just that; turn-ending tests look at it
    effects: Effects = field(default_factory=Effects)


class Meter(Protocol):
    """For a tool that calls a model itself, which the thread's budgets must cover."""

    async def check(self) -> None:
        """Call it first. Raises ToolError at a cap."""
        ...

    async def charge(self, purpose: str, model: str, usage: Usage, cost_usd: float | None) -> None: ...


@dataclass(slots=True)
class CallContext:
    """Where one call runs."""

    thread_id: str
    key: str  # names this call within its thread, the same after a crash; safe in a file name
    tag: str  # marks the processes that it starts; see `processes`
    workspace: Workspace
    env: Mapping[str, str]
    settings: Settings
    spill: Path  # the thread's folder for long output; it may not exist yet
    meter: Meter | None = None  # None outside a thread


class Tool(Protocol):
    @property
    def name(self) -> str:
        """What users, rules and declarations call it. `spec.name`, which goes over the wire, may differ."""
        ...

    @property
    def spec(self) -> ToolSpec: ...

    @property
    def read_only(self) -> bool:
        """It changes nothing: it may overlap its neighbours, and runs again after a crash."""
        ...

    @property
    def repeatable(self) -> bool:
        """A second run of the same call finds the first one's effect, so it runs again after a crash."""
        ...

    def parse(self, arguments: dict[str, Any]) -> Any:
        """Check the model's arguments, and return them as the other methods take them. Raises ToolError."""
        ...

    def action(self, arguments: Any, context: CallContext) -> Action | Awaitable[Action]:
        """What the permission decision needs to know, awaitable if that takes I/O. May raise ToolError."""
        ...

    async def preview(self, arguments: Any, context: CallContext) -> str:
        """What to show beside the arguments when asking for approval, such as a diff."""
        ...

    async def run(self, arguments: Any, context: CallContext) -> Output:
        """Do the work without blocking the event loop. Cancelling it ends its processes."""
        ...
