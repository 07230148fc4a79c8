"""The HTTP client for requests to the outside: models, model lists, services and web pages.

All agents on an event loop share one connection pool for each proxy, so a client holds no key, cookie or address.
"""

from __future__ import annotations

import asyncio
import functools
import json
import re
import ssl
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from deep_worker import __version__
from deep_worker.config.file import Env
from deep_worker.config.proxy import proxy_for

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
HEADERS = {"user-agent": f"deep-worker/{__version__}", "accept-encoding": "gzip"}

_clients: dict[asyncio.AbstractEventLoop, dict[tuple[str | None, bool], asyncio.Future[Client]]] = {}


class RequestFailed(Exception):
    """No whole response arrived. A `malformed` request has a URL or a header that cannot be sent."""

    def __init__(self, kind: Literal["malformed", "proxy", "connect", "broken", "too_large"], cause: object) -> None:
        super().__init__(str(cause) or type(cause).__name__)
        self.kind = kind


@dataclass(slots=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    data: Any  # the body as JSON data, or as text if it is not JSON


class Client:
    """httpx over aiohttp's connection pool. httpx's own pool searches every connection for each request."""

    def __init__(self, proxy: str | None, plain: bool) -> None:
        from http.cookiejar import CookieJar, DefaultCookiePolicy

        import httpx
        from httpx_aiohttp import AiohttpTransport

        limits = httpx.Limits(max_connections=None, keepalive_expiry=30)
        # Loading the root certificates is slow. A client for `plain` HTTP has none, so it trusts no server's.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if plain else tls_context()
        self._http = httpx.AsyncClient(
            transport=AiohttpTransport(tls, limits=limits, proxy=httpx.Proxy(proxy) if proxy else None),
            trust_env=False,
            headers=HEADERS,
            timeout=httpx.Timeout(None, connect=15),  # each caller sets its own deadline for the rest
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        )
        self.close = self._http.aclose

    @asynccontextmanager
    async def stream(self, method: str, url: str, **request: Any) -> AsyncIterator[httpx.Response]:
        """Send a request with httpx's arguments, and yield the unread response. Raises RequestFailed."""
        import aiohttp
        import httpx

        try:
            try:
                response = await self._http.send(self._http.build_request(method, url, **request), stream=True)
            except (httpx.InvalidURL, httpx.UnsupportedProtocol, ValueError) as error:
                raise RequestFailed("malformed", error) from None
            async with aclosing(response):
                yield response
        except httpx.ProxyError as error:
            raise RequestFailed("proxy", error) from None
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise RequestFailed("connect", error) from None
        except (httpx.HTTPError, aiohttp.ClientError, OSError) as error:
            raise RequestFailed("broken", error) from None

    async def ask(self, method: str, url: str, max_bytes: int, **request: Any) -> Answer:
        """Send a request, and read the whole response, whatever its status. Raises RequestFailed."""
        async with self.stream(method, url, **request) as response:
            body = await read_capped(response, max_bytes)
        if len(body) > max_bytes:
            raise RequestFailed("too_large", f"sent over {max_bytes // 10**6} MB")
        return Answer(response.status_code, response.headers, await asyncio.to_thread(json_or_text, body))


async def client_for(url: str | None, env: Env) -> Client:
    """Return the shared client for `url`, with the proxy that `env` names. Raises Refused for an unusable proxy."""
    loop, proxy = asyncio.get_running_loop(), proxy_for(url, env)
    if loop not in _clients:
        for ended in [other for other in list(_clients) if other.is_closed()]:
            _clients.pop(ended, None)
    clients = _clients.setdefault(loop, {})
    key = proxy, not proxy and (url or "").startswith("http://")
    if key not in clients or (clients[key].done() and clients[key].exception()):
        clients[key] = loop.run_in_executor(None, Client, *key)  # the imports would stall the event loop
    # The shield keeps one agent's interrupt from cancelling the client that the others wait for.
    return await asyncio.shield(clients[key])


async def close_clients() -> None:
    """Close the connections of the running event loop."""
    clients = _clients.pop(asyncio.get_running_loop(), {})
    for client in await asyncio.gather(*clients.values(), return_exceptions=True):
        if isinstance(client, Client):
            await client.close()


def run_blocking(requests: Awaitable[T]) -> T:
    """Make requests from a thread that runs no event loop."""

    async def run() -> T:
        try:
            return await requests
        finally:
            await close_clients()

    return asyncio.run(run())


def unpooled_transport() -> httpx.AsyncHTTPTransport:
    """Return a transport that shares no connection and uses no proxy. The first call blocks on imports."""
    import httpx

    return httpx.AsyncHTTPTransport(verify=tls_context())


@functools.cache
def tls_context() -> ssl.SSLContext:
    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())  # some Python builds come with no root certificates
    return context


async def read_capped(response: httpx.Response, max_bytes: int) -> bytes:
    """Read and decompress a body. A body over the limit is cut to `max_bytes + 1` bytes."""
    encoding = response.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
        raise RequestFailed("broken", f"it is compressed with {encoding[:100]}, which cannot be read here")
    # httpx would decompress a whole chunk before its size could be checked.
    inflater = None if encoding == "identity" else zlib.decompressobj(zlib.MAX_WBITS | 32)
    body = bytearray()
    async for chunk in response.aiter_raw():
        wanted = max_bytes + 1 - len(body)
        try:
            body += inflater.decompress(chunk, wanted) if inflater else chunk[:wanted]
        except zlib.error as error:
            raise RequestFailed("broken", error) from None
        if len(body) > max_bytes or (inflater and inflater.unused_data):
            break
    return bytes(body)


def json_or_text(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return body.decode(errors="replace")


def value_at(data: Any, *path: str) -> Any:
    """Return the value at a path of keys in JSON data, or None if there is none."""
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def retry_after(status: int, headers: Mapping[str, str]) -> float | None:
    """Return how many seconds the server asks us to wait before a retry, if it says."""
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value := headers.get(name, "")):
            return float(value) / scale
    if re.fullmatch(r"[0-9]{13}", reset := headers.get("x-ratelimit-reset", "")) and status == 429:
        return max(0, int(reset) / 1000 - time.time())  # OpenRouter counts milliseconds since the epoch
    from email.utils import parsedate_to_datetime

    try:
        return max(0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
