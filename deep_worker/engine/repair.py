"""Repairing a history that a provider refuses. Each repair is a log entry, so it holds for later requests too."""

from __future__ import annotations

from deep_worker.engine.compaction import MAX_TRIES, shrink, what_fills
from deep_worker.engine.requests import Halt
from deep_worker.engine.runtime import Runtime
from deep_worker.engine.setup import record_setup
from deep_worker.engine.thread import Thread
from deep_worker.log.entries import ModelChange, Repair, Reply
from deep_worker.providers.base import ModelError, ResultsMessage, UserMessage

_MIN_MESSAGE_CHARS = 4000  # a summary of less than this would free no room


class Repairs:
    """The repairs for one request. Each is tried once."""

    def __init__(self, thread: Thread, runtime: Runtime) -> None:
        self._thread, self._runtime = thread, runtime
        self._tried: set[str] = set()
        self._overflows = 0

    async def mend(self, error: ModelError) -> None:
        """Return once the request is worth sending again; otherwise raise."""
        if error.fault == "overflow":
            await self._overflow(error)
            return
        if error.unexplained and "size" not in self._tried and self._is_largest_yet():
            await self._try_smaller(error)
            return
        if error.fault not in ("signature", "images", "history"):
            raise error
        step = self._step_at_fault(error)
        repair = {
            "signature": Repair("thinking", str(error)),
            "images": Repair("images", str(error)),
            "history": Repair("calls", str(error), (step, step) if step else None),
        }[error.fault]
        attached = repair.drop == "images" and self._thread.conversation().size()[1]
        if repair.drop in self._tried or not (self._thread.row.steps or attached):
            raise Halt(f"{error} {self._way_out(step)}", "history", failed=True)
        self._tried.add(repair.drop)
        await self._thread.commit(repair)

    def _is_largest_yet(self) -> bool:
        context, model = self._thread.context, self._runtime.settings.model
        passed = [e.usage.input_tokens for e in self._thread.entries if isinstance(e, Reply) and e.model == model]
        worthwhile = self._thread.row.steps > 0 and context.chars - context.fixed_chars >= _MIN_MESSAGE_CHARS
        return worthwhile and context.tokens > max(passed, default=0)

    async def _try_smaller(self, error: ModelError) -> None:
        """Servers word an overflow in more ways than we know, and a thread that has one would fail for good."""
        self._tried.add("size")
        self._thread.notice(f"The request may have been too large, so a smaller one is tried. {error}")
        try:
            await shrink(self._thread, self._runtime)
        except Halt as halt:
            if halt.code != "summary":
                raise
            raise error from None  # the small request for a summary failed too, so size is not the cause

    async def _overflow(self, error: ModelError) -> None:
        thread = self._thread
        thread.notice(f"The request was too large for the model. {error}")
        if error.window and (model := thread.latest(ModelChange)) and model.window != error.window:
            await thread.commit(ModelChange(model.provider, model.model, error.window))
            await record_setup(thread, self._runtime)
        # Images weigh far more in bytes than in tokens. The newest goes last, since the model has yet to see it.
        pictured = [
            step
            for step, message in zip(thread.context.sources, thread.conversation().messages, strict=True)
            if (isinstance(message, UserMessage) and message.images)
            or (isinstance(message, ResultsMessage) and any(result.images for result in message.results))
        ]
        if pictured and not error.window:
            await thread.commit(Repair("images", str(error), (0, pictured[max(len(pictured) - 2, 0)])))
            return
        self._overflows += 1
        if self._overflows > MAX_TRIES:
            raise Halt(f"{error} {what_fills(thread)}", "context_full")
        await shrink(thread, self._runtime)

    def _step_at_fault(self, error: ModelError) -> int | None:
        sources = self._thread.context.sources
        index = error.message_index
        return sources[index] if index is not None and 0 <= index < len(sources) else None

    def _way_out(self, step: int | None) -> str:
        thread = self._thread
        if not thread.row.steps:
            return "The thread has no step yet, so the fault is in its first message or in the settings."
        where = (
            "Step {} is at fault." if step else "The provider names no step; the last that it accepted led to step {}."
        )
        step = step or thread.row.steps
        return f"{where.format(step)} Go on from before it with: dwcli fork {thread.id} --at {step - 1}"
