"""A tool made from a pydantic model of its arguments and a few functions."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from deep_worker.errors import Refused
from deep_worker.log.entries import ToolSpec, clean_text
from deep_worker.safety.policy import Action
from deep_worker.tools.base import CallContext, Output, ToolError


class Arguments(BaseModel):
    """The base of every tool's arguments."""

    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)


A = TypeVar("A", bound=Arguments)


@dataclass
class TypedTool(Generic[A]):
    name: str
    description: str
    arguments: type[A]
    on_run: Callable[[A, CallContext], Awaitable[Output]]
    on_action: Callable[[A, CallContext], Action | Awaitable[Action]] | None = None
    on_preview: Callable[[A, CallContext], Awaitable[str]] | None = None
    read_only: bool = False
    repeatable: bool = False

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name.replace(".", "__"), self.description, _compact(self.arguments.model_json_schema()))

    def parse(self, arguments: dict[str, Any]) -> A:
        fields = self.arguments.model_fields
        # Many models send null for an optional argument that they mean to leave out.
        given = {k: v for k, v in arguments.items() if v is not None or k not in fields}
        try:
            return self.arguments.model_validate(given)
        except ValidationError as error:
            plain = {"extra_forbidden": "no such argument", "missing": "required, but missing"}
            faults = "; ".join(
                f"{'.'.join(map(str, fault['loc']))[:80]}: {plain.get(fault['type'], fault['msg'])}"
                for fault in error.errors()[:10]
            )
            takes = ", ".join(n if f.is_required() else f"{n} (optional)" for n, f in fields.items())
            raise ToolError(f"Wrong arguments. {faults}. {self.name} takes: {takes or 'nothing'}.") from None

    def action(self, arguments: A, context: CallContext) -> Action | Awaitable[Action]:
        with _as_tool_errors():
            return self.on_action(arguments, context) if self.on_action else Action(self.name)

    async def preview(self, arguments: A, context: CallContext) -> str:
        with _as_tool_errors():
            return clean_text(await self.on_preview(arguments, context)) if self.on_preview else ""

    async def run(self, arguments: A, context: CallContext) -> Output:
        with _as_tool_errors():
            output = await self.on_run(arguments, context)
        output.text = clean_text(output.text)
        return output


@contextmanager
def _as_tool_errors() -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise ToolError(clean_text(str(error))) from None
    except UnicodeEncodeError:
        raise ToolError("An argument holds half of a surrogate pair. Send valid Unicode.") from None
    except OSError as error:
        where = f": {str(error.filename)[:500]}" if error.filename else ""
        raise ToolError(clean_text(f"{error.strerror or error}{where}")) from None


def _compact(schema: dict[str, Any]) -> dict[str, Any]:
    """Drop what costs tokens and tells the model nothing: titles, and null as a choice."""
    kept = {k: v for k, v in schema.items() if k != "title" and (k, v) != ("default", None)}
    if "anyOf" in kept:
        choices = [_compact(choice) for choice in kept.pop("anyOf") if choice != {"type": "null"}]
        kept |= choices[0] if len(choices) == 1 else {"anyOf": choices}
    for key in ("properties", "$defs"):
        if key in kept:
            kept[key] = {name: _compact(inner) for name, inner in kept[key].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(kept.get(key), dict):
            kept[key] = _compact(kept[key])
    return kept
