"""The spans that committed entries stand for, named by OpenTelemetry's conventions for generative AI.

Ids follow from the log, so a turn that goes on after a crash stays in its trace.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from deep_worker.config.providers import PROVIDERS
from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Charge, Entry, Input, ModelChange, Reply, Result, Resumed, TurnEnd
from deep_worker.log.parts import Usage
from deep_worker.log.state import child_id

_MAX_TEXT = 20_000


@dataclass(slots=True)
class Span:
    trace_id: bytes
    id: bytes
    parent_id: bytes
    name: str
    start: float
    end: float
    attributes: dict[str, Any]  # those that are None are left out; "error.type" marks a failure
    is_client: bool = False


class TurnTrace:
    """One turn of a thread, or its part since the user resumed it. A sub-agent's lies in its parent's trace."""

    def __init__(self, thread: Thread, parent: tuple[Thread, TurnTrace] | None, with_text: bool) -> None:
        self._first, self._with_text = _first_of_turn(thread), with_text
        own = _id(thread.id, self._first.seq, self._first.time)
        self._id, self._parent_id = own[16:24], b""
        self.trace_id: bytes = own[:16]
        if parent:
            self.trace_id = parent[1].trace_id
            self._parent_id = _task_call(parent[0], thread.id) or parent[1]._id

    def span(self, thread: Thread, entry: Entry) -> Span | None:
        """Return the span that this entry ends, if any."""
        match entry:
            case Reply():
                span = self._model_call(thread, entry)
            case Charge():
                attributes = _model(thread, entry.model, entry.usage, entry.cost_usd)
                span = self._child(thread, entry, "chat", entry.model, 0, attributes)
                span.attributes["deep_worker.purpose"], span.is_client = entry.purpose, True
            case Result():
                span = self._tool_call(thread, entry)
            case TurnEnd():
                span = self._turn(thread, entry)
            case _:
                return None
        span.attributes["gen_ai.conversation.id"] = thread.id
        return span

    def _child(self, thread: Thread, entry: Entry, operation: str, of: str, ms: int, more: dict[str, Any]) -> Span:
        id, start = _id(thread.id, entry.seq)[:8], max(entry.time - ms / 1000, self._first.time)
        attributes = {"gen_ai.operation.name": operation, **more}
        return Span(self.trace_id, id, self._id, f"{operation} {of}".strip(), start, entry.time, attributes)

    def _model_call(self, thread: Thread, reply: Reply) -> Span:
        attributes = _model(thread, reply.model, reply.usage, reply.cost_usd)
        finish = "tool_call" if reply.calls else "stop" if reply.stop == "end" else reply.stop
        attributes["gen_ai.response.finish_reasons"] = [finish]
        if self._with_text:
            calls = [{"type": "tool_call", "id": call.id, "name": call.name} for call in reply.calls]
            attributes["gen_ai.output.messages"] = _message("assistant", reply.text, calls, finish_reason=finish)
        span = self._child(thread, reply, "chat", reply.model, reply.duration_ms, attributes)
        span.is_client = True
        return span

    def _tool_call(self, thread: Thread, result: Result) -> Span:
        reply = thread.reply
        call = reply.calls[result.index] if reply else None
        attributes: dict[str, Any] = {
            "gen_ai.tool.name": result.name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": call and call.id,
            "error.type": None if result.status == "ok" else result.status,
        }
        if self._with_text:
            attributes["gen_ai.tool.call.arguments"] = call and json.dumps(call.arguments)[:_MAX_TEXT]
            attributes["gen_ai.tool.call.result"] = result.text[:_MAX_TEXT]
        span = self._child(thread, result, "execute_tool", result.name, result.duration_ms, attributes)
        if reply:  # a sub-agent names this span as its parent before the result exists
            span.id = _id(thread.id, f"{reply.seq}.{result.index}")[:8]
        if thread.step and (started := thread.step.started.get(result.index)):
            span.start = started.time
        return span

    def _turn(self, thread: Thread, end: TurnEnd) -> Span:
        kinds, model = thread.settings.kinds, thread.latest(ModelChange)
        name = (kinds[-1] or "general-purpose") if kinds else thread.store.agent.name
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": name,
            "gen_ai.provider.name": _provider(thread),
            "gen_ai.request.model": model and model.model,
            "deep_worker.status": end.status,
            "deep_worker.code": end.code or None,
            "error.type": (end.code or "failed") if end.status == "failed" else None,
        }
        if self._with_text and isinstance(self._first, Input):
            attributes["gen_ai.input.messages"] = _message("user", self._first.text, [])
        if self._with_text and thread.reply and thread.row.turn.answered:
            attributes["gen_ai.output.messages"] = _message("assistant", thread.reply.text, [], finish_reason="stop")
        start, now = self._first.time, end.time or thread.row.updated  # an end that could not be stored has no time
        return Span(self.trace_id, self._id, self._parent_id, f"invoke_agent {name}", start, now, attributes)


def may_begin_turn(entry: Entry) -> bool:
    return (isinstance(entry, Input) and entry.starts_turn) or (isinstance(entry, Resumed) and not entry.after_crash)


def _first_of_turn(thread: Thread) -> Entry:
    """A summary may have evicted the turn's input. Then, after a crash, the rest of the turn is a trace of its own."""
    resumed: Entry | None = None
    for entry in reversed(thread.entries):
        if isinstance(entry, TurnEnd) and resumed:
            break
        if may_begin_turn(entry):
            if isinstance(entry, Input):
                return entry
            resumed = entry  # unless an end lies before it, the user only cut a wait short
    return resumed or thread.entries[-1]


def _task_call(parent: Thread, child: str) -> bytes | None:
    if step := parent.step:
        for index in step.open_tasks():
            if child in (child_id(parent.id, step.key(index)), step.calls[index].arguments.get("resume")):
                return _id(parent.id, step.key(index))[:8]
    return None


def _id(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


def _provider(thread: Thread) -> str | None:
    model = thread.latest(ModelChange)
    row = PROVIDERS.get(model.provider) if model else None
    return row.telemetry_name or row.name if row else None


def _model(thread: Thread, model: str, usage: Usage, cost: float | None) -> dict[str, Any]:
    return {
        "gen_ai.provider.name": _provider(thread),
        "gen_ai.request.model": model,
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "deep_worker.cost_usd": cost,
    }


def _message(role: str, text: str, calls: list[dict[str, str]], **more: str) -> str:
    parts = [{"type": "text", "content": text[:_MAX_TEXT]}] if text else []
    return json.dumps([{"role": role, "parts": parts + calls, **more}])
