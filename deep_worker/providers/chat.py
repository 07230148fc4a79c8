"""The wire format of OpenAI's chat completions, which OpenRouter, DeepSeek, Ollama and many other servers use."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from deep_worker.config.providers import applies
from deep_worker.log.parts import Call, Image, Part, Text, Thinking, Usage
from deep_worker.models import ollama
from deep_worker.net import value_at
from deep_worker.providers import tuning, wire
from deep_worker.providers.base import (
    AssistantMessage,
    CallResult,
    Completion,
    Conversation,
    Message,
    ModelError,
    OnDelta,
    UserMessage,
)
from deep_worker.providers.stream import Decoder, HttpModel, lost_call, read_stop

_JSON_TEMPERATURE = 0.2  # at a server's default, a small model often picks the wrong tool
_PROGRESS = ("reasoning_content", "reasoning", "content", "refusal", "reasoning_details", "tool_calls")
_CALL_FIELDS = ("index", "id", "type", "function")
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}  # Gemini's word for none
_BRIDGE = {"role": "assistant", "content": "(Noted.)"}


def _picture(image: Image) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": wire.data_url(image)}}


def _text_of(chunks: list[dict[str, Any]]) -> str:
    return "".join(chunk["text"] for chunk in chunks if chunk.get("type") == "text")


@dataclass(slots=True)
class _PartialCall:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    opaque: dict[str, Any] = field(default_factory=dict)  # fields of the server's own, which it expects back

    def parts(self) -> list[Part]:
        """Opaque data is kept as reasoning before its call, so that only the same provider gets it back."""
        return [Thinking("", {"call": self.opaque}), self.call()] if self.opaque else [self.call()]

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
            self._add_thinking(text, "reasoning_content" if delta.get("reasoning_content") else "reasoning")
        text = delta.get("content")
        if isinstance(text, list):  # Mistral's reasoning models send typed chunks
            if thought := "".join(_text_of(chunk.get("thinking") or []) for chunk in text):
                self._add_thinking(thought, "content")
            text = _text_of(text)
        if text:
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
        self._usage = event.get("usage") or value_at(event, "x_groq", "usage") or self._usage

    def reported(self) -> tuple[Usage, float | None]:
        return read_usage(self._usage)

    def _add_thinking(self, text: str, source: str) -> None:
        self._field = source
        self._thinking.append(text)
        self.written += len(text)
        self.on_delta("thinking", text)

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
        partial.opaque |= {key: value for key, value in fragment.items() if value and key not in _CALL_FIELDS}
        if arguments := function.get("arguments"):
            partial.pieces.append(arguments if isinstance(arguments, str) else wire.to_json(arguments))
            self.written += len(partial.pieces[-1])

    def completion(self) -> Completion | None:
        # Some servers give no reason. Their reply is whole if the stream reached its last line.
        if not self._finish and not (self.closed and (self._text or self._partials or self._usage)):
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
            parts += [part for partial in self._partials for part in partial.parts()]
        elif stop != "refusal":  # the reply was cut off, so drop the last call and any other unfinished one
            whole = [partial for partial in self._partials[:-1] if partial.call().malformed is None]
            parts += [part for partial in whole for part in partial.parts()]
        return Completion(parts, stop, *self.reported(), wire.join(self._refusal), lost_call(self._finish, parts))


def read_usage(stated: dict[str, Any]) -> tuple[Usage, float | None]:
    """Return the token counts, and the cost if the server states all of it."""
    counts = stated | (stated.get("prompt_tokens_details") or {})
    prompt = int(counts.get("prompt_tokens") or 0)
    # Gemini and xAI bill reasoning as output, but count it only in the total.
    rest = int(counts.get("total_tokens") or 0) - prompt if prompt else 0
    usage = Usage(
        prompt,
        max(int(counts.get("completion_tokens") or 0), rest),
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

    _tuning: tuning.Tuning
    _top_p: float | None

    async def complete(
        self, conversation: Conversation, on_delta: OnDelta, *, larger_output: bool = False
    ) -> Completion:
        settings, row = self._settings, self._settings.row
        # Ollama overrides the model's own sampling with 1.0 wherever a request states none.
        card = await ollama.card(settings) if row.listing == "ollama-show" else None
        own = card.sampling if card else {}
        constrained = conversation.reply_schema and row.self_hosted  # some hosted models refuse any temperature
        temperature = _JSON_TEMPERATURE if constrained else own.get("temperature")
        sent = tuning.choose(settings, conversation, larger_output, None, temperature)
        self.head_version = self._tuning, self._top_p = sent, own.get("top_p")
        try:
            return await super().complete(conversation, on_delta, larger_output=larger_output)
        except ModelError as error:
            raise tuning.adapt(settings, conversation, sent, error) from None

    def _tuned_fields(self) -> dict[str, Any]:
        tuned, effort_format = self._tuning, self._settings.row.effort_format
        fields: dict[str, Any] = {
            tuned.limit_field: tuned.limit,
            "temperature": tuned.temperature,
            "top_p": self._top_p,
        }
        if tuned.asks_for_usage:
            fields["stream_options"] = {"include_usage": True}
        if tuned.effort and effort_format == "nested":
            fields["reasoning"] = {"effort": tuned.effort}
        elif tuned.effort == "none" and effort_format == "switched":
            fields["thinking"] = {"type": "disabled"}
        else:
            fields["reasoning_effort"] = tuned.effort
        return {name: value for name, value in fields.items() if value is not None}

    def _head(self, conversation: Conversation, larger_output: bool) -> bytes:
        fields: dict[str, Any] = {"model": self.name, "stream": True, **self._tuned_fields()}
        row = self._settings.row
        if tools := conversation.tools:
            functions = [{"name": t.name, "description": t.description, "parameters": t.schema} for t in tools]
            fields["tools"] = [{"type": "function", "function": function} for function in functions]
        if conversation.reply_schema:
            strict = {"type": "json_schema", "json_schema": {"name": "reply", "schema": conversation.reply_schema}}
            fields["response_format"] = strict if row.takes_reply_schema else {"type": "json_object"}
        if row.cache_on_request and row.cache_on_request in self.name:
            fields["cache_control"] = {"type": "ephemeral"}
        if row.thread_field and conversation.thread_id:
            fields[row.thread_field] = conversation.thread_id
        system = wire.encode({"role": "system", "content": conversation.system}) + b","
        return wire.head(fields) + (system if conversation.system.strip() else b"")

    def _items_at(self, messages: list[Message], index: int) -> list[dict[str, Any]]:
        items = self._items(messages[index])
        if not applies(self._settings.row.alternating_roles, self.name):
            return items
        bridged: list[dict[str, Any]] = []
        may_speak = index == 0 or isinstance(messages[index - 1], AssistantMessage)
        for item in items:
            bridged += [_BRIDGE, item] if item["role"] == "user" and not may_speak else [item]
            may_speak = False
        return bridged

    def _items(self, message: Message) -> list[dict[str, Any]]:
        if isinstance(message, UserMessage):
            text, images = self._visible(message.text, message.images)
            content = [{"type": "text", "text": text}, *map(_picture, images)]
            return [{"role": "user", "content": content if images else text}]
        return [self._assistant(message)] if isinstance(message, AssistantMessage) else self._results(message.results)

    def _visible(self, text: str, images: list[Image]) -> tuple[str, list[Image]]:
        if images and applies(self._settings.row.text_only, self.name):
            return text + "".join(f"\n[The image {image.source} is not shown here.]" for image in images), []
        return text, images

    def _call_id(self, stored: str) -> str:
        if not applies(self._settings.row.short_call_ids, self.name) or re.fullmatch("[A-Za-z0-9]{9}", stored):
            return stored
        return sha256(stored.encode()).hexdigest()[:9]  # a prefix would make call_12_0 and call_120 collide

    def _results(self, results: list[CallResult]) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = []
        pictures: list[dict[str, Any]] = []
        for result in results:
            text, images = self._visible(result.text, result.images)
            messages.append({"role": "tool", "tool_call_id": self._call_id(result.call_id), "content": text})
            for image in images:
                pictures.append({"type": "text", "text": f"Image from the {result.name} result: {image.source}"})
                pictures.append(_picture(image))
        if pictures:  # the API accepts images only in user messages
            messages.append({"role": "user", "content": pictures})
        return messages

    def _assistant(self, message: AssistantMessage) -> dict[str, Any]:
        row, text = self._settings.row, "".join(part.text for part in message.parts if isinstance(part, Text))
        encoded: dict[str, Any] = {"role": "assistant", "content": text if text.strip() else ""}
        if row.needs_reasoning_field:
            encoded["reasoning_content"] = ""
        opaque: dict[str, Any] = {"extra_content": _NO_SIGNATURE} if applies(row.signed_calls, self.name) else {}
        for part in message.parts:
            match part:
                case Call():
                    function = {"name": part.name, "arguments": wire.to_json(part.arguments)}
                    call = {"id": self._call_id(part.id), "type": "function", "function": function}
                    encoded.setdefault("tool_calls", []).append(call | opaque)
                    opaque = {}
                case Thinking(replay={"call": data}):
                    opaque = data
                case Thinking(replay={"details": details}):
                    encoded["reasoning_details"] = details
                case Thinking(replay={"field": "content"}):
                    thought = {"type": "thinking", "thinking": [{"type": "text", "text": part.text}]}
                    encoded["content"] = [thought, {"type": "text", "text": text}] if text.strip() else [thought]
                case Thinking(replay={"field": name}):
                    encoded[name] = part.text
        return encoded
