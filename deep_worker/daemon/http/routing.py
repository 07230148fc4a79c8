"""What all routes share: bodies, answers, errors, limits and the protocol guard."""

from __future__ import annotations

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from deep_worker.client.transport import PROTOCOL, PROTOCOL_HEADER, protocol_mismatch
from deep_worker.daemon.http.visitors import Visitor, visitor_of
from deep_worker.daemon.limited import limited_to
from deep_worker.errors import DeepWorkerError, Refused
from deep_worker.store.members import Role

MAX_BODY_BYTES = 16_000_000
MAX_STREAMS = 2000
MAX_KEY_CHARS = 255  # of an Idempotency-Key
HEADERS = {PROTOCOL_HEADER: str(PROTOCOL), "cache-control": "no-store", "x-content-type-options": "nosniff"}

T = TypeVar("T")
Handler = Callable[..., Awaitable[Any]]
types_of = cache(get_type_hints)

logger = logging.getLogger(__name__)


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class TooLarge(Refused):
    http_status = 413

    def __init__(self) -> None:
        super().__init__(f"The request is over {MAX_BODY_BYTES // 10**6} MB. Put the text in a file, and name it.")


class Forbidden(Refused):
    http_status = 403


class AccessEnded(Refused):
    http_status = 401


class EventStream(StreamingResponse):
    """Server-sent events. Each holds a descriptor for as long as its client likes, so their number is limited."""

    media_type = "text/event-stream"
    _open = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if EventStream._open >= MAX_STREAMS:
            return await answer({"error": f"{MAX_STREAMS:,} streams are open. Close one."}, 429)(scope, receive, send)
        EventStream._open += 1
        if (visitor := visitor_of(scope)).endings:
            self.body_iterator = _during(visitor, aiter(self.body_iterator))
        try:
            async with asyncio.TaskGroup() as group:  # Starlette's own would load anyio, which is slow to import
                sending = group.create_task(self.stream_response(send))
                listening = group.create_task(self.listen_for_disconnect(receive))
                sending.add_done_callback(lambda _: listening.cancel())
                listening.add_done_callback(lambda _: sending.cancel())
        finally:
            EventStream._open -= 1


async def _during(visitor: Visitor, chunks: AsyncIterator[T]) -> AsyncIterator[T]:
    """Pass the chunks on until the member is removed, or the session is ended or expires."""
    endings = [asyncio.create_task(event.wait()) for event in visitor.endings]
    coming: asyncio.Future[T | None] | None = None
    try:
        while True:
            coming = asyncio.ensure_future(anext(chunks, None))
            left = visitor.session.until - time.time() if visitor.session else None
            await asyncio.wait([coming, *endings], timeout=left, return_when="FIRST_COMPLETED")
            if not visitor.has_access or not coming.done() or (chunk := coming.result()) is None:
                return
            yield chunk
    finally:
        for ending in endings:
            ending.cancel()
        if coming:
            coming.cancel()


def answer(data: Any, status: int = 200) -> Response:
    # The JSON is ASCII, since a path may hold bytes that are no text.
    return Response(json.dumps(data), status, HEADERS, "application/json")


class Audience(IntEnum):
    """Who may call a route. A caller reaches the routes of its own audience and of those before it."""

    ANYONE = 0  # the dashboard's files, which hold no data, and signing in
    PROGRAMS = 1  # a holder of the port's token, or of a member's
    DASHBOARD = 2  # a browser that has signed in
    SOCKET = 3  # our own clients, on the Unix socket


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One route. The handler's `body` parameter gives the type of its request, and its return type the answer."""

    method: str
    path: str
    audience: Audience
    handler: Handler
    status: int = 200
    reads: tuple[str, ...] = ()  # the query parameters and headers that the OpenAPI description lists
    role: Role | None = None  # the least that a member needs; with none, no member gets in
    any_protocol: bool = False
    changes: bool = True  # false for a POST that only reads, so that the dashboard does not refresh after it

    def route(self) -> Route:
        return Route(self.path, self._serve, methods=[self.method])

    async def _serve(self, request: Request) -> Response:
        host, visitor = request.app.state.host, visitor_of(request.scope)
        try:
            if not visitor.reaches(self.role):
                needed = "an operator" if self.role else "the daemon's owner"
                raise Forbidden(f"That takes {needed}, and {visitor.name}'s role is {visitor.role}.")
            theirs = request.headers.get(PROTOCOL_HEADER, "none")
            if self.path.startswith("/internal/") and theirs != str(PROTOCOL) and not self.any_protocol:
                raise protocol_mismatch(str(PROTOCOL), theirs)
            if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
                raise TooLarge
            body = [await _read_body(request, model)] if (model := types_of(self.handler).get("body")) else []
            if not visitor.has_access:  # the body may have taken any time to come
                raise AccessEnded("Your access has ended.")
            result = await self.handler(limited_to(host, visitor.agents), request, *body)
            if self.method == "POST" and self.changes:
                host.agents.feeds.activity.changed(agent=request.path_params.get("name"))
        except DeepWorkerError as error:
            return answer({"error": str(error)}, error.http_status)
        except ClientDisconnect:
            return answer({"error": "The body was cut short."}, 400)
        except OSError as error:
            return answer({"error": f"{error}. Check the disk's free space and the file's permissions."}, 500)
        except Exception as error:
            logger.exception("%s %s failed", self.method, self.path)
            return answer({"error": f"A bug in deep-worker: {error!r}. See daemon.log."}, 500)
        return result if isinstance(result, Response) else answer(result, self.status)


class Routes(list[Endpoint]):
    """A module's routes, which it declares with `@routes.get(path, audience)` and `@routes.post(...)`."""

    def get(self, path: str, audience: Audience, **options: Any) -> Callable[[Handler], Handler]:
        return self._declaring("GET", path, audience, options)

    def post(self, path: str, audience: Audience, **options: Any) -> Callable[[Handler], Handler]:
        return self._declaring("POST", path, audience, options)

    def _declaring(self, method: str, path: str, audience: Audience, options: Any) -> Callable[[Handler], Handler]:
        def declare(handler: Handler) -> Handler:
            self.append(Endpoint(method, path, audience, handler, **options))
            return handler

        return declare


async def no_such_route(request: Request, error: Exception) -> Response:
    status = error.status_code if isinstance(error, HTTPException) else 500
    return answer({"error": f"There is no {request.method} {request.url.path}."}, status)


async def _read_body(request: Request, model: type[Body]) -> Body:
    raw = bytearray()
    async for chunk in request.stream():
        raw += chunk
        if len(raw) > MAX_BODY_BYTES:
            raise TooLarge
    try:
        return model.model_validate(json.loads(raw or b"{}"))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc'])) or 'body'}: {e['msg']}" for e in error.errors())
        raise Refused(f"Bad request. {'; '.join(problems)}.") from None
    except (ValueError, RecursionError) as error:
        raise Refused(f"The body is not JSON: {error}.") from None


def number(request: Request, name: str) -> int | None:
    """Return a whole number from the query."""
    text = request.query_params.get(name)
    if text is not None and not (text.isdecimal() and len(text) < 16):
        raise Refused(f"{name} must be a whole number.")
    return None if text is None else int(text)
