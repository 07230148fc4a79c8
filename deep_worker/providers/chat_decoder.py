"""A reply from chat completion chunks, as different servers send them."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any

from deep_worker.log.entries import Call, Part, Text, Thinking, Usage, clean_text
from deep_worker.providers import wire
from deep_worker.providers.base import Completion, ModelError, OnDelta, Stop

_STOPS: dict[str, Stop] = {
    "length": "max_tokens",
    "content_filter": "refusal",
    "model_context_window_exceeded": "context_full",
}
_FAILED_STOPS = ("error", "insufficient_system_resource", "aborted")


@dataclass(slots=True)
class _Draft:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    def call(self) -> Call:
        return wire.parse_call(self.id or f"call_{os.urandom(8).hex()}", self.name, wire.join(self.pieces))

    def is_over(self, call_id: str, name: str) -> bool:
        """Whether a fragment at this call's index starts another: some servers give all calls index 0."""
        if call_id and self.id:
            return call_id != self.id
        if not (name and self.name):
            return False
        # With no ids, a name starts a call, unless the server repeats it while the arguments come.
        return name != self.name or (bool(self.pieces) and self.call().malformed is None)


class ChatDecoder:
    def __init__(self, on_delta: OnDelta) -> None:
        self.closed = False
        self._on_delta = on_delta
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._refusal: list[str] = []
        self._field = ""  # where this server puts its reasoning, and wants it back
        self._details: list[dict[str, Any]] = []
        self._drafts: list[_Draft] = []
        self._at_index: dict[int | None, _Draft] = {}
        self._finish = ""
        self._usage: dict[str, Any] = {}

    def feed(self, event: dict[str, Any]) -> bool:
        self._usage = event.get("usage") or self._usage
        if not (choices := event.get("choices")):
            return False
        self._finish = choices[0].get("finish_reason") or self._finish
        delta, progress = choices[0].get("delta") or {}, False
        if text := delta.get("reasoning_content") or delta.get("reasoning"):
            self._field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
            self._thinking.append(text)
            self._on_delta("thinking", clean_text(text))
            progress = True
        if text := delta.get("content"):
            self._text.append(text)
            self._on_delta("text", clean_text(text))
            progress = True
        if text := delta.get("refusal"):
            self._refusal.append(text)
            progress = True
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
            progress = True
        for fragment in delta.get("tool_calls") or ():
            self._add_fragment(fragment)
            progress = True
        return progress

    def _add_detail(self, detail: dict[str, Any]) -> None:
        """OpenRouter streams a reasoning block in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail["type"])
        same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if key and same and not last.get("signature"):
            text = (last.get(key) or "") + (detail.get(key) or "")
            last |= {name: value for name, value in detail.items() if value} | {key: text}
        else:
            self._details.append(detail)

    def _add_fragment(self, fragment: dict[str, Any]) -> None:
        function, index = fragment.get("function") or {}, fragment.get("index")
        call_id, name = fragment.get("id") or "", function.get("name") or ""
        draft = self._at_index.get(index)
        if draft is None or draft.is_over(call_id, name):
            draft = self._at_index[index] = _Draft()
            self._drafts.append(draft)
        draft.id, draft.name = draft.id or call_id, draft.name or name
        if arguments := function.get("arguments"):
            draft.pieces.append(arguments if isinstance(arguments, str) else wire.to_json(arguments))

    def completion(self) -> Completion | None:
        if not self._finish:
            return None
        if self._finish in _FAILED_STOPS:
            raise ModelError("transient", f"The server gave up on the reply ({self._finish}).")
        stop = "refusal" if self._refusal else _STOPS.get(self._finish, "end")
        parts: list[Part] = []
        if self._details:
            details = [{k: wire.join([v]) if isinstance(v, str) else v for k, v in d.items()} for d in self._details]
            signed = any(detail.get("signature") or detail.get("data") for detail in details)
            parts.append(Thinking(wire.join(self._thinking), {"details": details}, signed))
        elif self._thinking:
            parts.append(Thinking(wire.join(self._thinking), {"field": self._field}))
        if self._text:
            parts.append(Text(wire.join(self._text)))
        if stop == "end":
            parts += [draft.call() for draft in self._drafts]
        elif stop != "refusal":  # cut off: in the last call, or in any that streamed beside it
            parts += [call for draft in self._drafts[:-1] if (call := draft.call()).malformed is None]
        counts = self._usage | (self._usage.get("prompt_tokens_details") or {})
        usage = Usage(
            int(counts.get("prompt_tokens") or 0),
            int(counts.get("completion_tokens") or 0),
            int(counts.get("cached_tokens") or counts.get("prompt_cache_hit_tokens") or 0),
            int(counts.get("cache_write_tokens") or 0),
        )
        cost = counts.get("cost")
        return Completion(parts, stop, usage, cost if isinstance(cost, int | float) else None, wire.join(self._refusal))
