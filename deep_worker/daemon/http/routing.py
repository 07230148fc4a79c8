"""What all routes share: the server, bodies, answers, errors, limits and the protocol guard."""

from __future__ import annotations

import json
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import uvicorn
from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from deep_worker.client.transport import PROTOCOL, PROTOCOL_HEADER, protocol_mismatch
from deep_worker.daemon.host import Host
from deep_worker.errors import DeepWorkerError, Refused

MAX_BODY_BYTES = 16_000_000
MAX_STREAMS = 2000
HEADERS = {PROTOCOL_HEADER: str(PROTOCOL), "cache-control": "no-store", "x-content-type-options": "nosniff"}

B = TypeVar("B", bound="Body")
Handler = Callable[[Host, Request], Awaitable[Any]]

logger = logging.getLogger(__name__)


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class TooLarge(Refused):
    http_status = 413

    def __init__(self) -> None:
        super().__init__(f"The request is over {MAX_BODY_BYTES // 10**6} MB. Put the text in a file, and name it.")


class EventStream(StreamingResponse):
    """Server-sent events. Each holds a descriptor for as long as its client likes, so their number is limited."""

    media_type = "text/event-stream"
    _open = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if EventStream._open >= MAX_STREAMS:
            return await answer({"error": f"{MAX_STREAMS:,} streams are open. Close one."}, 429)(scope, receive, send)
        EventStream._open += 1
        try:
            await super().__call__(scope, receive, send)
        finally:
            EventStream._open -= 1


def make_server(app: ASGIApp) -> uvicorn.Server:
    """For `startup`, not `serve`, which takes the signals and wakes an idle daemon ten times a second."""
    config = uvicorn.Config(app, lifespan="off", ws="none", log_config=None, access_log=False, proxy_headers=False)
    config.timeout_graceful_shutdown = 2
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    return server


def answer(data: Any, status: int = 200) -> Response:
    # ASCII, since a path may hold bytes that are no text.
    return Response(json.dumps(data), status, HEADERS, "application/json")


def route(method: str, path: str, handler: Handler, status: int = 200, any_protocol: bool = False) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            theirs = request.headers.get(PROTOCOL_HEADER, "none")
            if path.startswith("/internal/") and theirs != str(PROTOCOL) and not any_protocol:
                raise protocol_mismatch(str(PROTOCOL), theirs)
            if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
                raise TooLarge
            result = await handler(request.app.state.host, request)
        except DeepWorkerError as error:
            return answer({"error": str(error)}, error.http_status)
        except ClientDisconnect:
            return answer({"error": "The body was cut short."}, 400)
        except OSError as error:
            return answer({"error": f"{error}. Check the disk's free space and the file's permissions."}, 500)
        except Exception as error:
            logger.exception("%s %s failed", method, path)
            return answer({"error": f"A bug in deep-worker: {error!r}. See daemon.log."}, 500)
        return result if isinstance(result, Response) else answer(result, status)

    return Route(path, endpoint, methods=[method])


async def no_such_route(request: Request, error: Exception) -> Response:
    status = error.status_code if isinstance(error, HTTPException) else 500
    return answer({"error": f"There is no {request.method} {request.url.path}."}, status)


async def read_body(request: Request, model: type[B]) -> B:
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
    """A whole number from the query."""
    text = request.query_params.get(name)
    if text is not None and not (text.isdecimal() and len(text) < 16):
        raise Refused(f"{name} must be a whole number.")
    return None if text is None else int(text)
