"""A tool made from a pydantic model of its arguments and a few functions."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from deep_worker.errors import Refused
from deep_worker.log.parts import ToolSpec
from deep_worker.pacing import paced
from deep_worker.safety.path_rules import File
from deep_worker.safety.policy import Action
from deep_worker.safety.rules import RuleKind
from deep_worker.safety.url_arguments import fetches
from deep_worker.tools.base import CallContext, Output, Preview, ToolError

_READS_SECRET = "it reads a file that usually holds secrets"
_TELLING = ("type", "description", "enum", "properties", "items", "required")


class Arguments(BaseModel):
    """The base of every tool's arguments."""

    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)


A = TypeVar("A", bound=Arguments)


@dataclass
class TypedTool(Generic[A]):
    """See `Tool` for the keyword fields. Without `on_action`, a call needs no approval unless a rule says so."""

    name: str
    description: str
    arguments: type[A]
    on_run: Callable[[A, CallContext], Awaitable[Output]]
    on_action: Callable[[A, CallContext], Action | Awaitable[Action]] | None = None
    on_preview: Callable[[A, CallContext], Awaitable[Preview]] | None = None
    _: KW_ONLY
    read_only: bool = False
    repeatable: bool = False
    overlaps: bool = False
    billed: bool = False
    rule_kind: RuleKind | None = None
    aliases: tuple[str, ...] = ()
    hint: str = ""
    priority: int | None = None
    brief: bool = False  # the model is not told the bounds and defaults, which are still checked
    short_calls: bool = False  # see `ToolSpec`

    @property
    def wire_name(self) -> str:
        return self.name.replace(".", "__")

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.wire_name, self.description, _schema(self.arguments, self.brief), self.short_calls)

    def parse(self, arguments: dict[str, Any]) -> A:
        fields = {field.alias or name: field for name, field in self.arguments.model_fields.items()}
        # Many models send null for an optional argument that they mean to leave out.
        given = {k: v for k, v in arguments.items() if v is not None or k not in fields or fields[k].is_required()}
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

    async def action(self, arguments: A, context: CallContext) -> Action:
        with _as_tool_errors():
            if self.on_action and self.rule_kind == "path" and not self.read_only:  # judging a write looks at the disk
                made = await paced(partial(self.on_action, arguments, context), context.owner)
            else:
                made = self.on_action(arguments, context) if self.on_action else Action(self.name)
            action = made if isinstance(made, Action) else await made
        if action.tool != self.name:  # it asks to be judged as a call of another tool
            return action
        file = action.file or (File(context.workspace, action.subject) if self.rule_kind == "path" else None)
        cwd = action.cwd or str(context.workspace.root)
        if file and await _reads_secret(action, file, context.owner):
            action = replace(action, asks=", and ".join(filter(None, (_READS_SECRET, action.asks))))
        if self.rule_kind != "url":
            fields = self.arguments.model_fields.items()
            given = {field.alias or name: getattr(arguments, name) for name, field in fields}
            action = replace(action, parts=[*action.parts, *fetches(given)])
        return replace(action, rule_kind=self.rule_kind, aliases=self.aliases, file=file, cwd=cwd)

    async def preview(self, arguments: A, context: CallContext) -> Preview:
        try:
            with _as_tool_errors():
                return await self.on_preview(arguments, context) if self.on_preview else Preview()
        except ToolError:
            # The error would tell the model what the file holds, before the user has agreed to that.
            if _READS_SECRET in (await self.action(arguments, context)).asks:
                return Preview()
            raise

    async def run(self, arguments: A, context: CallContext) -> Output:
        with _as_tool_errors():
            return await self.on_run(arguments, context)


async def _reads_secret(action: Action, file: File, owner: str) -> bool:
    """A tool shows a file's content if it is `read_file`, or is bound by the rules of `read_file`."""
    reads = "read_file" in (action.tool, *(tool.name for tool in action.related))
    try:
        return reads and file.is_secret(may_block=False)
    except BlockingIOError:
        return await paced(file.is_secret, owner)


@contextmanager
def _as_tool_errors() -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise ToolError(str(error)) from None
    except UnicodeEncodeError:
        raise ToolError("An argument holds half of a surrogate pair. Send valid Unicode.") from None
    except OSError as error:
        where = f": {str(error.filename)[:500]}" if error.filename else ""
        raise ToolError(f"{error.strerror or error}{where}") from None


@lru_cache(maxsize=256)  # some tools are made anew for each thread, and a schema takes a millisecond
def _schema(arguments: type[Arguments], brief: bool) -> dict[str, Any]:
    schema = _compact(arguments.model_json_schema())
    return _brief(schema, schema.get("$defs", {})) if brief else schema


def _brief(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Keep only names, types and descriptions, with no references. Length bounds also crash some model servers."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    kept = {key: schema[key] for key in _TELLING if key in schema}
    if "properties" in kept:
        kept["properties"] = {name: _brief(inner, definitions) for name, inner in kept["properties"].items()}
    if "items" in kept:
        kept["items"] = _brief(kept["items"], definitions)
    return kept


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
