"""An MCP server's questions, as entries in the log of the thread that calls it."""

from __future__ import annotations

from contextlib import suppress

from deep_worker.config.paths import new_id
from deep_worker.engine import unattended
from deep_worker.engine.approvals import wait_for_answer
from deep_worker.engine.snapshots import while_asking
from deep_worker.engine.threads import Threads
from deep_worker.errors import NotFound
from deep_worker.log.entries import BY_RUNTIME, Ask
from deep_worker.tools.base import CallContext, Output

_NOBODY = "The server asked the user a question. It was declined, since nobody is here to answer."


class ServerQuestions:
    """The questions of one call."""

    def __init__(self, threads: Threads, context: CallContext) -> None:
        self._threads, self._context = threads, context
        self._has_asked = False
        self._unanswered: Output | None = None

    async def ask(self, question: str, options: list[str]) -> str | None:
        thread, step, index = self._threads.call_site(self._context)
        if self._context.settings.unattended:
            self._unanswered = unattended.denied(_NOBODY, thread.id, step.calls[index], question, "its server asks you")
            return None
        await self._withdraw()
        async with while_asking(thread.snapshots, self._context.tag):
            self._has_asked = True
            await thread.commit(ask := Ask(new_id(), index, question=True, asked=question, options=options))
            answer = await wait_for_answer(thread, step, ask)
        if not answer.approved:
            reason = f": {answer.text}" if answer.text else "."
            self._unanswered = Output(f"The user declined the server's question{reason}")
        return answer.text if answer.approved else None

    async def finish(self, output: Output) -> None:
        if await self._withdraw():
            output.text += "\n[The call ended before the user had answered the server's question.]"
        if self._unanswered:
            output.text += f"\n[{self._unanswered.text}]"
            output.effects.denied = self._unanswered.effects.denied

    async def _withdraw(self) -> bool:
        """Close the question that the server no longer waits for, if there is one."""
        if self._has_asked:
            thread, step, index = self._threads.call_site(self._context)
            await thread.settled()
            with suppress(NotFound):
                await self._threads.runners[thread.id].answer(
                    step.asks[index].id, False, "The server stopped waiting.", BY_RUNTIME
                )
                return True
        return False
