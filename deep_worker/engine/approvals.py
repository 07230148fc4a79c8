"""Where a call waits for the user: for an approval, or for the answer to a question."""

from __future__ import annotations

import asyncio
from typing import Any

from pydantic import Field

from deep_worker.config.paths import new_id
from deep_worker.engine.runtime import RuntimeSource
from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Ask, clean_text
from deep_worker.log.state import Step
from deep_worker.safety.policy import Action, Decision, decide
from deep_worker.tools.base import CallContext, Output, Tool, ToolError
from deep_worker.tools.typed import Arguments, TypedTool

_QUICK_CHARS = 500  # a longer command is judged off the event loop


class Question(Arguments):
    question: str = Field(min_length=1, max_length=10_000)


async def _unanswered(arguments: Question, context: CallContext) -> Output:
    raise ToolError("Nobody can be asked from here.")


# `consult` gives its result, since the wait must be in the log to outlast a restart.
ASK_USER = TypedTool(
    "ask_user",
    "Ask the user, and wait for the answer, which may take hours. Only for what you cannot find out or decide.",
    Question,
    _unanswered,
)


async def consult(
    thread: Thread, runtimes: RuntimeSource, step: Step, index: int, tool: Tool, arguments: Any, context: CallContext
) -> Output | None:
    """The call's result if the rules or the user settle it. None if it is to run."""
    if not (ask := step.asks.get(index)):
        decision = await _decide(thread, runtimes, step, tool, arguments, context)
        if decision.verdict == "deny":
            return Output(decision.reason, "denied")
        if tool is ASK_USER:
            ask = Ask(new_id(), index, question=True)
        elif decision.verdict == "ask":
            preview = clean_text(await tool.preview(arguments, context))
            ask = Ask(new_id(), index, decision.reason, preview, always=list(decision.always))
        else:
            return None
        await thread.commit(ask)
    await thread.wait_until(lambda: ask.id in step.answers)
    answer = step.answers[ask.id]
    if answer.approved:
        if ask.question:
            return Output(answer.text)
        decision = await _decide(
            thread, runtimes, step, tool, arguments, context
        )  # a deny rule may be newer than the question
        return Output(decision.reason, "denied") if decision.verdict == "deny" else None
    refusal = "The user declined to answer" if ask.question else "The user denied this call"
    return Output(refusal + (f": {answer.text}" if answer.text else "."), "denied")


async def _decide(
    thread: Thread, runtimes: RuntimeSource, step: Step, tool: Tool, arguments: Any, context: CallContext
) -> Decision:
    if step.asks:  # the step's settings date from before a wait, which may have taken hours
        context.settings = (await runtimes(thread)).settings
    action = tool.action(arguments, context)
    if not isinstance(action, Action):
        action = await action
    if len(action.subject) > _QUICK_CHARS:
        return await asyncio.to_thread(decide, action, context.settings)
    return decide(action, context.settings)
