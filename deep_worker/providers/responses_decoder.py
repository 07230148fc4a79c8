"""A reply from the events of OpenAI's Responses API."""

from __future__ import annotations

from typing import Any

from deep_worker.config.settings import Settings
from deep_worker.log.entries import Part, Text, Thinking, Usage, clean_text
from deep_worker.providers import failures, wire
from deep_worker.providers.base import Completion, OnDelta, Stop

_STATUSES = {None: 500, "server_error": 500, "server_is_overloaded": 503, "rate_limit_exceeded": 429, "slow_down": 429}


class ResponsesDecoder:
    """Deltas are only shown. The reply is made of the finished items, which alone hold the whole of the reasoning."""

    def __init__(self, settings: Settings, on_delta: OnDelta) -> None:
        self.closed = False
        self._settings, self._on_delta = settings, on_delta
        self._items: list[dict[str, Any]] = []
        self._response: dict[str, Any] | None = None

    def feed(self, event: dict[str, Any]) -> bool:
        kind: str = event["type"]
        match kind:
            case "response.output_text.delta":
                self._on_delta("text", clean_text(event["delta"]))
            case "response.reasoning_summary_text.delta":
                self._on_delta("thinking", clean_text(event["delta"]))
            case "response.reasoning_summary_part.added" if event["summary_index"]:
                self._on_delta("thinking", "\n\n")
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self._response, self.closed = event["response"], True
            case "response.failed" | "error":
                error = event if kind == "error" else event["response"].get("error") or {}
                raise failures.server_error(self._settings, error, _STATUSES.get(error.get("code"), 400))
        return kind.endswith((".delta", ".added", ".done"))

    def completion(self) -> Completion | None:
        if (response := self._response) is None:
            return None
        stop: Stop = "end"
        if response.get("status") == "incomplete":
            filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
            stop = "refusal" if filtered else "max_tokens"
        items = self._items + (response.get("output") or [])[len(self._items) :]
        contents = [content for item in items if item["type"] == "message" for content in item["content"]]
        refusals = [content["refusal"] for content in contents if content["type"] == "refusal"]
        stop = "refusal" if refusals else stop
        counts = response.get("usage") or {}
        counts |= counts.get("input_tokens_details") or {}
        names = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")
        usage = Usage(*(int(counts.get(name) or 0) for name in names))
        return Completion(
            [part for item in items for part in _parts(item, stop)], stop, usage, None, wire.join(refusals)
        )


def _parts(item: dict[str, Any], stop: Stop) -> list[Part]:
    match item["type"]:
        case "reasoning":
            text = wire.join(["\n\n".join(summary["text"] for summary in item["summary"])])
            if not item.get("encrypted_content"):  # nothing is stored, so its id alone would be refused
                return [Thinking(text)]
            kept = {name: item[name] for name in ("type", "id", "summary", "encrypted_content")}
            return [Thinking(text, {"item": kept}, signed=True)]
        case "message" if text := wire.join([c["text"] for c in item["content"] if c["type"] == "output_text"]):
            # The model wants to be told again whether this was a remark or its answer.
            return [Thinking("", {"phase": item["phase"]}), Text(text)] if item.get("phase") else [Text(text)]
        case "function_call" if stop == "end" or (stop == "max_tokens" and item.get("status") == "completed"):
            return [wire.parse_call(item["call_id"], item["name"], wire.join([item["arguments"]]))]
    return []
