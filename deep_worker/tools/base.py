"""The interface between the engine and a tool."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from deep_worker.config.settings import Settings
from deep_worker.log.effects import Effects
from deep_worker.log.entries import Charge, ResultStatus
from deep_worker.log.known_files import KnownFiles
from deep_worker.log.parts import Image, ToolSpec, Usage
from deep_worker.safety.paths import Workspace
from deep_worker.safety.policy import Action
from deep_worker.safety.rules import RuleTarget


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
    # These two are for the user's hooks, and are not stored.
    versions: tuple[bytes | None, bytes] | None = None  # a written file before, if it existed, and after
    line_breaks: int | None = None  # in the whole of a file that was read, if they were counted


@dataclass(frozen=True, slots=True)
class Preview:
    """What the user sees beside a call's arguments when asked to approve it."""

    text: str = ""
    basis: str = ""  # a digest of the whole change, even if `text` is cut; a new one needs a new approval


Pay = Callable[[str, Usage, float | None], Awaitable[None]]  # given the model, its usage and the cost in USD


class Meter(Protocol):
    """Lets a tool that makes a paid request count the cost against the thread's budgets."""

    def reserve(self, estimate: Charge, most_usd: float | None = None) -> AbstractAsyncContextManager[Pay]:
        """Wait until one request fits under the caps, or raise ToolError. Send it and pay within the block.

        `estimate` is charged if an interrupt or a crash cuts it off. With no `most_usd`, no call starts beside it.
        """


@dataclass(slots=True)
class CallContext:
    """Where one call runs."""

    thread_id: str
    key: str  # names this call within its thread, the same after a crash; safe in a file name
    tag: str  # marks the processes that it starts; see `execution.processes`
    workspace: Workspace
    env: Mapping[str, str]
    settings: Settings
    spill: Path  # the thread's folder for long output; it may not exist yet
    meter: Meter | None = None  # None outside a thread
    known_files: KnownFiles | None = None  # None outside a thread, where a program may replace what it likes
    small_model: bool = False  # the file tools forgive such a model its slips, and keep it from ruining a file
    approved: str = ""  # the basis of the preview that the user approved; the tool must make no other change
    owner: str = ""  # the thread that the user started, whose sub-agents all draw on one share in `pacing`


class Tool(RuleTarget, Protocol):
    """A tool that the model calls. `RuleTarget` adds `name`, `aliases` and `rule_kind`."""

    read_only: bool = False  # it changes nothing, so it may run beside its neighbours, and runs again after a crash
    repeatable: bool = False  # a second run of a call finds the effect of the first, so it runs again after a crash
    overlaps: bool = False  # neighbouring calls of it run side by side, though it is not read-only
    billed: bool = False  # each call costs money or credits, so a crash never repeats one, even if it is read-only
    hint: str = ""  # its line in the system prompt, if it has one
    priority: int | None = None  # a low one is loaded on demand, as `engine.tool_loading` says; None never is

    @property
    def spec(self) -> ToolSpec:
        """What the model is told. `spec.name` may differ from `name`, since model APIs restrict names."""

    def parse(self, arguments: dict[str, Any]) -> Any:
        """Check the model's arguments, and return them as the other methods take them. Raises ToolError."""

    async def action(self, arguments: Any, context: CallContext) -> Action:
        """Describe the call for the permission decision, with this tool's `rule_kind` and `aliases`."""

    async def preview(self, arguments: Any, context: CallContext) -> Preview:
        """Return what to show beside the arguments when asking for approval, such as a diff."""
        return Preview()

    async def run(self, arguments: Any, context: CallContext) -> Output:
        """Do the work without blocking the event loop. Cancelling it ends its processes."""
