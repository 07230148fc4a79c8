"""Tools on demand. A request carries the core tools; the others are named in one line, and loaded when asked for.

The thread's latest `Toolset` entry records what is loaded. Loading only appends to it, which lets a provider keep its
prompt cache. A tool can be called whether it is loaded or not.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from itertools import groupby

from pydantic import Field

from deep_worker.config.settings import Settings
from deep_worker.config.turn_ending import MAIL_TOOL
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.thread import Thread
from deep_worker.log.effects import Effects
from deep_worker.log.entries import Reply, Result, Toolset
from deep_worker.log.parts import ToolSpec
from deep_worker.safety.policy import denied_outright
from deep_worker.tools.base import CallContext, Output, Tool, ToolError
from deep_worker.tools.simple import SIMPLE, simplified
from deep_worker.tools.typed import Arguments, TypedTool

LOAD_TOOLS = "load_tools"
CORE_PRIORITY = 110  # a tool with a lower priority is loaded on demand
MAX_TOOLS = 120  # in one request; several servers refuse more than 128
MAX_MCP_BYTES = 6000  # MCP tools that take more than this together are loaded on demand
_MAX_GROUP = 15  # a larger group is listed rather than loaded whole
_MAX_NAMED_CHARS = 300  # for one group, in the line that names the tools


class LoadArguments(Arguments):
    names: list[str] = Field(min_length=1)


def load_tool(available: Callable[[], Mapping[str, Tool]]) -> Tool:
    async def run(arguments: LoadArguments, context: CallContext) -> Output:
        tools = _permitted(available(), context.settings)
        chosen, lines = dict[str, Tool](), []
        for given in arguments.names:
            found = _named(given, tools)
            if len(found) > _MAX_GROUP:
                lines += [f"{given} has {len(found)} tools. Load those that you need by name:"]
                lines += [f"- {name}: {' '.join(tool.spec.description.split())[:100]}" for name, tool in found.items()]
            else:
                chosen |= found
        lines += [f"Loaded {name}. {tool.hint}".strip() for name, tool in chosen.items()]
        return Output("\n".join(lines), effects=Effects(loads=list(chosen)))

    return TypedTool(
        LOAD_TOOLS,
        "Load more tools, by name or by group:",
        LoadArguments,
        run,
        read_only=True,
        brief=True,
        short_calls=True,
    )


def offered(thread: Thread, runtime: Runtime, lean: bool, simple: bool) -> tuple[list[ToolSpec], list[ToolSpec]]:
    """Return the core tools and the loaded ones. A `lean` core is smaller, and a `simple` one also plainer."""
    tools = _permitted(runtime.tools, runtime.settings)
    loader = tools.pop(LOAD_TOOLS, None)
    later = _on_demand(tools, runtime, lean) if loader else []
    plain = [simplified(tools[name].spec) for name in SIMPLE if name in tools] if loader and simple else []
    later += ["glob"] if plain and "glob" in tools else []
    core = plain + [tool.spec for name, tool in tools.items() if name not in later and not (plain and name in SIMPLE)]
    if loader and later:
        core.append(replace(loader.spec, description=f"{loader.spec.description} {_line(later)}"))
    stored = toolset.tools if (toolset := thread.latest(Toolset)) else []
    before = [spec.name for spec in stored[len(core) :]] if stored[: len(core)] == core else _used(thread.entries)
    loaded = [tools[name].spec for name in dict.fromkeys([*before, *wanted(thread)]) if name in later]
    return core, loaded[max(len(core) + len(loaded) - MAX_TOOLS, 0) :]


def wanted(thread: Thread) -> list[str]:
    """Name the tools that the latest step has called or asked for. A thread that has got mail needs to answer it."""
    start = next((i for i in reversed(range(len(thread.entries))) if isinstance(thread.entries[i], Reply)), None)
    return [
        *_used(thread.entries[start:] if start is not None else []),
        *([MAIL_TOOL] if thread.row.turn.reply_to else []),
    ]


def _used(entries: Iterable[object]) -> list[str]:
    names: list[str] = []
    for entry in entries:
        if isinstance(entry, Reply):
            names += [call.name for call in entry.calls]
        elif isinstance(entry, Result):
            names += entry.effects.loads or []
    return names


def _permitted(tools: Mapping[str, Tool], settings: Settings) -> dict[str, Tool]:
    return {name: tool for name, tool in tools.items() if not denied_outright(tool.name, settings, tool.aliases)}


def _on_demand(tools: Mapping[str, Tool], runtime: Runtime, lean: bool) -> list[str]:
    served = [tool.spec for name, tool in tools.items() if name in runtime.mcp_tools]
    many = sum(len(spec.description) + len(json.dumps(spec.schema)) for spec in served) > MAX_MCP_BYTES

    def is_later(name: str, tool: Tool) -> bool:
        if tool.name in runtime.turn_ending and tool.name != MAIL_TOOL:
            return False  # the user counts on the model to call it
        if name in runtime.mcp_tools:
            return many or len(tools) > MAX_TOOLS
        return tool.priority is not None and (lean or tool.priority < CORE_PRIORITY)

    return [name for name, tool in tools.items() if is_later(name, tool)]


def _group(name: str) -> str:
    return name.partition("__")[0] if "__" in name else ""


def _line(names: Collection[str]) -> str:
    parts = []
    for group, members in groupby(sorted(names, key=_group), _group):
        short = [name.removeprefix(f"{group}__") for name in members]
        listed = ", ".join(short)
        if group:
            listed = f"{group} ({listed if len(listed) <= _MAX_NAMED_CHARS else f'{len(short)} tools'})"
        parts.append(listed)
    return ", ".join(parts)


def _named(given: str, tools: Mapping[str, Tool]) -> dict[str, Tool]:
    """Find the tools that a name means: one tool, all of a group, or those with that name within their group."""
    key = given.strip().lower().replace(".", "__").removesuffix("*").removesuffix("__")
    for form in (str, _group, lambda name: name.partition("__")[2]):
        if found := {name: tool for name, tool in tools.items() if key and form(name).lower() == key}:
            return found
    raise ToolError(f"There is no tool or group named {given!r}. There are: {_line(tools)}.")
