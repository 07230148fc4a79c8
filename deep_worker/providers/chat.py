"""The wire format of OpenAI's chat completions, which OpenRouter, DeepSeek, Ollama and many other servers use."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from deep_worker.log.entries import Call, Image, Part, Text, Thinking, Usage
from deep_worker.net import value_at
from deep_worker.providers import wire
from deep_worker.providers.base import AssistantMessage, CallResult, Completion, Conversation, Message, UserMessage
from deep_worker.providers.stream import Decoder, HttpModel, read_stop

_JSON_TEMPERATURE = 0.2  # at a server's default, a small model often picks the wrong tool
_PROGRESS = ("reasoning_content", "reasoning", "content", "refusal", "reasoning_details", "tool_calls")


def _picture(image: Image) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": wire.data_url(image)}}


def _results(results: list[CallResult]) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    pictures: list[dict[str, Any]] = []
    for result in results:
        messages.append({"role": "tool", "tool_call_id": result.call_id, "content": result.text})
        for image in result.images:
            pictures.append({"type": "text", "text": f"Image from the {result.name} result: {image.source}"})
            pictures.append(_picture(image))
    if pictures:  # the API accepts images only in user messages
        messages.append({"role": "user", "content": pictures})
    return messages


@dataclass(slots=True)
class _PartialCall:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    def call(self) -> Call:
        return wire.parse_call(self.id or wire.new_call_id(), self.name, wire.join(self.pieces))

    def is_over(self, call_id: str, name: str) -> bool:
        """Say whether a fragment with this call's index starts a new call. Some servers give every call index 0."""
        if call_id and self.id:
            return call_id != self.id
        if not (name and self.name):
            return False
        # With no ids, a name starts a call, unless the server repeats it while the arguments come.
        return name != self.name or (bool(self.pieces) and self.call().malformed is None)


@dataclass
class ChatDecoder(Decoder):
    _text: list[str] = field(default_factory=list)
    _thinking: list[str] = field(default_factory=list)
    _refusal: list[str] = field(default_factory=list)
    _field: str = ""  # the field in which this server sends its reasoning, and expects it back
    _details: list[dict[str, Any]] = field(default_factory=list)
    _partials: list[_PartialCall] = field(default_factory=list)
    _at_index: dict[int | None, _PartialCall] = field(default_factory=dict)
    _finish: str = ""
    _usage: dict[str, Any] = field(default_factory=dict)

    def feed(self, event: dict[str, Any]) -> bool:
        self.note_usage(event)
        if not (choices := event.get("choices")):
            return False
        self._finish = choices[0].get("finish_reason") or self._finish
        delta = choices[0].get("delta") or {}
        if text := delta.get("reasoning_content") or delta.get("reasoning"):
            self._field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
            self._thinking.append(text)
            self.written += len(text)
            self.on_delta("thinking", text)
        if text := delta.get("content"):
            self._text.append(text)
            self.written += len(text)
            self.on_delta("text", text)
        if text := delta.get("refusal"):
            self._refusal.append(text)
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        for fragment in delta.get("tool_calls") or ():
            self._add_fragment(fragment)
        return any(map(delta.get, _PROGRESS))

    def note_usage(self, event: dict[str, Any]) -> None:
        self._usage = event.get("usage") or self._usage

    def reported(self) -> tuple[Usage, float | None]:
        return read_usage(self._usage)

    def _add_detail(self, detail: dict[str, Any]) -> None:
        """Join the pieces in which OpenRouter streams a reasoning block, since it must be sent back whole."""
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
        partial = self._at_index.get(index)
        if partial is None or partial.is_over(call_id, name):
            partial = self._at_index[index] = _PartialCall()
            self._partials.append(partial)
        partial.id, partial.name = partial.id or call_id, partial.name or name
        if arguments := function.get("arguments"):
            partial.pieces.append(arguments if isinstance(arguments, str) else wire.to_json(arguments))
            self.written += len(partial.pieces[-1])

    def completion(self) -> Completion | None:
        if not self._finish:
            return None
        stop = read_stop(self._finish)
        stop = "refusal" if self._refusal else stop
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
            parts += [partial.call() for partial in self._partials]
        elif stop != "refusal":  # the reply was cut off, so drop the last call and any other unfinished one
            parts += [call for partial in self._partials[:-1] if (call := partial.call()).malformed is None]
        return Completion(parts, stop, *self.reported(), wire.join(self._refusal))


def read_usage(stated: dict[str, Any]) -> tuple[Usage, float | None]:
    """Return the token counts, and the cost if the server states all of it."""
    counts = stated | (stated.get("prompt_tokens_details") or {})
    usage = Usage(
        int(counts.get("prompt_tokens") or 0),
        int(counts.get("completion_tokens") or 0),
        int(counts.get("cached_tokens") or counts.get("prompt_cache_hit_tokens") or 0),
        int(counts.get("cache_write_tokens") or 0),
    )
    cost = _dollars(stated.get("cost"))
    if not stated.get("is_byok"):
        return usage, cost
    # With the user's own key for the model's host, `cost` is only the router's fee, and the host bills the rest.
    upstream = _dollars(value_at(stated, "cost_details", "upstream_inference_cost"))
    return usage, None if upstream is None else upstream + (cost or 0)


def _dollars(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value < math.inf else None


class ChatModel(HttpModel):
    path = "/chat/completions"
    decoder = ChatDecoder
    system_is_a_message = True

    def _head(self, conversation: Conversation, larger_output: bool) -> bytes:
        # We normally send no output limit. Most servers then allow as much as fits in the context window.
        fields: dict[str, Any] = {"model": self.name, "stream": True, "stream_options": {"include_usage": True}}
        row = self._settings.row
        if tools := conversation.tools:
            functions = [{"name": t.name, "description": t.description, "parameters": t.schema} for t in tools]
            fields["tools"] = [{"type": "function", "function": function} for function in functions]
        if conversation.reply_schema:
            strict = {"type": "json_schema", "json_schema": {"name": "reply", "schema": conversation.reply_schema}}
            fields["response_format"] = strict if row.takes_reply_schema else {"type": "json_object"}
            if row.self_hosted:  # some hosted models refuse any temperature
                fields["temperature"] = _JSON_TEMPERATURE
        if larger_output and row.max_output:
            fields["max_tokens"] = row.max_output
        if row.cache_on_request and row.cache_on_request in self.name:
            fields["cache_control"] = {"type": "ephemeral"}
        if row.thread_field and conversation.thread_id:
            fields[row.thread_field] = conversation.thread_id
        system = wire.encode({"role": "system", "content": conversation.system}) + b","
        return wire.head(fields) + (system if conversation.system.strip() else b"")

    def _items(self, message: Message) -> list[dict[str, Any]]:
        if isinstance(message, UserMessage):
            content = [{"type": "text", "text": message.text}, *map(_picture, message.images)]
            return [{"role": "user", "content": content if message.images else message.text}]
        return [self._assistant(message)] if isinstance(message, AssistantMessage) else _results(message.results)

    def _assistant(self, message: AssistantMessage) -> dict[str, Any]:
        text = "".join(part.text for part in message.parts if isinstance(part, Text))
        encoded: dict[str, Any] = {"role": "assistant", "content": text if text.strip() else ""}
        if self._settings.row.needs_reasoning_field:
            encoded["reasoning_content"] = ""
        for part in message.parts:
            if isinstance(part, Call):
                function = {"name": part.name, "arguments": wire.to_json(part.arguments)}
                call = {"id": part.id, "type": "function", "function": function}
                encoded.setdefault("tool_calls", []).append(call)
            elif isinstance(part, Thinking) and "details" in part.replay:
                encoded["reasoning_details"] = part.replay["details"]
            elif isinstance(part, Thinking) and "field" in part.replay:
                encoded[part.replay["field"]] = part.text
        return encoded
