"""HTTP clients, shared by every agent on an event loop. They hold no key, cookie or address."""

from __future__ import annotations

import asyncio
import functools
import ssl
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from deep_worker.config.file import Env
from deep_worker.config.proxy import proxy_for

if TYPE_CHECKING:
    import httpx

C = TypeVar("C")
Close = Callable[[], Awaitable[None]]

_clients: dict[asyncio.AbstractEventLoop, dict[object, asyncio.Future[tuple[Any, Close]]]] = {}


async def shared(build: Callable[[str | None], tuple[C, Close]], url: str | None, env: Env) -> C:
    """The client that `build` makes for the proxy of `url`: once, and in a thread, since imports take up to seconds."""
    loop, proxy = asyncio.get_running_loop(), proxy_for(url, env)
    if loop not in _clients:
        for ended in [other for other in list(_clients) if other.is_closed()]:
            _clients.pop(ended, None)
    clients, key = _clients.setdefault(loop, {}), (build, proxy)
    if key not in clients or (clients[key].done() and clients[key].exception()):
        clients[key] = loop.run_in_executor(None, build, proxy)
    # Shielded, so that one agent's interrupt does not cancel the build for the others.
    client: C = (await asyncio.shield(clients[key]))[0]
    return client


async def close_clients() -> None:
    clients = _clients.pop(asyncio.get_running_loop(), {})
    for built in await asyncio.gather(*clients.values(), return_exceptions=True):
        if not isinstance(built, BaseException):
            await built[1]()


def httpx_client(proxy: str | None) -> tuple[httpx.AsyncClient, Close]:
    """For models. httpx's own pool searches every connection for each request, so aiohttp carries these."""
    import httpx
    from httpx_aiohttp import HttpxAiohttpClient

    client = HttpxAiohttpClient(proxy=proxy, **client_options(httpx))
    return client, client.aclose


def client_options(httpx: Any) -> dict[str, Any]:
    """Arguments for the AsyncClient of `httpx`, or of the SDK's `httpx2`."""
    from http.cookiejar import CookieJar, DefaultCookiePolicy

    return {
        "verify": _tls(),
        "trust_env": False,
        "timeout": httpx.Timeout(None, connect=15),  # the idle deadline covers the rest
        "limits": httpx.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=30),
        "cookies": CookieJar(DefaultCookiePolicy(allowed_domains=[])),
    }


@functools.cache
def _tls() -> ssl.SSLContext:
    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())  # some Python builds come with no roots
    return context
