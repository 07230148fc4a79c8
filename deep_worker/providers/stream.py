"""Reading one streamed reply under the idle deadline, for any protocol."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Protocol

from deep_worker.config.settings import Settings
from deep_worker.providers import failures
from deep_worker.providers.base import Completion, ModelError
from deep_worker.providers.wire import Body

if TYPE_CHECKING:
    import httpx

MAX_STREAM = 256 * 2**20  # twice what the longest reply of any model takes
_MAX_STRAY = 100_000
_LINGER = 0.5  # seconds to wait for the body's end after the last event, to keep the connection


class Decoder(Protocol):
    """Builds a reply from one protocol's events."""

    closed: bool  # the last event has come

    def feed(self, event: dict[str, Any]) -> bool:
        """Take an event, and say whether the model made progress."""
        ...

    def completion(self) -> Completion | None:
        """The reply, or None if the server has not said that it is whole."""
        ...


async def post_for_reply(
    settings: Settings, client: httpx.AsyncClient, url: str, body: Body, decoder: Decoder
) -> Completion:
    import aiohttp
    import httpx

    headers = dict(body.headers)
    if settings.api_key:
        headers["Authorization"] = f"Bearer {settings.api_key}"

    async def send() -> httpx.Response:
        request = client.build_request("POST", url, content=body.content, headers=headers)
        return await client.send(request, stream=True)

    return await read_reply(settings, send, decoder, (httpx.HTTPError, httpx.InvalidURL, aiohttp.ClientError, OSError))


async def read_reply(
    settings: Settings,
    send: Callable[[], Awaitable[Any]],
    decoder: Decoder,
    network_errors: tuple[type[Exception], ...],
) -> Completion:
    """`send` gives an unread response of `httpx` or `httpx2`."""
    response, failure = None, ModelError("transient", "The model's reply broke off before its end.")
    try:
        async with asyncio.timeout(settings.idle_timeout) as deadline:
            response = await send()
            if response.status_code != 200:
                raise failures.body_error(settings, response.status_code, response.headers, await response.aread())
            await _read_events(settings, response, decoder, deadline)
    except TimeoutError:
        silence = f"The model was silent for {settings.idle_timeout:g} s. If it is just slow, raise --idle-timeout."
        failure = ModelError("transient", silence)
    except network_errors as error:
        failure = failures.connection_error(settings, error)
    finally:
        if response is not None:
            await response.aclose()
    try:
        # A reply that is whole stands, whatever became of the connection afterwards.
        completion = decoder.completion()
    except (AttributeError, LookupError, TypeError, ValueError):
        raise _garbled(settings) from None
    if completion is None:
        raise failure
    return completion


async def _read_events(settings: Settings, response: Any, decoder: Decoder, deadline: asyncio.Timeout) -> None:
    now, size, events = asyncio.get_running_loop().time, 0, 0
    unfinished: list[bytes] = []
    stray = bytearray()
    async for chunk in response.aiter_bytes():
        if (size := size + len(chunk)) > MAX_STREAM:
            raise ModelError("fatal", f"The reply passed {MAX_STREAM >> 20} MB. The model may be looping.")
        if not events and len(stray) < _MAX_STRAY:
            stray += chunk
        unfinished.append(chunk)
        if decoder.closed or b"\n" not in chunk:
            continue
        *lines, rest = b"".join(unfinished).split(b"\n")
        unfinished, progress = [rest], False
        for line in lines:
            if line.startswith(b"data:") and not decoder.closed:
                events += 1
                progress |= _feed(settings, decoder, line[5:].decode(errors="replace").strip())
        if progress or decoder.closed:
            deadline.reschedule(now() + (_LINGER if decoder.closed else settings.idle_timeout))
    if not events and b'"error"' in stray:
        raise failures.body_error(settings, 200, response.headers, bytes(stray))
    if not events and stray and "event-stream" not in response.headers.get("content-type", ""):
        raise ModelError("fatal", f"{failures.address(settings)} did not stream a reply. Check --base-url.")


def _feed(settings: Settings, decoder: Decoder, data: str) -> bool:
    if data in ("", "[DONE]"):
        decoder.closed = bool(data)
        return False
    try:
        event = json.loads(data)
        if error := event.get("error"):
            raise failures.server_error(settings, error)
        return decoder.feed(event)
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise _garbled(settings) from error


def _garbled(settings: Settings) -> ModelError:
    return ModelError("transient", f"{failures.address(settings)} sent an event that is not of its protocol.")
