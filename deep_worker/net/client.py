"""The HTTP client for requests to the outside: models, model lists and services. libcurl does the work.

All agents on an event loop share one connection pool, so a client holds no key, cookie or address.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from deep_worker import __version__
from deep_worker.config.file import Env
from deep_worker.config.proxy import proxy_for
from deep_worker.net.answers import json_or_text
from deep_worker.net.certificates import root_certificates

if TYPE_CHECKING:
    import pycurl

T = TypeVar("T")
Failure = Literal["malformed", "proxy", "connect", "untrusted", "broken", "too_large"]
HEADERS = {"user-agent": f"deep-worker/{__version__}", "accept-encoding": "gzip"}

_CONNECT_SECONDS = 15  # each caller sets its own deadline for the rest
_IDLE_SECONDS = 30  # an unused connection is kept this long
_MAX_IDLE_CONNECTIONS = 1000
_MAX_UNREAD = 2**20  # bytes; a download pauses while its reader is this far behind
_NO_RESPONSE = "the server closed the connection without a response"

_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


class RequestFailed(Exception):
    """No whole response arrived. A `malformed` request has a URL or a header that cannot be sent."""

    def __init__(self, kind: Failure, cause: object) -> None:
        super().__init__(str(cause) or type(cause).__name__)
        self.kind = kind


@dataclass(slots=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    data: Any  # the body as JSON data, or as text if it is not JSON


class Response:
    """A response as it arrives. Its members are named as in httpx, whose responses the cloud SDKs give us."""

    def __init__(self, curl: pycurl.Curl, multi: pycurl.AsyncCurlMulti) -> None:
        import pycurl

        self.status_code = 0
        self.headers: dict[str, str] = {}  # the names are in lower case
        self._curl, self._head, self._unread = curl, list[str](), bytearray()
        self._paused, self._news = False, asyncio.Event()
        # libcurl would repeat a request whose kept connection broke. It may have been billed, so the caller decides.
        verdicts = iter([pycurl.PREREQFUNC_OK])
        curl.setopt(pycurl.PREREQFUNCTION, lambda *addresses: next(verdicts, pycurl.PREREQFUNC_ABORT))
        curl.setopt(pycurl.HEADERFUNCTION, self._take_header)
        curl.setopt(pycurl.WRITEFUNCTION, self._take_body)
        self._transfer = multi.add_handle(curl)
        self._transfer.add_done_callback(self._ended)

    async def aiter_bytes(self) -> AsyncIterator[bytes]:
        """Yield the decompressed body. Whatever has arrived since the last piece comes as one."""
        import pycurl

        while True:
            if self._unread:
                piece, self._unread = bytes(self._unread), bytearray()
                yield piece
            elif self._paused and not self._transfer.done():
                self._paused = False
                self._curl.pause(pycurl.PAUSE_CONT)
            elif not await self._more():
                return

    async def _more(self) -> bool:
        """Wait for news. Return False if the transfer is complete, and raise its error if it failed."""
        if self._transfer.cancelled():
            raise RequestFailed("broken", "the connections were closed")
        if self._transfer.done():
            self._transfer.result()
            return False
        self._news.clear()
        await self._news.wait()
        return True

    async def _begin(self) -> None:
        """Wait for the headers. Those of a proxy's tunnel, or of a status under 200, may come first."""
        import pycurl

        while "" not in self._head or (status := self._curl.getinfo(pycurl.RESPONSE_CODE)) < 200:
            if not await self._more():
                raise RequestFailed("broken", _NO_RESPONSE)
        fields = (line.partition(":") for line in self._head[1 : self._head.index("")])
        self.status_code, self.headers = status, {name.lower(): value.strip() for name, _, value in fields}

    def _take_header(self, line: bytes) -> None:
        if line.startswith(b"HTTP/"):
            self._head.clear()
        self._head.append(line.decode("latin-1").strip())
        self._news.set()

    def _take_body(self, piece: bytes) -> int:
        import pycurl

        if len(self._unread) > _MAX_UNREAD:
            self._paused = True
            return int(pycurl.WRITEFUNC_PAUSE)
        self._unread += piece
        self._news.set()
        return len(piece)

    def _ended(self, transfer: asyncio.Future[pycurl.Curl]) -> None:
        if not transfer.cancelled():
            transfer.exception()  # asyncio would log an error that comes after the reader has left
        self._news.set()


class _Pool:
    """The connections of one event loop. libcurl closes none unasked, so an unused pool is closed as a whole."""

    def __init__(self) -> None:
        import pycurl

        self._multi, self._users = pycurl.AsyncCurlMulti(), 0
        self._multi.setopt(pycurl.M_MAXCONNECTS, _MAX_IDLE_CONNECTIONS)
        self._timer: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def transfer(self, curl: pycurl.Curl) -> AsyncIterator[Response]:
        response = Response(curl, self._multi)
        self._users += 1
        if self._timer:
            self._timer.cancel()
        try:
            await response._begin()
            yield response
        finally:
            if not response._transfer.done():
                self._multi.remove_handle(curl)  # this drops the connection, which tells a model to stop
            self._users -= 1
            if not self._users and not self._multi.closed:
                self._timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._close_soon)

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        await self._multi.aclose()

    def _close_soon(self) -> None:
        del _pools[asyncio.get_running_loop()]
        self._closing = asyncio.create_task(self.close())


@dataclass(frozen=True, slots=True)
class Client:
    proxy: str | None

    @asynccontextmanager
    async def stream(self, method: str, url: str, **request: Any) -> AsyncIterator[Response]:
        """Send a request with the arguments of `_describe`, and yield the unread response. Raises RequestFailed."""
        import pycurl

        curl = pycurl.Curl()
        try:
            try:
                _describe(curl, self.proxy, method, url, **request)
            except ValueError as error:
                raise RequestFailed("malformed", error) from None
            async with _pool().transfer(curl) as response:
                yield response
        except pycurl.error as error:
            code = error.args[0]
            said = _NO_RESPONSE if code == pycurl.E_ABORTED_BY_CALLBACK else error.args[-1]
            raise RequestFailed(self._failure(curl, code), said) from None
        finally:
            curl.close()

    async def ask(self, method: str, url: str, max_bytes: int, **request: Any) -> Answer:
        """Send a request, and read the whole response, whatever its status. Raises RequestFailed."""
        async with self.stream(method, url, **request) as response:
            body = await read_capped(response, max_bytes)
        if len(body) > max_bytes:
            raise RequestFailed("too_large", f"sent over {max_bytes // 10**6} MB")
        return Answer(response.status_code, response.headers, await asyncio.to_thread(json_or_text, body))

    def _failure(self, curl: pycurl.Curl, code: int) -> Failure:
        import pycurl

        if code in (pycurl.E_URL_MALFORMAT, pycurl.E_UNSUPPORTED_PROTOCOL) and not curl.getinfo(pycurl.REQUEST_SIZE):
            return "malformed"
        if code == pycurl.E_PEER_FAILED_VERIFICATION:
            return "untrusted"
        unreached = (pycurl.E_COULDNT_RESOLVE_PROXY, pycurl.E_COULDNT_RESOLVE_HOST, pycurl.E_COULDNT_CONNECT)
        if code in (*unreached, pycurl.E_OPERATION_TIMEDOUT):
            return "proxy" if self.proxy else "connect"
        if curl.getinfo(pycurl.HTTP_CONNECTCODE) >= 300:
            return "proxy"
        return "connect" if code == pycurl.E_SSL_CONNECT_ERROR else "broken"


def _describe(
    curl: pycurl.Curl,
    proxy: str | None,
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    params: Mapping[str, Any] | None = None,
    content: bytes | None = None,
    json: Any = None,
    form: Mapping[str, str | tuple[str, bytes, str]] | None = None,
) -> None:
    """Set up a request. A file in a `form` is its name, its bytes and its media type. Raises ValueError."""
    import pycurl

    target = urlsplit(url)
    if target.scheme not in ("http", "https") or not target.hostname:
        raise ValueError("the URL must start with http:// or https:// and a host")
    # An empty header switches off one of libcurl's own. `Expect` would cost a large request a round trip.
    fields = HEADERS | {"expect": ""} | {name.lower(): value for name, value in (headers or {}).items()}
    if target.username or target.password:  # a login in the URL wins
        fields.pop("authorization", None)
    if json is not None:
        content, fields["content-type"] = _to_json(json).encode(), "application/json"
    lines = [f"{name}: {value}" for name, value in fields.items()]
    if not all(line.isascii() and line.isprintable() for line in lines):
        raise ValueError("a header holds a character that cannot be sent")
    values = {name: str(value).lower() if isinstance(value, bool) else value for name, value in (params or {}).items()}
    query = "&".join(filter(None, (target.query, urlencode(values, doseq=True))))
    path = quote(f"{target.path}?{query}" if query else target.path, safe="%/?:@!$&'()*+,;=[]")
    curl.setopt(pycurl.URL, f"{target.scheme}://{target.netloc}{path}".encode())
    curl.setopt(pycurl.CUSTOMREQUEST, method)
    curl.setopt(pycurl.HTTPHEADER, lines)
    curl.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
    curl.setopt(pycurl.ACCEPT_ENCODING, "gzip")
    curl.setopt(pycurl.CONNECTTIMEOUT, _CONNECT_SECONDS)
    curl.setopt(pycurl.MAXAGE_CONN, _IDLE_SECONDS)
    curl.setopt(pycurl.NOSIGNAL, True)
    # Left unset, these two would come from the daemon's own environment.
    curl.setopt(pycurl.PROXY, (proxy or "").encode())
    curl.setopt(pycurl.NOPROXY, "")
    for address, file_option, text_option, folder_option in (
        (target.scheme, pycurl.CAINFO, pycurl.CAINFO_BLOB, pycurl.CAPATH),
        (proxy or "", pycurl.PROXY_CAINFO, pycurl.PROXY_CAINFO_BLOB, pycurl.PROXY_CAPATH),
    ):
        if address.lower().startswith("https"):
            roots = root_certificates()
            curl.setopt(file_option if isinstance(roots, str) else text_option, roots)
            curl.setopt(folder_option, None)
    if content is not None:
        curl.setopt(pycurl.POSTFIELDS, content)
    elif form:
        parts = pycurl.CurlMime(curl)
        for name, value in form.items():
            filename, data, kind = (None, value.encode(), None) if isinstance(value, str) else value
            parts.add(name=name, data=data, filename=filename, content_type=kind)
        curl.setopt(pycurl.MIMEPOST, parts)


_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def _pool() -> _Pool:
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        for ended in [other for other in list(_pools) if other.is_closed()]:
            _pools.pop(ended, None)
        _pools[loop] = _Pool()
    return _pools[loop]


def client_for(url: str | None, env: Env) -> Client:
    """Return a client for `url`, with the proxy that `env` names. Raises Refused for an unusable proxy."""
    return Client(proxy_for(url, env))


async def close_clients() -> None:
    """Close the connections of the running event loop."""
    if pool := _pools.pop(asyncio.get_running_loop(), None):
        await pool.close()


def run_blocking(requests: Awaitable[T]) -> T:
    """Make requests from a thread that runs no event loop."""

    async def run() -> T:
        try:
            return await requests
        finally:
            await close_clients()

    return asyncio.run(run())


async def read_capped(response: Response, max_bytes: int) -> bytes:
    """Read a body. One over the limit is cut to `max_bytes + 1` bytes."""
    body = bytearray()
    async for piece in response.aiter_bytes():
        body += piece[: max_bytes + 1 - len(body)]
        if len(body) > max_bytes:
            break
    return bytes(body)
