"""The HTTP client against a loopback server that sends exactly the bytes that it is given."""

import asyncio
import gzip
import os
import ssl
import subprocess
from contextlib import asynccontextmanager, nullcontext
from functools import cache

import pytest

from deep_worker import net
from deep_worker.net import client

CLIENT = net.Client(None)
EMPTY = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}"


def self_signed(folder):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", "key", "-out", "cert"], cwd=folder, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "cert", folder / "key")
    return tls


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
            monkeypatch.setattr(client, "_IDLE_SECONDS", 0)
        assert (await seen.get()).startswith("GET / ") and await seen.get() is None


async def test_a_slow_reader_holds_the_download_back_and_loses_nothing():
    body = b"".join(b"%d\n" % number for number in range(700_000))
    for head, sent in ((b"", body), (b"content-encoding: gzip\r\n", gzip.compress(body, 1))):
        async with (
            serving(b"HTTP/1.1 200 OK\r\n%bcontent-length: %d\r\n\r\n%b" % (head, len(sent), sent)) as (url, _),
            CLIENT.stream("GET", url) as response,
        ):
            pieces = [await asyncio.sleep(0.05, piece) async for piece in response.aiter_bytes()]
        assert b"".join(pieces) == body and max(map(len, pieces)) < 2 * client._MAX_UNREAD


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
    tls = self_signed(tmp_path)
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


@pytest.mark.parametrize("has_memfd", [True, False])
@pytest.mark.parametrize(("name", "trusted"), [("0a1b2c3d.0", True), ("stray.pem", False)])
async def test_the_systems_folder_of_roots_counts_by_openssls_names(tmp_path, monkeypatch, has_memfd, name, trusted):
    tls = self_signed(tmp_path)
    (tmp_path / "cert").rename(tmp_path / name)
    (tmp_path / "00000000.0").symlink_to("gone")
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    monkeypatch.setattr(client, "root_certificates", cache(client.root_certificates.__wrapped__))
    if not has_memfd:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    async with serving(EMPTY, tls=tls) as (url, _):
        with nullcontext() if trusted else pytest.raises(net.RequestFailed, match="certificate"):
            assert (await CLIENT.ask("GET", url, 100)).data == {}


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="only Linux has files in memory")
async def test_the_roots_are_parsed_once_for_all_connections(tmp_path, monkeypatch):
    tls, closing = self_signed(tmp_path), EMPTY.replace(b"OK", b"OK\r\nconnection: close")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    monkeypatch.setattr(client, "root_certificates", cache(client.root_certificates.__wrapped__))
    async with serving(closing, closing, tls=tls) as (url, _):
        for _ in range(2):
            assert (await CLIENT.ask("GET", url, 100)).data == {}
            os.truncate(client.root_certificates(), 0)
