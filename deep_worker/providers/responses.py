"""The wire format of OpenAI's Responses API. Each request holds the whole conversation, and the server stores none."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from deep_worker.log.parts import Call, Image, Part, Text, Thinking, Usage
from deep_worker.net import value_at
from deep_worker.providers import failures, tuning, wire
from deep_worker.providers.base import (
    AssistantMessage,
    Completion,
    Conversation,
    Message,
    ModelError,
    OnDelta,
    Stop,
    UserMessage,
)
from deep_worker.providers.stream import Decoder, HttpModel

_STATUSES = {None: 500, "server_error": 500, "server_is_overloaded": 503, "rate_limit_exceeded": 429, "slow_down": 429}
_REASONING_MODEL = re.compile(r"(ft:)?(o\d|codex|gpt-([5-9]|[1-9]\d(?<!35)))(?!.*-chat)")
_DEFAULT_EFFORT = "medium"  # the default of some reasoning models is none
_SUMMARY_REFUSED = re.compile(r"reasoning[. ]summar")

# Only a verified organisation may ask for summaries of the reasoning.
_without_summaries: set[tuple[str | None, ...]] = set()


def _content(text: str, images: list[Image]) -> str | list[dict[str, str]]:
    pictures = [{"type": "input_image", "image_url": wire.data_url(image), "detail": "auto"} for image in images]
    return [{"type": "input_text", "text": text}, *pictures] if pictures else text


def _assistant(message: AssistantMessage) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = []
    phase: dict[str, str] = {}
    for part in message.parts:
        match part:
            case Thinking(replay={"item": item}):
                items.append(item)
            case Thinking(replay={"phase": name}):
                phase = {"phase": name}
            case Text() if part.text.strip():
                items.append({"role": "assistant", "content": part.text, **phase})
                phase = {}
            case Call():
                arguments = wire.to_json(part.arguments)
                items.append({"type": "function_call", "call_id": part.id, "name": part.name, "arguments": arguments})
    while items[-1].get("type") == "reasoning":  # the API refuses reasoning that no other item follows
        items.pop()
    return items


@dataclass
class ResponsesDecoder(Decoder):
    """The reply is built from the finished items, as only they hold all the reasoning. Deltas are just shown."""

    _items: list[dict[str, Any]] = field(default_factory=list)
    _response: dict[str, Any] | None = None
    _usage: dict[str, Any] = field(default_factory=dict)

    def feed(self, event: dict[str, Any]) -> bool:
        kind: str = event["type"]
        self.note_usage(event)
        if kind.endswith(".delta"):
            self.written += len(event.get("delta") or "")
        match kind:
            case "response.output_text.delta":
                self.on_delta("text", event["delta"])
            case "response.reasoning_summary_text.delta":
                self.on_delta("thinking", event["delta"])
            case "response.reasoning_summary_part.added" if event["summary_index"]:
                self.on_delta("thinking", "\n\n")
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self._response, self.closed = event["response"], True
            case "response.failed" | "error":
                error = event if kind == "error" else event["response"].get("error") or {}
                raise failures.server_error(self.settings, error, _STATUSES.get(error.get("code"), 400))
        return kind.endswith((".delta", ".added", ".done"))

    def note_usage(self, event: dict[str, Any]) -> None:
        self._usage = value_at(event, "response", "usage") or self._usage

    def reported(self) -> tuple[Usage, float | None]:
        counts = self._usage | (self._usage.get("input_tokens_details") or {})
        names = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")
        return Usage(*(int(counts.get(name) or 0) for name in names)), None

    def completion(self) -> Completion | None:
        if (response := self._response) is None:
            return None
        items = self._items + (response.get("output") or [])[len(self._items) :]
        contents = [content for item in items if item["type"] == "message" for content in item["content"]]
        refusals = [content["refusal"] for content in contents if content["type"] == "refusal"]
        stop: Stop = "refusal" if refusals else "end"
        if not refusals and response.get("status") == "incomplete":
            stop = "refusal" if value_at(response, "incomplete_details", "reason") == "content_filter" else "max_tokens"
        parts = [part for item in items for part in _parts(item, stop)]
        return Completion(parts, stop, *self.reported(), wire.join(refusals))


def _parts(item: dict[str, Any], stop: Stop) -> list[Part]:
    match item["type"]:
        case "reasoning":
            text = wire.join(["\n\n".join(summary["text"] for summary in item["summary"])])
            if not item.get("encrypted_content"):  # the server stores nothing, so it would refuse the bare id
                return [Thinking(text)]
            kept = {name: item[name] for name in ("type", "id", "summary", "encrypted_content")}
            return [Thinking(text, {"item": kept}, signed=True)]
        case "message" if text := wire.join([c["text"] for c in item["content"] if c["type"] == "output_text"]):
            # The phase marks the text as a remark or as the final answer, and must be sent back with it.
            return [Thinking("", {"phase": item["phase"]}), Text(text)] if item.get("phase") else [Text(text)]
        case "function_call" if stop == "end" or (stop == "max_tokens" and item.get("status") == "completed"):
            return [wire.parse_call(item["call_id"], item["name"], wire.join([item["arguments"]]))]
    return []


class ResponsesModel(HttpModel):
    path = "/responses"
    decoder = ResponsesDecoder
    _tuning: tuning.Tuning

    async def complete(
        self, conversation: Conversation, on_delta: OnDelta, *, larger_output: bool = False
    ) -> Completion:
        account = (self._url, self.name, self._settings.api_key)
        summaries = account not in _without_summaries
        effort = _DEFAULT_EFFORT if _REASONING_MODEL.match(self.name) else None
        # With no limit, a reply may be as long as the model allows, so there is none to raise.
        sent = self._tuning = tuning.choose(self._settings, conversation, False, effort, None)
        self.head_version = summaries, sent
        try:
            return await super().complete(conversation, on_delta)
        except ModelError as error:
            if not summaries or error.fault == "transient" or not _SUMMARY_REFUSED.search(str(error)):
                raise tuning.adapt(self._settings, conversation, sent, error) from None
        _without_summaries.add(account)
        return await self.complete(conversation, on_delta)

    def _items(self, message: Message) -> list[dict[str, Any]]:
        if isinstance(message, UserMessage):
            return [{"role": "user", "content": _content(message.text, message.images)}]
        if isinstance(message, AssistantMessage):
            return _assistant(message)
        return [
            {"type": "function_call_output", "call_id": result.call_id, "output": _content(result.text, result.images)}
            for result in message.results
        ]

    def _head(self, conversation: Conversation, larger_output: bool) -> bytes:
        fields: dict[str, Any] = {"model": self.name, "stream": True, "store": False}
        if conversation.system.strip():
            fields["instructions"] = conversation.system
        if _REASONING_MODEL.match(self.name):
            fields["include"] = ["reasoning.encrypted_content"]
            if (self._url, self.name, self._settings.api_key) not in _without_summaries:
                fields["reasoning"] = {"summary": "auto"}
        if self._tuning.effort:
            fields.setdefault("reasoning", {})["effort"] = self._tuning.effort
        if self._tuning.limit:
            fields["max_output_tokens"] = self._tuning.limit
        if self._tuning.temperature is not None:
            fields["temperature"] = self._tuning.temperature
        if conversation.thread_id:
            fields["prompt_cache_key"] = conversation.thread_id
        if conversation.tools:
            # Strict mode is this API's default, and would make every optional argument required.
            fields["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": {"properties": {}} | tool.schema,
                    "strict": False,
                }
                for tool in conversation.tools
            ]
        if schema := conversation.reply_schema:
            fields["text"] = {"format": {"type": "json_schema", "name": "reply", "schema": schema, "strict": False}}
        return wire.head(fields, "input")
