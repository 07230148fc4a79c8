"""The `ask_user` tool. The question and its answer are log entries, so the wait outlasts a restart."""

from __future__ import annotations

from pydantic import Field

from deep_worker.config.paths import new_id
from deep_worker.engine import unattended
from deep_worker.engine.approvals import declined, wait_for_answer
from deep_worker.engine.threads import Threads
from deep_worker.log.entries import Ask
from deep_worker.tools.base import CallContext, Output, Tool
from deep_worker.tools.typed import Arguments, TypedTool

_NOBODY = "Nobody is here to answer. Make the safest reasonable choice, go on, and name that choice in your report."


class Question(Arguments):
    question: str = Field(min_length=1, max_length=10_000)
    # At most nine, so that one key picks one.
    options: list[str] = Field([], max_length=9, description="Choices, if any")

    def meant(self, answer: str) -> str:
        """A number picks an option, unless it is the text of one. Doing this here serves every front end."""
        numbered = {str(number): option for number, option in enumerate(self.options, 1)}
        return answer if answer.strip() in self.options else numbered.get(answer.strip(), answer)


def ask_user_tool(threads: Threads) -> Tool:
    async def run(arguments: Question, context: CallContext) -> Output:
        thread, step, index = threads.call_site(context)
        await thread.wait_until(lambda: step.open_calls()[0] == index)  # one question at a time
        ask = step.asks.get(index)
        if not ask or not ask.question:
            if context.settings.unattended:
                return unattended.denied(_NOBODY, thread.id, step.calls[index], arguments.question, "it asks you")
            await thread.commit(ask := Ask(new_id(), index, question=True))
        answer = await wait_for_answer(thread, step, ask)
        return (
            Output(arguments.meant(answer.text)) if answer.approved else declined("The user declined to answer", answer)
        )

    description = "Ask the user, only for what you cannot find out yourself."
    aliases = ("AskUserQuestion",)
    return TypedTool("ask_user", description, Question, run, read_only=True, aliases=aliases, priority=90, brief=True)
