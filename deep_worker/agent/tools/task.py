"""The `task` tool: a child thread with a fresh context does a piece of work, and reports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from pydantic import Field

from deep_worker.agent.tools.task_report import report
from deep_worker.agent.worktrees import give_worktree, take_work
from deep_worker.engine.threads import Threads
from deep_worker.log.entries import Input
from deep_worker.log.state import TASK_TOOL, child_id, task_key
from deep_worker.store import log as sql
from deep_worker.tools.base import CallContext, Output, Tool, ToolError
from deep_worker.tools.typed import Arguments, TypedTool

MAX_DEPTH = 2
MAX_PER_REPLY = 20
GENERAL = "general-purpose"


class TaskArguments(Arguments):
    description: str = Field(min_length=1)
    subagent_type: str | None = None
    resume: str | None = Field(None, description="An earlier sub-agent's id.")
    worktree: bool = Field(False, description="Work apart, then merge back.")


def task_tool(threads: Threads, kinds: Mapping[str, str]) -> Tool:
    """Return the tool. `kinds` holds the description of each named kind of sub-agent."""

    async def run(arguments: TaskArguments, context: CallContext) -> Output:
        parent, step, index = threads.call_site(context)
        if sum(call.name == TASK_TOOL for call in step.calls[:index]) >= MAX_PER_REPLY:
            raise ToolError(f"One reply may start {MAX_PER_REPLY} sub-agents. Start this one in your next.")
        key, fresh_id = task_key(parent.id, context.key), child_id(parent.id, context.key)
        async with threads.open(arguments.resume or fresh_id) as runner:
            child = runner.thread
            if await parent.store.run(lambda db: sql.read_receipt(db, key)):
                await runner.wake()
            else:
                if arguments.resume and child.row.parent_id != parent.id:
                    raise ToolError(f"{arguments.resume!r} is no sub-agent of yours. Leave `resume` out for a new one.")
                kind = child.settings.kinds[-1] if arguments.resume else _kind(arguments.subagent_type, kinds)
                if arguments.worktree and not context.settings.plan:
                    await give_worktree(parent, child.id, context)
                child.row.parent_id = parent.id
                ancestors, lineage = [*parent.settings.ancestors, parent.id], [*parent.settings.kinds, kind]
                await child.change_settings(replace(parent.settings, ancestors=ancestors, kinds=lineage))
                await runner.submit(Input(fresh_id, arguments.description, "parent"), key=key)
            await runner.until_idle()
            output = await report(child, fresh_id)
            output.text += await take_work(parent, child, context)
            return output

    description = (
        "Hand a large, separable job to a sub-agent with your tools, and get its report. It sees only `description`. "
        "Several run side by side."
    )
    if kinds:
        description += " Optional kinds for subagent_type:" + "".join(f"\n- {k}: {v}" for k, v in kinds.items())
    return TypedTool(
        TASK_TOOL,
        description,
        TaskArguments,
        run,
        repeatable=True,
        overlaps=True,
        aliases=("Agent",),
        priority=115,
        brief=True,
    )


def _kind(given: str | None, kinds: Mapping[str, str]) -> str:
    wanted = (given or GENERAL).strip().lower()
    if found := next((name for name in kinds if name.lower() == wanted), ""):
        return found
    if wanted != GENERAL:
        raise ToolError(f"There is no sub-agent kind {given!r}. The kinds are: {', '.join([GENERAL, *kinds])}.")
    return ""
