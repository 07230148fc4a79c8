"""The tools ls, glob and grep. Their work is in `search`, whose libraries are slow to import."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from deep_worker.safety.policy import Action
from deep_worker.tools.base import CallContext, Output, Tool
from deep_worker.tools.files.outside import Reading
from deep_worker.tools.files.read import READ_FILE
from deep_worker.tools.files.search_arguments import GlobArguments, GrepArguments, LsArguments
from deep_worker.tools.limits import Deadline, in_thread
from deep_worker.tools.typed import TypedTool

A = TypeVar("A", bound=LsArguments | GlobArguments | GrepArguments)


def _tool(name: str, description: str, model: type[A], related: Sequence[Tool] = ()) -> TypedTool[A]:
    async def run(arguments: A, context: CallContext) -> Output:
        context = arguments.permitted(context)

        def work(deadline: Deadline) -> Output:
            from deep_worker.tools.files.search import find

            return find(arguments, context, deadline)

        return await in_thread(work, context.settings.command_timeout, context.owner)

    async def action(arguments: A, context: CallContext) -> Action:
        return await arguments.judged(Action(name, arguments.path, related=related), context, folders=True)

    return TypedTool(
        name,
        description,
        model,
        run,
        action,
        Reading.preview,
        read_only=True,
        rule_kind="path",
        brief=True,
        short_calls=True,
    )


LS = _tool("ls", "List a folder.", LsArguments)
GLOB = _tool("glob", "Find files by name, at any depth.", GlobArguments)
GREP = _tool(
    "grep", "Find text inside files. Gives path:line:text. Start with (?i) to ignore case.", GrepArguments, [READ_FILE]
)
