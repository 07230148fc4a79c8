"""OpenAI's Responses API, stateless: every request holds the whole conversation, and the server stores none."""

from __future__ import annotations

import re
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
    UserMessage,
)
from deep_worker.providers.responses_decoder import ResponsesDecoder
from deep_worker.providers.stream import post_for_reply

if TYPE_CHECKING:
    import httpx

_REASONS = re.compile(r"(ft:)?(o\d|codex|gpt-([5-9]|[1-9]\d(?<!35)))(?!.*-chat)")
_SUMMARY_REFUSED = re.compile(r"reasoning[. ]summar")

# Only a verified organisation may ask for summaries of the reasoning.
_without_summaries: set[tuple[str | None, ...]] = set()


class ResponsesModel:
    def __init__(self, settings: Settings, client: httpx.AsyncClient) -> None:
        self.provider, self.name = settings.provider, settings.model or ""
        self._settings, self._client = settings, client
        self._url = re.sub("(/responses|/chat/completions)?/*$", "", settings.base_url or "") + "/responses"

    @classmethod
    async def open(cls, settings: Settings) -> ResponsesModel:
        return cls(settings, await shared(httpx_client, settings.base_url, settings.env))

    async def complete(
        self, conversation: Conversation, on_delta: OnDelta, *, larger_output: bool = False
    ) -> Completion:
        account = (self._url, self.name, self._settings.api_key)
        summaries = account not in _without_summaries
        variant = (self.name, summaries, bool(conversation.reply_schema))
        head = conversation.head(variant, lambda: wire.head(self._fields(conversation, summaries), "input"))
        body = wire.Body(head, conversation.encoded(_encode))
        decoder = ResponsesDecoder(self._settings, on_delta)
        try:
            return await post_for_reply(self._settings, self._client, self._url, body, decoder)
        except ModelError as error:
            if summaries and error.fault != "transient" and _SUMMARY_REFUSED.search(str(error)):
                _without_summaries.add(account)
                return await self.complete(conversation, on_delta)
            if error.message_index is not None:
                error.message_index = wire.owner(error.message_index, map(_items, conversation.messages))
            raise

    def _fields(self, conversation: Conversation, summaries: bool) -> dict[str, Any]:
        # With no output cap, a reply may take all that the model allows.
        fields: dict[str, Any] = {"model": self.name, "stream": True, "store": False}
        if conversation.system.strip():
            fields["instructions"] = conversation.system
        if _REASONS.match(self.name):
            fields["include"] = ["reasoning.encrypted_content"]
            if summaries:
                fields["reasoning"] = {"summary": "auto"}
        if conversation.thread_id:
            fields["prompt_cache_key"] = conversation.thread_id
        if conversation.tools:
            # Strict, the default here, would make every optional argument required.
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
        return fields


def _encode(message: Message) -> bytes:
    return b",".join(map(wire.encode, _items(message)))


def _items(message: Message) -> list[dict[str, Any]]:
    if isinstance(message, UserMessage):
        return [{"role": "user", "content": _content(message.text, message.images)}]
    if isinstance(message, AssistantMessage):
        return _assistant(message)
    return [
        {"type": "function_call_output", "call_id": result.call_id, "output": _content(result.text, result.images)}
        for result in message.results
    ]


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
    while items[-1].get("type") == "reasoning":  # refused without the item that it led to
        items.pop()
    return items
