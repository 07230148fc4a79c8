"""The HTTP wire formats share this code, which posts a request and reads the streamed reply."""

from __future__ import annotations

import asyncio
import json
from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from deep_worker import net
from deep_worker.config.settings import Settings
from deep_worker.log.parts import Call, Part, Usage
from deep_worker.providers import failures, wire
from deep_worker.providers.base import (
    BYTES_A_TOKEN,
    CallAsText,
    Completion,
    Conversation,
    Message,
    ModelError,
    OnDelta,
    Stop,
    Unfinished,
)

MAX_STREAM = 256 * 2**20  # bytes; twice the size of the longest reply of any model
_MAX_ERROR_BODY = 100_000
_LINGER = 0.5  # seconds to wait for the end of the body after the last event, so the connection can be reused


# The reasons for a reply's end in the Messages API and in chat completions. Any other one is a normal end.
_STOPS: dict[str, Stop] = {
    "max_tokens": "max_tokens",
    "length": "max_tokens",
    "repetition": "max_tokens",  # vLLM ends a reply that loops
    "pause_turn": "pause",
    "compaction": "pause",
    "refusal": "refusal",
    "content_filter": "refusal",
    "sensitive": "refusal",
    "model_context_window_exceeded": "context_full",
    "model_length": "context_full",
}
_FAILED_STOPS = (
    "schema_enforcement_failed", "server_timeout", "error", "network_error", "insufficient_system_resource", "abort",
    "aborted",
)  # fmt: skip


def read_stop(reason: str) -> Stop:
    kind = reason.partition(":")[0].lower()  # Gemini adds a detail, as in "content_filter: RECITATION"
    if kind in _FAILED_STOPS:
        raise ModelError("transient", f"The server gave up on the reply ({reason}).")
    return _STOPS.get(kind, "end")


def lost_call(reason: str, parts: list[Part]) -> CallAsText:
    """Say whether the server dropped a call that it could not parse. The words before such a call are no answer."""
    if any(isinstance(part, Call) for part in parts):
        return ""
    if "malformed_function_call" in reason.lower():
        return "certain"
    return "maybe" if reason in ("tool_calls", "tool_use") else ""


@dataclass
class Decoder(ABC):
    """A decoder builds a reply from the events of one wire format."""

    settings: Settings
    on_delta: OnDelta
    closed: bool = False  # True once the last event has arrived
    written: int = 0  # the characters of text, reasoning and arguments so far
    abandoned: bool = False  # True if we stopped waiting, so the server may have worked on unseen

    @abstractmethod
    def note_usage(self, event: dict[str, Any]) -> None:
        """Keep any usage in an event. One that reports an error may have some too."""

    @abstractmethod
    def reported(self) -> tuple[Usage, float | None]:
        """Return the usage and the cost that the server has stated so far."""

    def usage_is_final(self) -> bool:
        return bool(self.reported()[0].output_tokens)

    def unfinished(self) -> list[Unfinished]:
        """Return what to charge for a stream that gave no reply: nothing, if there is no sign of any work."""
        try:
            (usage, cost), final = self.reported(), self.usage_is_final()
        except (AttributeError, TypeError, ValueError):
            usage, cost, final = Usage(), None, False
        if not final:
            usage.output_tokens = max(usage.output_tokens, self.written // BYTES_A_TOKEN)
        return [Unfinished(usage, cost)] if usage != Usage() or cost or self.written or self.abandoned else []

    @abstractmethod
    def feed(self, event: dict[str, Any]) -> bool:
        """Take an event, and say whether the model made progress."""

    @abstractmethod
    def completion(self) -> Completion | None:
        """Return the reply, or None if the server has not marked it as complete."""


class HttpModel(ABC):
    """A subclass supplies one wire format: its route, the encoding of a request, and the decoder of a reply."""

    path: str
    decoder: type[Decoder]
    system_is_a_message = False
    head_version: object = 0  # a subclass changes this to have `_head` called again

    def __init__(self, settings: Settings, client: net.Client) -> None:
        self.provider, self.name = settings.provider, settings.model or ""
        self._settings, self._client = settings, client
        self._url = settings.row.api_url(settings.base_url) + self.path

    @abstractmethod
    def _head(self, conversation: Conversation, larger_output: bool) -> bytes:
        """Encode the request up to its first message."""

    @abstractmethod
    def _items(self, message: Message) -> list[dict[str, Any]]:
        """Return what stands for one of our messages in the request's list."""

    def _items_at(self, messages: list[Message], index: int) -> list[dict[str, Any]]:
        """A subclass overrides this if a message's form depends on the one before it."""
        return self._items(messages[index])

    def _tail(self, conversation: Conversation) -> bytes:
        """Encode the request after its last message."""
        return b"]}"

    def _headers(self, conversation: Conversation) -> dict[str, str]:
        return self._settings.row.headers(self._settings.api_key)

    def _send(self, pieces: list[bytes], headers: dict[str, str]) -> AbstractAsyncContextManager[net.Response]:
        headers["Content-Type"] = "application/json"
        return self._client.stream("POST", self._url, content=b"".join(pieces), headers=headers)

    async def complete(
        self, conversation: Conversation, on_delta: OnDelta, *, larger_output: bool = False
    ) -> Completion:
        settings, messages = self._settings, conversation.messages
        chosen = settings.temperature, settings.max_output_tokens, settings.effort
        variant = (self.name, larger_output, bool(conversation.reply_schema), chosen, self.head_version)
        head = conversation.head(variant, lambda: self._head(conversation, larger_output))
        decoder = self.decoder(self._settings, on_delta)
        try:
            blocks = conversation.encoded_by_index(
                lambda index: b",".join(map(wire.encode, self._items_at(messages, index)))
            )
            done = await self._post([head, *blocks, self._tail(conversation)], self._headers(conversation), decoder)
        except asyncio.CancelledError:
            decoder.abandoned = True
            conversation.unfinished += decoder.unfinished()
            raise
        except ModelError as error:
            conversation.unfinished += decoder.unfinished()
            if error.message_index is not None:  # the server counts items, and the engine counts our messages
                owners = [index for index in range(len(messages)) for _ in self._items_at(messages, index)]
                place = error.message_index - (self.system_is_a_message and bool(conversation.system.strip()))
                error.message_index = owners[place] if 0 <= place < len(owners) else None
            raise
        written = done.usage.output_tokens or decoder.written // BYTES_A_TOKEN + 1
        conversation.cut_at = written if done.stop == "max_tokens" else 0
        return done

    async def _post(self, pieces: list[bytes], headers: dict[str, str], decoder: Decoder) -> Completion:
        settings, failure = self._settings, ModelError("transient", "The model's reply broke off before its end.")
        accepted = False
        try:
            async with (
                asyncio.timeout(settings.idle_timeout) as deadline,
                self._send(pieces, headers) as response,
            ):
                if response.status_code != 200:
                    error_body = await net.read_capped(response, _MAX_ERROR_BODY)
                    raise failures.body_error(settings, response.status_code, response.headers, error_body)
                accepted = True
                await _read_events(response, decoder, deadline)
        except TimeoutError:
            decoder.abandoned = accepted
            failure = failures.silence_error(settings.idle_timeout)
        except net.RequestFailed as error:
            failure = failures.connection_error(settings, error)
        try:
            # A complete reply counts, even if the connection failed after it.
            completion = decoder.completion()
        except (AttributeError, LookupError, TypeError, ValueError):
            raise _garbled(settings) from None
        if completion is None:
            raise failure
        return completion


async def _read_events(response: net.Response, decoder: Decoder, deadline: asyncio.Timeout) -> None:
    now, size, events = asyncio.get_running_loop().time, 0, 0
    unfinished: list[bytes] = []
    opening = bytearray()  # the start of the body, in case it is not a stream of events
    async for chunk in response.aiter_bytes():
        if (size := size + len(chunk)) > MAX_STREAM:
            raise ModelError("fatal", f"The reply passed {MAX_STREAM >> 20} MB. The model may be looping.")
        if not events and len(opening) < _MAX_ERROR_BODY:
            opening += chunk
        unfinished.append(chunk)
        if decoder.closed or b"\n" not in chunk:
            continue
        *lines, rest = b"".join(unfinished).split(b"\n")
        unfinished, progress = [rest], False
        for line in lines:
            if line.startswith(b"data:") and not decoder.closed:
                events += 1
                progress |= _feed(decoder, line[5:].decode(errors="replace").strip())
        if progress or decoder.closed:
            deadline.reschedule(now() + (_LINGER if decoder.closed else decoder.settings.idle_timeout))
    if not events and b'"error"' in opening:
        raise failures.body_error(decoder.settings, 200, response.headers, bytes(opening))
    if not events and opening and "event-stream" not in response.headers.get("content-type", ""):
        raise ModelError("fatal", f"{failures.address(decoder.settings)} did not stream a reply. Check --base-url.")


def _feed(decoder: Decoder, data: str) -> bool:
    if data in ("", "[DONE]"):
        decoder.closed = bool(data)
        return False
    try:
        event = json.loads(data)
        if error := event.get("error"):
            decoder.note_usage(event)
            raise failures.server_error(decoder.settings, error)
        return decoder.feed(event)
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise _garbled(decoder.settings) from error


def _garbled(settings: Settings) -> ModelError:
    return ModelError("transient", f"{failures.address(settings)} sent an event that does not follow its protocol.")
