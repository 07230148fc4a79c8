"""The HTTP client against a loopback server that sends exactly the bytes that it is given."""

import asyncio
import gzip
import ssl
import subprocess
from contextlib import asynccontextmanager

import pytest

from deep_worker import net

CLIENT = net.Client(None)
EMPTY = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}"


@asynccontextmanager
async def serving(*responses, tls=None):
    """Yield the URL, and a queue that gets the head of each request, and None when a connection ends."""
    seen, waiting = asyncio.Queue(), list(responses)

    async def serve(reader, writer):
        try:
            while True:
                seen.put_nowait((await reader.readuntil(b"\r\n\r\n")).decode())
                writer.write(waiting.pop(0))
        except (asyncio.IncompleteReadError, ConnectionError):
            seen.put_nowait(None)
        finally:
            writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        try:
            yield f"http{'s' * bool(tls)}://127.0.0.1:{server.sockets[0].getsockname()[1]}", seen
        finally:
            await net.close_clients()


async def test_a_connection_is_kept_until_it_has_been_idle(monkeypatch):
    hinted = b"HTTP/1.1 103 Early Hints\r\nX-Kind: hint\r\n\r\n"
    hinted += b"HTTP/1.1 429 No\r\nRetry-After: 7\r\nContent-Length: 0\r\n\r\n"
    async with serving(hinted, EMPTY) as (url, seen):
        answer = await CLIENT.ask("GET", f"{url}/a b/é?x=1", 100, params={"q": "a&b", "all": True})
        assert (answer.status, answer.headers) == (429, {"retry-after": "7", "content-length": "0"})
        assert (await seen.get()).startswith("GET /a%20b/%C3%A9?x=1&q=a%26b&all=true HTTP/1.1")
        async with CLIENT.stream("GET", url) as response:
            assert await net.read_capped(response, 100) == b"{}"
            monkeypatch.setattr(net, "_IDLE_SECONDS", 0)
        assert (await seen.get()).startswith("GET / ") and await seen.get() is None


async def test_a_slow_reader_holds_the_download_back_and_loses_nothing():
    body = b"".join(b"%d\n" % number for number in range(700_000))
    for head, sent in ((b"", body), (b"content-encoding: gzip\r\n", gzip.compress(body, 1))):
        async with (
            serving(b"HTTP/1.1 200 OK\r\n%bcontent-length: %d\r\n\r\n%b" % (head, len(sent), sent)) as (url, _),
            CLIENT.stream("GET", url) as response,
        ):
            pieces = [await asyncio.sleep(0.05, piece) async for piece in response.aiter_bytes()]
        assert b"".join(pieces) == body and max(map(len, pieces)) < 2 * net._MAX_UNREAD


async def test_cancelling_drops_the_connection():
    async with serving(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf") as (url, seen):
        asking = asyncio.create_task(CLIENT.ask("GET", url, 100))
        await seen.get()
        asking.cancel()
        assert await seen.get() is None and asking.cancelled()


async def test_closing_the_connections_fails_a_request_without_cancelling_its_caller():
    async with serving(b"") as (url, seen):
        asking = asyncio.create_task(CLIENT.ask("GET", url, 100))
        await seen.get()
        await net.close_clients()
        with pytest.raises(net.RequestFailed, match="closed"):
            await asking


async def test_what_cannot_be_sent_safely_is_not_sent(tmp_path):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", "key", "-out", "cert"], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    async with serving(EMPTY, tls=tls) as (url, seen):
        for address, headers, kind in [
            (url, {}, "untrusted"),
            (url, {"x-key": "a\r\nx-other: b"}, "malformed"),
            (f"file://{tmp_path}/cert", {}, "malformed"),
            ("http://127.0.0.1:port", {}, "malformed"),
        ]:
            with pytest.raises(net.RequestFailed) as failed:
                await CLIENT.ask("GET", address, 100, headers=headers)
            assert failed.value.kind == kind
        assert seen.empty() or seen.get_nowait() is None
