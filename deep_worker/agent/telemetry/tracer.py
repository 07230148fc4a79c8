"""The observer that traces an agent's threads. Without the variables it costs one look-up for each entry."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import quote
from weakref import WeakKeyDictionary

from deep_worker.agent.settings import AgentSettings
from deep_worker.agent.telemetry.spans import TurnTrace, may_begin_turn
from deep_worker.agent.telemetry.variables import Collector, collector_for
from deep_worker.engine.thread import Thread
from deep_worker.errors import Refused
from deep_worker.log.entries import Charge, Entry, TurnEnd
from deep_worker.safety import secrets
from deep_worker.store.agent_log import AgentLog

if TYPE_CHECKING:
    from deep_worker.agent.telemetry.otlp import Sender

_FLUSH_SECONDS = 1.0
_CREDENTIAL = re.compile(r"auth(?!or\b)|key|token|secret|password|honeycomb-team|dsn", re.IGNORECASE)


class Tracer:
    """Turns committed entries into spans to send. `open_thread` returns a thread by its id, if it is open."""

    def __init__(self, settings: AgentSettings, log: AgentLog, open_thread: Callable[[str], Thread | None]) -> None:
        self._settings, self._log, self._open_thread = settings, log, open_thread
        self._turns: WeakKeyDictionary[Thread, tuple[TurnTrace, Collector] | None] = WeakKeyDictionary()
        self._senders: dict[Collector, Sender] = {}

    def observe(self, thread: Thread, entry: Entry) -> None:
        if may_begin_turn(entry):
            self._turns.pop(thread, None)
        if not (traced := self._turn(thread)):
            return
        turn, collector = traced
        if int.from_bytes(turn.trace_id[8:]) < collector.ratio * 2**64 and (span := turn.span(thread, entry)):
            last = isinstance(entry, TurnEnd) or (isinstance(entry, Charge) and not thread.row.unfinished)
            self._sender(collector).add(span, hurry=last)

    async def close(self) -> None:
        """Give the spans that wait a moment to leave, unless their collector is known to fail."""
        senders, self._senders = list(self._senders.values()), {}
        for sender in senders:
            sender.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_SECONDS):
                while any(sender.worth_waiting_for for sender in senders):  # noqa: ASYNC110 (they are threads)
                    await asyncio.sleep(0.01)

    def _turn(self, thread: Thread) -> tuple[TurnTrace, Collector] | None:
        if thread not in self._turns:
            self._turns[thread] = None
            with suppress(Refused):  # the runtime's warnings tell the user
                if collector := collector_for(self._settings.environment(thread.settings)):
                    keys = [value.rpartition(" ")[2] for name, value in collector.headers if _CREDENTIAL.search(name)]
                    secrets.remember([*keys, *(quote(key, safe="") for key in keys)])  # the variable may spell it so
                    self._turns[thread] = TurnTrace(thread, self._parent(thread), collector.with_text), collector
        return self._turns[thread]

    def _parent(self, thread: Thread) -> tuple[Thread, TurnTrace] | None:
        parent = self._open_thread(thread.settings.ancestors[-1]) if thread.settings.ancestors else None
        traced = self._turn(parent) if parent and parent.row.unfinished else None
        return (parent, traced[0]) if parent and traced else None

    def _sender(self, collector: Collector) -> Sender:
        if collector not in self._senders:
            from deep_worker.agent.telemetry.otlp import Sender

            loop = asyncio.get_running_loop()

            def report(text: str) -> None:
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(lambda: self._log.write("warning", text=text))

            self._senders[collector] = Sender(collector, report)
        return self._senders[collector]
