"""The user's own Python functions as tools."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
import json
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

from pydantic import Field, create_model
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from deep_worker.config.plugins import installed
from deep_worker.errors import Refused
from deep_worker.tools.base import CallContext, Output, Tool
from deep_worker.tools.python.environ import scoped_environ
from deep_worker.tools.python.importing import Importer
from deep_worker.tools.typed import Arguments, TypedTool

ENTRY_POINTS = "deep_worker.tools"
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # the names that every provider accepts

Function = Callable[..., Any]


def function_tool(fn: Function) -> Tool:
    """Make a tool from a typed function, sync or async. Raises Refused if a model could not call it."""
    import docstring_parser

    named = fn.func if isinstance(fn, functools.partial) else fn
    name = getattr(named, "__name__", "")
    if not callable(fn) or not _NAME.fullmatch(name):
        raise Refused(
            f"{fn!r:.80} is not a tool. Give a function whose name is up to 64 ASCII letters, digits and '_'."
        )
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise Refused(f"The tool {name} is a generator. Make it return its whole result.")
    doc = docstring_parser.parse(inspect.getdoc(named) or "")
    described = {param.arg_name: param.description for param in doc.params}
    try:
        parameters = _parameters(fn)
        fields = _fields(parameters, getattr(inspect.unwrap(named), "__globals__", {}), described)
        arguments = create_model(name, __base__=Arguments, **fields)
        tool = TypedTool(name, (doc.description or name).strip(), arguments, _runner(fn, parameters))
        json.dumps(tool.spec.schema, allow_nan=False)
    except Exception as error:
        raise Refused(
            f"Cannot describe the arguments of {name} to a model ({_describe(error).splitlines()[0]:.200}). "
            "Annotate them with JSON-like types, dataclasses or pydantic models, defined at module level."
        ) from None
    return tool


def _parameters(fn: Function) -> dict[str, inspect.Parameter]:
    """Return the parameters under made-up field names, since pydantic reserves names such as `json` and `_id`."""
    bound = fn.keywords if isinstance(fn, functools.partial) else {}
    return {
        f"p{number}": parameter
        for number, parameter in enumerate(inspect.signature(fn).parameters.values())
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) and parameter.name not in bound
    }


def _fields(
    parameters: dict[str, inspect.Parameter], namespace: dict[str, Any], described: dict[str, str | None]
) -> dict[str, Any]:
    annotations = {key: Any if p.annotation is p.empty else p.annotation for key, p in parameters.items()}
    hints = get_type_hints(SimpleNamespace(__annotations__=annotations), namespace, include_extras=True)
    fields = {}
    for key, parameter in parameters.items():
        text = described.get(parameter.name)
        field = Field(alias=parameter.name, description=text) if text else Field(alias=parameter.name)
        fields[key] = Annotated[hints[key], field], ... if parameter.default is parameter.empty else parameter.default
    return fields


def _runner(fn: Function, parameters: dict[str, inspect.Parameter]) -> Function:
    async def run(arguments: Arguments, context: CallContext) -> Output:
        positional, named = [], {}
        for key, parameter in parameters.items():
            # Pydantic copies defaults, but the function may rely on getting the original object.
            given = key in arguments.model_fields_set or isinstance(parameter.default, FieldInfo)
            value = getattr(arguments, key) if given else parameter.default
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[parameter.name] = value
        moved = {"PWD": str(context.workspace.root)} if context.workspace.worktree else {}
        try:
            with scoped_environ({**context.settings.env, **moved}):
                returned = await call(functools.partial(fn, *positional, **named))
        except (Exception, SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise asyncio.CancelledError from error
            return Output(_describe(error), "error")
        return Output(returned) if isinstance(returned, str) else await asyncio.to_thread(_output, returned)

    return run


async def call(fn: Callable[[], Any]) -> Any:
    """Await a user's function. A sync one runs in a daemon thread, so that it cannot delay a cancel or an exit."""
    if inspect.iscoroutinefunction(fn):
        return await fn()
    # An exception travels as a value, since a future cannot carry every kind.
    done: Future[tuple[Any, BaseException | None]] = Future()
    done.set_running_or_notify_cancel()

    def work() -> None:
        try:
            done.set_result((fn(), None))
        except BaseException as error:
            done.set_result((None, error))

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    value, error = await asyncio.wrap_future(done)
    if error:
        raise error
    return await value if inspect.isawaitable(value) else value


def _output(returned: object) -> Output:
    if returned is None:
        return Output("Done.")
    try:
        data = to_jsonable_python(returned, fallback=str, inf_nan_mode="null")
    except ValueError:  # a cycle, or bytes that are not text
        return Output(repr(returned))
    return Output(data) if isinstance(data, str) else Output(json.dumps(data, ensure_ascii=False), data=data)


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def load_tools(specs: Sequence[str], folder: str) -> tuple[list[Tool], list[str]]:
    """Return the tools that `--tools` names, then the installed ones, and warnings. It blocks, and rereads files."""
    tools: dict[str, Tool] = {}
    importer = Importer(folder)
    for spec in dict.fromkeys(specs):
        for tool in _from_spec(spec, importer):
            if tools.setdefault(tool.name, tool) is not tool:
                raise Refused(f"--tools {spec}: a tool is named {tool.name} already. Rename one, or drop it.")
    installed, broken = _installed()
    warnings = list(broken)
    for origin, tool in installed:
        if tools.setdefault(tool.name, tool) is not tool:
            warnings.append(f"The tool {tool.name} of entry point {origin} is left out: its name is taken.")
    return list(tools.values()), warnings


def _from_spec(spec: str, importer: Importer) -> list[Tool]:
    source, _, attribute = spec.rpartition(":")
    try:
        module = importer.load(source)
    except ModuleNotFoundError as error:
        raise Refused(
            f"--tools {spec}: no module is named {importer.plain(error.name or source)!r}. Install it beside "
            f"deep-worker, put it in {importer.folder}, or name its file, as in path/tools.py:{attribute}."
        ) from None
    except (Exception, SystemExit) as error:
        raise Refused(
            f"--tools {spec}: importing it failed ({importer.plain(_describe(error))}). Correct it."
        ) from None
    if not hasattr(module, attribute):
        found = [name for name, value in vars(module).items() if inspect.isfunction(value) and name[0] != "_"]
        raise Refused(f"--tools {spec}: it has no {attribute!r}. Its functions: {', '.join(found[:30]) or 'none'}.")
    try:
        return _from_value(getattr(module, attribute))
    except Refused as error:
        raise Refused(f"--tools {spec}: {error}") from None


def _from_value(value: Any) -> list[Tool]:
    items = value if isinstance(value, list | tuple) else [value]
    return [item if isinstance(item, TypedTool) else function_tool(item) for item in items]


@functools.cache
def _installed() -> tuple[list[tuple[str, Tool]], list[str]]:
    tools, warnings = [], []
    for entry in installed(ENTRY_POINTS):
        try:
            tools += [(entry.name, tool) for tool in _from_value(entry.load())]
        except (Exception, SystemExit) as error:
            warnings.append(f"Entry point {entry.name} gives no tools ({_describe(error)}). Repair or uninstall it.")
    return tools, warnings
