"""The Anthropic Messages API.

The SDK sends the request. Its typed layer is passed by, as it would serialise the whole history
again at every step and build an object for every delta.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from deep_worker.config.settings import Settings
from deep_worker.log.entries import Call, Image, Part, Text, Thinking, Usage, clean_text
from deep_worker.net import Close, client_options, shared
from deep_worker.providers import wire
from deep_worker.providers.base import (
    AssistantMessage,
    CallResult,
    Completion,
    Conversation,
    Message,
    ModelError,
    OnDelta,
    Stop,
    UserMessage,
)
from deep_worker.providers.stream import read_reply

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic

_CACHE = {"type": "ephemeral"}
_BEFORE_ADAPTIVE = re.compile(r"claude-(3|\w+-4(-[015])?(-\d{8})?$)")
_STOPS: dict[str, Stop] = {
    "max_tokens": "max_tokens",
    "pause_turn": "pause",
    "compaction": "pause",
    "refusal": "refusal",
    "model_context_window_exceeded": "context_full",
}
_FAILED_STOPS = ("schema_enforcement_failed", "server_timeout")


def _build_client(proxy: str | None) -> tuple[AsyncAnthropic, Close]:
    import anthropic
    import httpx2
    from httpx_aiohttp.httpx2 import Httpx2AiohttpClient  # the SDK's own copy stops at 100 connections

    # Given a key and an address, the SDK looks for none in the environment or in profiles.
    # Every request brings its own.
    client = anthropic.AsyncAnthropic(
        api_key="unset",
        webhook_key="",
        base_url="https://unset.invalid",
        max_retries=0,
        open_telemetry=False,
        http_client=Httpx2AiohttpClient(proxy=proxy, **client_options(httpx2)),
    )
    client._custom_headers = {}  # read from ANTHROPIC_CUSTOM_HEADERS, which no argument turns off
    return client, client.close


class AnthropicModel:
    def __init__(self, settings: Settings, client: AsyncAnthropic) -> None:
        self.provider, self.name = settings.provider, settings.model or ""
        self._settings, self._client = settings, client
        self._url = (settings.base_url or "").rstrip("/").removesuffix("/v1") + "/v1/messages"

    @classmethod
    async def open(cls, settings: Settings) -> AnthropicModel:
        return cls(settings, await shared(_build_client, settings.base_url, settings.env))

    async def complete(
        self, conversation: Conversation, on_delta: OnDelta, *, larger_output: bool = False
    ) -> Completion:
        import aiohttp
        import anthropic
        import httpx2

        head = conversation.head(
            (self.name, larger_output), lambda: wire.head(self._fields(conversation, larger_output))
        )
        body = wire.Body(head, conversation.encoded(encode_message))
        headers = {"Authorization": f"Bearer {self._settings.api_key}", **body.headers}

        async def send() -> httpx2.Response:
            try:
                return await self._client.post(
                    self._url,
                    cast_to=httpx2.Response,
                    content=body.content,
                    options={"headers": headers},
                    stream=True,
                )
            except anthropic.APIStatusError as error:
                return error.response
            except anthropic.APIConnectionError as error:
                raise (error.__cause__ if isinstance(error.__cause__, httpx2.HTTPError) else error) from None

        errors = (httpx2.HTTPError, httpx2.InvalidURL, anthropic.AnthropicError, aiohttp.ClientError, OSError)
        return await read_reply(self._settings, send, MessageDecoder(on_delta), errors)

    def _fields(self, conversation: Conversation, larger_output: bool) -> dict[str, Any]:
        adaptive = self.name.startswith("claude-") and not _BEFORE_ADAPTIVE.match(self.name)
        most = 128_000 if adaptive else 64_000
        fields: dict[str, Any] = {
            "model": self.name,
            "max_tokens": most if larger_output else most // 4,
            "stream": True,
            "cache_control": _CACHE,  # follows the tail
        }
        if adaptive:
            fields["thinking"] = {"type": "adaptive", "display": "summarized"}
        if conversation.system.strip():
            # Its own breakpoint lets new threads, and summarised ones, reuse the tools and the prompt.
            fields["system"] = [{"type": "text", "text": conversation.system, "cache_control": _CACHE}]
        if conversation.tools:
            # Without eager streaming, a long argument is minutes of silence and trips the idle deadline.
            fields["tools"] = [
                {
                    "name": t.name,
                    "description": t.description,
                    "input_schema": t.schema,
                    "eager_input_streaming": True,
                }
                for t in conversation.tools
            ]
        return fields


def encode_message(message: Message) -> bytes:
    if isinstance(message, UserMessage):
        return wire.encode({"role": "user", "content": _content(message.text, message.images)})
    if isinstance(message, AssistantMessage):
        return wire.encode({"role": "assistant", "content": list(filter(None, map(_block, message.parts)))})
    return wire.encode({"role": "user", "content": list(map(_result, message.results))})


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
    block: dict[str, Any] = {"type": "tool_result", "tool_use_id": result.call_id, "content": result.text}
    if result.images:
        block["content"] = _content(result.text, result.images)
    if result.is_error:
        block["is_error"] = True
    return block


class MessageDecoder:
    def __init__(self, on_delta: OnDelta) -> None:
        self.closed = False
        self._on_delta = on_delta
        self._blocks: dict[int, tuple[dict[str, Any], list[str]]] = {}
        self._usage: dict[str, int] = {}
        self._end: dict[str, Any] = {}

    def feed(self, event: dict[str, Any]) -> bool:
        kind = event["type"]
        if kind == "content_block_delta":
            block, pieces = self._blocks[event["index"]]
            delta = event["delta"]
            if text := delta.get("text"):
                self._on_delta("text", clean_text(text))
            elif text := delta.get("thinking"):
                self._on_delta("thinking", clean_text(text))
            elif signature := delta.get("signature"):
                block["signature"] = (block.get("signature") or "") + signature
                return True
            elif not (text := delta.get("partial_json")):
                return False
            pieces.append(text)
        elif kind == "content_block_start":
            self._blocks[event["index"]] = (event["content_block"], [])
        elif kind in ("message_start", "message_delta"):
            usage = event.get("message", event).get("usage") or {}
            self._usage |= {name: count for name, count in usage.items() if isinstance(count, int)}
            self._end |= event.get("delta") or {}
        else:
            self.closed = kind == "message_stop"
            return False
        return True

    def completion(self) -> Completion | None:
        if not (reason := self._end.get("stop_reason")):
            return None
        if reason in _FAILED_STOPS:
            raise ModelError("transient", f"The server gave up on the reply ({reason}).")
        stop = _STOPS.get(reason, "end")
        parts = [part for block, pieces in self._blocks.values() if (part := _part(block, wire.join(pieces)))]
        if stop == "refusal":
            parts = [part for part in parts if not isinstance(part, Call)]
        elif stop in ("max_tokens", "context_full") and parts and isinstance(parts[-1], Call):
            parts.pop()
        count = self._usage.get
        read, written = count("cache_read_input_tokens", 0), count("cache_creation_input_tokens", 0)
        usage = Usage(count("input_tokens", 0) + read + written, count("output_tokens", 0), read, written)
        details = self._end.get("stop_details") or {}
        detail = str(details.get("explanation") or details.get("category") or "")
        return Completion(parts, stop, usage, stop_detail=clean_text(detail))


def _part(block: dict[str, Any], text: str) -> Part | None:
    kind = block["type"]
    if kind == "tool_use":
        return wire.parse_call(block["id"], block["name"], text or wire.to_json(block.get("input") or {}))
    if kind == "redacted_thinking":
        return Thinking("", {"data": block["data"]}, signed=True)
    if kind == "thinking" and block.get("signature"):
        return Thinking(text, {"signature": block["signature"]}, signed=True)
    if kind == "thinking" and text:
        return Thinking(text)  # cut off before its signature, or from a server that signs nothing
    return Text(text) if kind == "text" and text else None
