"""The wire format of Anthropic's Messages API. It does not use the SDK, which takes two seconds to import."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from deep_worker.config.settings import Settings
from deep_worker.log.parts import Call, Image, Part, Text, Thinking, ToolSpec, Usage
from deep_worker.net import value_at
from deep_worker.providers import wire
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
from deep_worker.providers.claude_options import claude_options
from deep_worker.providers.stream import Decoder, HttpModel, lost_call, read_stop

CACHE = {"type": "ephemeral"}
_INLINE_TOOLS = "inline-tools-2026-09-15"
_VERSION_WITH_TEMPERATURE = "2023-06-01"
_ABOUT_ADDED_TOOLS = re.compile(r"tool_addition|tool_definition|inline-tools|\b(beta|role|system)\b", re.IGNORECASE)
_ABOUT_SETTING = {
    "temperature": re.compile("temperature"),
    "effort": re.compile(r"effort|output_config|thinking\.(type|budget)"),
    "max_output_tokens": re.compile("max_tokens"),
}


def api_message(message: Message) -> dict[str, Any]:
    if isinstance(message, UserMessage):
        return {"role": "user", "content": _content(message.text, message.images)}
    if isinstance(message, AssistantMessage):
        return {"role": "assistant", "content": list(filter(None, map(_block, message.parts)))}
    return {"role": "user", "content": list(map(_result, message.results))}


def _block(part: Part) -> dict[str, Any] | None:
    if isinstance(part, Call):
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
    if isinstance(part, Text):
        return {"type": "text", "text": part.text} if part.text.strip() else None
    if "data" in part.replay:
        return {"type": "redacted_thinking", "data": part.replay["data"]}
    if "signature" in part.replay:
        return {"type": "thinking", "thinking": part.text, "signature": part.replay["signature"]}
    return None


def _content(text: str, images: list[Image]) -> list[dict[str, Any]]:
    sources = [{"type": "base64", "media_type": image.media_type, "data": image.base64} for image in images]
    return [{"type": "text", "text": text}, *({"type": "image", "source": source} for source in sources)]


def _result(result: CallResult) -> dict[str, Any]:
    content = _content(result.text, result.images) if result.images else result.text
    block: dict[str, Any] = {"type": "tool_result", "tool_use_id": result.call_id, "content": content}
    return block | {"is_error": True} if result.is_error else block


@dataclass
class MessageDecoder(Decoder):
    _blocks: dict[int, tuple[dict[str, Any], list[str]]] = field(default_factory=dict)
    _usage: dict[str, int] = field(default_factory=dict)
    _end: dict[str, Any] = field(default_factory=dict)

    def feed(self, event: dict[str, Any]) -> bool:
        kind = event["type"]
        if kind == "content_block_delta":
            block, pieces = self._blocks[event["index"]]
            delta = event["delta"]
            if text := delta.get("text"):
                self.on_delta("text", text)
            elif text := delta.get("thinking"):
                self.on_delta("thinking", text)
            elif signature := delta.get("signature"):
                block["signature"] = (block.get("signature") or "") + signature
                return True
            elif not (text := delta.get("partial_json")):
                return False
            pieces.append(text)
            self.written += len(text)
        elif kind == "content_block_start":
            self._blocks[event["index"]] = (event["content_block"], [])
        elif kind in ("message_start", "message_delta"):
            self.note_usage(event)
            self._end |= event.get("delta") or {}
        else:
            self.closed = kind == "message_stop"
            return False
        return True

    def note_usage(self, event: dict[str, Any]) -> None:
        usage = value_at(event, "message", "usage") or event.get("usage") or {}
        self._usage |= {name: count for name, count in usage.items() if isinstance(count, int)}

    def reported(self) -> tuple[Usage, float | None]:
        return read_usage(self._usage), None

    def usage_is_final(self) -> bool:
        return bool(self._end)  # the count of output tokens in `message_start` is only a beginning

    def completion(self) -> Completion | None:
        if not (reason := self._end.get("stop_reason")):
            return None
        stop = read_stop(reason)
        parts = [part for block, pieces in self._blocks.values() if (part := _part(block, wire.join(pieces)))]
        if stop == "refusal":
            parts = [part for part in parts if not isinstance(part, Call)]
        elif stop in ("max_tokens", "context_full") and parts and isinstance(parts[-1], Call):
            parts.pop()
        details = self._end.get("stop_details") or {}
        detail = str(details.get("explanation") or details.get("category") or "")
        return Completion(
            parts, stop, read_usage(self._usage), stop_detail=detail, call_as_text=lost_call(reason, parts)
        )


def read_usage(counts: dict[str, Any]) -> Usage:
    read, written = counts.get("cache_read_input_tokens") or 0, counts.get("cache_creation_input_tokens") or 0
    return Usage(counts.get("input_tokens", 0) + read + written, counts.get("output_tokens", 0), read, written)


def _part(block: dict[str, Any], text: str) -> Part | None:
    kind = block["type"]
    if kind == "tool_use":
        return wire.parse_call(block["id"], block["name"], text or wire.to_json(block.get("input") or {}))
    if kind == "redacted_thinking":
        return Thinking("", {"data": block["data"]}, signed=True)
    if kind == "thinking" and block.get("signature"):
        return Thinking(text, {"signature": block["signature"]}, signed=True)
    if kind == "thinking" and text:
        return Thinking(text)  # the block was cut off before its signature, or the server signs nothing
    return Text(text) if kind == "text" and text else None


def _tool(tool: ToolSpec) -> dict[str, Any]:
    wire = {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
    # Without eager streaming, a long argument would mean minutes of silence and an idle time-out. With it, the API
    # no longer checks that the arguments are JSON, so it stays off where they are always short.
    return wire if tool.short_calls else wire | {"eager_input_streaming": True}


def _addition(tools: list[ToolSpec]) -> dict[str, Any]:
    """Offer tools from here on. A change to `tools` would void the cache and every reasoning signature."""
    defined = [{"type": "tool_definition", "definition": _tool(tool)} for tool in tools]
    return {"role": "system", "content": [{"type": "tool_addition", "tool": tool} for tool in defined]}


def name_refused_setting(settings: Settings, error: ModelError) -> ModelError:
    """Add the remedy to an error about one of the user's settings. No repair of the history would help."""
    for name, words in _ABOUT_SETTING.items():
        if error.fault in ("fatal", "history") and getattr(settings, name) is not None and words.search(error.message):
            flag = name.replace("_", "-")
            return ModelError("fatal", f"{error} Choose another --{flag}, or drop it with --no-{flag}.")
    return error


class AnthropicModel(HttpModel):
    path = "/messages"
    decoder = MessageDecoder

    async def complete(
        self, conversation: Conversation, on_delta: OnDelta, *, larger_output: bool = False
    ) -> Completion:
        try:
            return await super().complete(conversation, on_delta, larger_output=larger_output)
        except ModelError as error:
            refused = error.fault not in ("transient", "account", "overflow")
            if refused and conversation.added_count and _ABOUT_ADDED_TOOLS.search(error.message):
                # The repair for this fault puts every tool at the start, and drops the reasoning that this voids.
                raise ModelError("signature", f"The server takes no tools in mid-thread. {error}") from None
            raise name_refused_setting(self._settings, error) from None

    def _items(self, message: Message) -> list[dict[str, Any]]:
        if isinstance(message, AssistantMessage) and message.added_tools:
            return [_addition(message.added_tools), api_message(message)]
        return [api_message(message)]

    def _tail(self, conversation: Conversation) -> bytes:
        return b",%b]}" % wire.encode(_addition(conversation.added_tools)) if conversation.added_tools else b"]}"

    def _headers(self, conversation: Conversation) -> dict[str, str]:
        headers = super()._headers(conversation)
        if "temperature" in claude_options(self._settings).fields:
            headers["anthropic-version"] = _VERSION_WITH_TEMPERATURE
        if conversation.added_count:
            headers["anthropic-beta"] = _INLINE_TOOLS
        return headers

    def _head(self, conversation: Conversation, larger_output: bool) -> bytes:
        fields: dict[str, Any] = {
            "model": self.name,
            **claude_options(self._settings, larger_output).fields,
            "stream": True,
            "cache_control": CACHE,  # the server puts this cache breakpoint after the last message
        }
        if conversation.system.strip():
            # A second breakpoint lets new and compacted threads reuse the cached tools and system prompt.
            fields["system"] = [{"type": "text", "text": conversation.system, "cache_control": CACHE}]
        if tools := conversation.tools[: len(conversation.tools) - conversation.added_count]:
            fields["tools"] = list(map(_tool, tools))
        return wire.head(fields)
