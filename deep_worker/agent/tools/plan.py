"""Plan mode: nothing is changed until the user accepts a plan, which is an approval like any other."""

from __future__ import annotations

from dataclasses import replace

from pydantic import Field

from deep_worker.config.settings import PLAN_TOOL, Settings
from deep_worker.engine.thread import Thread
from deep_worker.engine.threads import Threads
from deep_worker.safety.policy import Action
from deep_worker.tools.base import CallContext, Output, Tool
from deep_worker.tools.typed import Arguments, TypedTool


class Plan(Arguments):
    plan: str = Field(min_length=1, max_length=50_000)


def needs_plan_tool(thread: Thread, settings: Settings) -> bool:
    """A crash may come between the end of plan mode and the call's result, so an open call keeps the tool."""
    step = thread.step
    is_open = step and any(step.calls[index].name == PLAN_TOOL for index in step.started if index not in step.results)
    return not thread.settings.ancestors and bool(settings.plan or is_open)


def plan_tool(threads: Threads) -> Tool:
    def action(arguments: Plan, context: CallContext) -> Action:
        return Action(PLAN_TOOL, asks="accepting this plan lets the agent make changes", insists=True)

    async def run(arguments: Plan, context: CallContext) -> Output:
        thread = threads.call_site(context)[0]
        await thread.change_settings(replace(thread.settings, flags=thread.settings.flags | {"plan": False}))
        return Output("The user accepted the plan, and plan mode is over. Carry it out now.")

    description = "Show the user your plan. If they accept it, you may make changes."
    return TypedTool(PLAN_TOOL, description, Plan, run, action, repeatable=True, aliases=("ExitPlanMode",), brief=True)
