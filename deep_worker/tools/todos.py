"""The plan that an agent keeps. It is stored with the call's result, and survives compaction."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from deep_worker.log.effects import Effects
from deep_worker.tools.base import CallContext, Output
from deep_worker.tools.typed import Arguments, TypedTool


class Todo(Arguments):
    content: str = Field(min_length=1, max_length=500)
    status: Literal["pending", "in_progress", "completed"] = "pending"


class TodoArguments(Arguments):
    todos: list[Todo] = Field(max_length=100)


async def _run(arguments: TodoArguments, context: CallContext) -> Output:
    done = sum(todo.status == "completed" for todo in arguments.todos)
    effects = Effects(todos=[todo.model_dump() for todo in arguments.todos])
    return Output(f"Saved: {done} of {len(arguments.todos)} completed.", effects=effects)


WRITE_TODOS = TypedTool(
    "write_todos",
    "Set your todo list, for a job of many steps.",
    TodoArguments,
    _run,
    read_only=True,
    aliases=("TodoWrite",),
    brief=True,
    priority=120,
)
