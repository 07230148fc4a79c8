"""Chat completions: OpenRouter, DeepSeek, Ollama and compatible servers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from deep_worker.config.settings import Settings
from deep_worker.log.entries import Call, Image, Text, Thinking
from deep_worker.net import httpx_client, shared
from deep_worker.providers import wire
from deep_worker.providers.base import (
    AssistantMessage,
    Completion,
    Conversation,
    Message,
    ModelError,
    OnDelta,
    ResultsMessage,
    UserMessage,
)
from deep_worker.providers.chat_decoder import ChatDecoder
from deep_worker.providers.stream import post_for_reply

if TYPE_CHECKING:
    import httpx

_DEEPSEEK_MAX_OUTPUT = 384_000


class ChatModel:
    def __init__(self, settings: Settings, client: httpx.AsyncClient) -> None:
        self.provider, self.name = settings.provider, settings.model or ""
        self._settings, self._client = settings, client
        self._url = (settings.base_url or "").rstrip("/").removesuffix("/chat/completions") + "/chat/completions"

    @classmethod
    async def open(cls, settings: Settings) -> ChatModel:
        return cls(settings, await shared(httpx_client, settings.base_url, settings.env))

    async def complete(
        self, conversation: Conversation, on_delta: OnDelta, *, larger_output: bool = False
    ) -> Completion:
        system = [{"role": "system", "content": conversation.system}] if conversation.system.strip() else []

        def head() -> bytes:
            return wire.head(self._fields(conversation, larger_output)) + b"".join(
                wire.encode(m) + b"," for m in system
            )

        variant = (self.name, larger_output, bool(conversation.reply_schema))
        body = wire.Body(conversation.head(variant, head), conversation.encoded(self._encode))
        try:
            return await post_for_reply(self._settings, self._client, self._url, body, ChatDecoder(on_delta))
        except ModelError as error:
            if error.message_index is not None:
                # The server counts the system prompt, and each result apart.
                groups = map(self._wire_messages, conversation.messages)
                error.message_index = wire.owner(error.message_index - len(system), groups)
            raise

    def _fields(self, conversation: Conversation, larger_output: bool) -> dict[str, Any]:
        # No output cap is sent: most servers then allow all that fits, and none counts it against the window.
        fields: dict[str, Any] = {
            "model": self.name,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if conversation.tools:
            functions = [
                {"name": t.name, "description": t.description, "parameters": t.schema} for t in conversation.tools
            ]
            fields["tools"] = [{"type": "function", "function": function} for function in functions]
        if conversation.reply_schema and self.provider == "deepseek":  # it takes no schema
            fields["response_format"] = {"type": "json_object"}
        elif conversation.reply_schema:
            described = {"name": "reply", "schema": conversation.reply_schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": described}
        if self.provider == "deepseek" and larger_output:
            fields["max_tokens"] = _DEEPSEEK_MAX_OUTPUT
        if self.provider == "openrouter":
            if "anthropic/" in self.name:
                fields["cache_control"] = {"type": "ephemeral"}
            if conversation.thread_id:
                fields["session_id"] = conversation.thread_id  # stays with the host that has the cache
        return fields

    def _encode(self, message: Message) -> bytes:
        return b",".join(map(wire.encode, self._wire_messages(message)))

    def _wire_messages(self, message: Message) -> list[dict[str, Any]]:
        if isinstance(message, UserMessage):
            content = [{"type": "text", "text": message.text}, *map(_picture, message.images)]
            return [{"role": "user", "content": content if message.images else message.text}]
        return [self._assistant(message)] if isinstance(message, AssistantMessage) else _results(message)

    def _assistant(self, message: AssistantMessage) -> dict[str, Any]:
        text = "".join(part.text for part in message.parts if isinstance(part, Text))
        encoded: dict[str, Any] = {"role": "assistant", "content": text if text.strip() else ""}
        if self.provider == "deepseek":
            encoded["reasoning_content"] = ""  # demanded even of replies that had none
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


def _picture(image: Image) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": wire.data_url(image)}}


def _results(message: ResultsMessage) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    pictures: list[dict[str, Any]] = []
    for result in message.results:
        messages.append({"role": "tool", "tool_call_id": result.call_id, "content": result.text})
        for image in result.images:
            pictures.append({"type": "text", "text": f"Image from the {result.name} result: {image.source}"})
            pictures.append(_picture(image))
    if pictures:  # only a user message may hold them
        messages.append({"role": "user", "content": pictures})
    return messages
