"""What a service's file uses to declare its capabilities."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeVar

from deep_worker.tools.base import CallContext, Output, Tool, ToolError
from deep_worker.tools.services.api import caller_env
from deep_worker.tools.typed import Arguments, TypedTool

A = TypeVar("A", bound=Arguments)


def capability(
    name: str,
    description: str,
    arguments: type[A],
    run: Callable[[A, CallContext], Awaitable[str]],
    read_only: bool = True,
) -> Tool:
    """`name` is such as `exa.search`. `run` may read an answer as documented: any other shape becomes an error."""

    async def checked(given: A, context: CallContext) -> Output:
        caller_env.set(context.settings.env)
        try:
            return Output(await run(given, context))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            service = name.partition(".")[0]
            raise ToolError(f"{service} answered in an unknown form ({type(error).__name__}: {error}).") from None

    return TypedTool(name, description, arguments, checked, read_only=read_only)


def clip(text: str | None, limit: int) -> str:
    """At most `limit` characters of it, and how much was left out."""
    text = (text or "").strip()
    return text if len(text) <= limit else f"{text[:limit]}… [{len(text) - limit:,} more characters]"
