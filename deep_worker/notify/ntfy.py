"""Publishing to an ntfy topic, and reading it. Both are requests that we make, so nothing listens here."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from typing import Any, NamedTuple

from deep_worker import net
from deep_worker.config.file import Env
from deep_worker.config.notify_urls import Topic
from deep_worker.notify.message import Message, Undelivered

_OURS = "robot"  # the tag of our own messages, which are never taken for an answer
_MAX_BYTES = 1_000_000
_SILENT_SECONDS = 150  # a server sends a keepalive every 45 s


class Post(NamedTuple):
    """A message that someone else put on the topic."""

    id: str
    time: int  # by the server's clock
    text: str


async def publish(topic: Topic, message: Message, env: Env) -> int:
    """Send a message as plain text, and return its time by the server's clock."""
    # A button never carries our login, which all who read the topic would get.
    button = {"action": "http", "url": f"{topic.server}/{topic.name}", "headers": {"X-Priority": "min"}, "clear": True}
    body = {
        "topic": topic.name,
        "title": message.title,
        "message": message.body,
        "tags": [_OURS],
        "priority": 2 if message.quiet else 4 if message.buttons else 3,
        "actions": [button | {"label": label, "body": text} for label, text in message.buttons.items()],
        "sequence_id": message.subject,
    }
    try:
        client = net.client_for(topic.server, env)
        answer = await client.ask("POST", f"{topic.server}/", _MAX_BYTES, json=body, headers=_login(topic))
    except net.RequestFailed as error:
        raise Undelivered(f"The ntfy server cannot be reached ({error}).") from None
    if answer.status != 200 or not isinstance(time := net.value_at(answer.data, "time"), int):
        raise _refusal(answer.status, answer.data)
    return time


async def posts(topic: Topic, since: str, env: Env, follow: bool = True) -> AsyncGenerator[Post]:
    """Yield the posts that the server has kept after the id `since`, or "all", and then each new one."""
    url, query = f"{topic.server}/{topic.name}/json", {"since": since, "poll": str(int(not follow))}
    try:
        client = net.client_for(topic.server, env)
        async with (
            asyncio.timeout(_SILENT_SECONDS) as silence,
            client.stream("GET", url, params=query, headers=_login(topic)) as response,
        ):
            if response.status_code != 200:
                raise _refusal(response.status_code, net.json_or_text(await net.read_capped(response, _MAX_BYTES)))
            rest = b""
            async for chunk in response.aiter_bytes():
                silence.reschedule(None)  # the caller's own work must not be cancelled
                *lines, rest = (rest + chunk).split(b"\n")
                if len(rest) > _MAX_BYTES:
                    raise _refusal(response.status_code, None)
                for post in filter(None, map(_post, lines)):
                    yield post
                silence.reschedule(asyncio.get_running_loop().time() + _SILENT_SECONDS)
    except (net.RequestFailed, TimeoutError) as error:
        raise Undelivered(f"The ntfy topic cannot be read ({str(error) or 'the server is silent'}).") from None


def _post(line: bytes) -> Post | None:
    match net.json_or_text(line):
        case {"tags": list(tags)} if _OURS in tags:
            return None
        case {"event": "message", "id": str(id), "time": int(time), "message": str(text)}:
            return Post(id, time, text)
    return None


def _login(topic: Topic) -> dict[str, str]:
    return {"authorization": topic.authorization} if topic.authorization else {}


def _refusal(status: int, data: Any) -> Undelivered:
    if not isinstance(error := net.value_at(data, "error"), str):
        return Undelivered(f"The server answered HTTP {status}, but not as ntfy does. Check the URL's host and scheme.")
    remedy = " Check the login in the URL, and its access to the topic." if status in (401, 403) else ""
    return Undelivered(f"The ntfy server answered HTTP {status} ({error[:200]}).{remedy}")
