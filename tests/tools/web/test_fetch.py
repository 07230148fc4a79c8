import gzip
import re
import socket

import pytest

from deep_worker.safety.policy import decide
from deep_worker.tools.base import ToolError
from deep_worker.tools.limits import Deadline, OutOfTime
from deep_worker.tools.web import addresses, fetch
from deep_worker.tools.web.addresses import check_url, is_public, resolve
from deep_worker.tools.web.page_text import readable
from tests.tools.files.test_users_files import pdf
from tests.tools.web.bench import open_bench

web = pytest.fixture(open_bench, name="web")

CLOSED = """127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 0.0.0.0 224.0.0.1 192.0.0.192
168.63.129.16 255.255.255.255 :: ::1 fe80::1%eth0 fd00:ec2::254 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1
64:ff9b::a00:1 2002:7f00:1:: 2001::1"""


async def test_the_address_check_alone():
    assert [address for address in CLOSED.split() if is_public(address)] == []
    assert all(map(is_public, ["93.184.216.34", "2606:4700::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]))
    for spelling in ("localhost", "2130706433", "0x7f.1", "127.1"):
        with pytest.raises(ToolError, match="--fetch-private"):
            await resolve(spelling, private=False)
    for url in ("file:///x", "ftp://a/", "a.example", "http://", "http://u:p@a/", "http://a\\.b/", "http://a/\r\nX: y",
                "http://a:99999/", "http://[::1/"):  # fmt: skip
        with pytest.raises(ToolError):
            check_url(url)


async def test_a_page_becomes_text(web):
    html = """<!doctype html><title>Owls</title><style>p{}</style><nav>Menu</nav><h1>Barn owl</h1><script>x()</script>
    <p>See <a href="../more">more</a> &amp; <img src="data:AAAA" alt="a photo"><a href="http://[">odd</a></p>"""
    url = web.page("/a/b", gzip.compress(html.encode()), content_encoding="gzip")
    assert "--fetch-private" in await web.error("fetch_url", url=url)
    assert not web.seen
    web.set(fetch_private=True)
    action = await fetch.FETCH_URL.action(fetch.Fetch(url=url), web.context)
    assert decide(action, web.context.settings).verdict == "ask"
    text = await web.call("fetch_url", url=web.page("/old", status=301, location="/a/b"))
    assert text == f"Owls\n{url}\n\n# Barn owl\n\nSee [more]({web.url}/more) & a photoodd"

    for body, kind in [
        ("“café”".encode(), "text/plain"),
        ("“café”".encode("cp1252"), "text/plain"),
        ("“café”".encode("cp1252"), "Text/HTML; charset=ISO-8859-1"),
        ("“café”\r\n".encode("utf-16"), "text/plain; charset=utf-8"),
        ("“café”".encode("utf-8-sig"), "application/ld+json; charset=rot13"),
        ("<meta charset=macintosh>“café”".encode("mac-roman"), "text/html"),
        ("<html>“café”".encode(), ""),
        (("<div>" * 1500 + "“café”").encode(), "text/html"),
    ]:
        assert await web.call("fetch_url", url=web.page("/p", body, kind)) == f"{web.url}/p\n\n“café”", kind
    assert "application/pdf, not text" in await web.error("fetch_url", url=web.page("/p", "%PDF", "application/pdf"))
    assert "binary" in await web.error("fetch_url", url=web.page("/p", b"PK\0\0", "text/plain"))
    assert "Cannot fetch" in await web.error("fetch_url", url=web.page("/p", "no gzip", content_encoding="gzip"))
    assert "answered 404" in await web.error("fetch_url", url=f"{web.url}/none")


async def test_paging_and_caps(web, monkeypatch):
    web.set(fetch_private=True, max_result=1000)
    whole = "".join(f"{n}é" for n in range(700))
    url, read, offset = web.page("/long", whole, "text/plain"), "", 0
    while offset is not None:
        text = await web.call("fetch_url", url=url, offset=offset)
        assert len(text) <= 1000
        read += text.split("\n\n")[1]
        offset = int(more[1]) if (more := re.search(r"offset=(\d+)", text)) else None
    assert read == whole
    assert "Nothing at offset" in await web.call("fetch_url", url=url, offset=10**6)

    monkeypatch.setattr(fetch, "MAX_BYTES", 101)
    big = "é".encode() * 500_000
    for url in (web.page("/a", big, "text/plain"), web.page("/b", gzip.compress(big), content_encoding="gzip")):
        assert f"\n{'é' * 50}\ufffd\n[Only the first 101 bytes" in await web.call("fetch_url", url=url)
    monkeypatch.setattr(fetch, "SECONDS", 0.05)
    assert "Gave up" in await web.error("fetch_url", url=web.page("/slow", "x", stall=True))
    with pytest.raises(OutOfTime):
        readable(url, b"<p>x", "text/html", None, Deadline(0))


async def test_redirects_are_judged_again(web):
    def to(target):
        return web.page("/go", status=302, location=target)

    web.page("/secret", "Hidden")
    other = f"http://localhost:{web.port}/secret"
    web.set(fetch_private=True, skip_permissions=True, deny=["fetch_url(*/secret)"])
    assert "denies" in await web.error("fetch_url", url=to("/x/../secret"))
    assert "Only http" in await web.error("fetch_url", url=to("file:///absent"))
    assert await web.error("fetch_url", url=to("http://[/"))
    assert "more than 10 times" in await web.error("fetch_url", url=to("/go"))
    web.set(fetch_private=True, allow=["fetch_url(127.0.0.1)"])
    assert f"{other}, which needs its own approval" in await web.error("fetch_url", url=to(other))
    assert {seen.path for seen in web.seen} == {"/go"}
    web.set(fetch_private=True, allow=["fetch_url"])
    assert "Hidden" in await web.call("fetch_url", url=to(other))


async def test_it_connects_to_the_address_that_it_checked(web, monkeypatch):
    """Our server stands in for a public site. Its name resolves only once, and no look-up leaves the process."""
    names = {"site.test": "127.0.0.1", "inner.test": "127.0.0.1"}
    verdicts = [True, False]
    real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest: real(names.pop(host), *rest))
    monkeypatch.setattr(addresses, "is_public", lambda address: verdicts.pop(0))
    web.set(skip_permissions=True)
    web.page("/go", status=302, location=f"http://inner.test:{web.port}/secret")
    assert "inner.test is at 127.0.0.1" in await web.error("fetch_url", url=f"http://site.test:{web.port}/go")
    assert [(seen.path, seen.headers["host"]) for seen in web.seen] == [("/go", f"site.test:{web.port}")]


@pytest.mark.parametrize("kind", ["application/pdf", "application/octet-stream"])
async def test_a_pdf_gives_its_text(web, kind):
    web.set(fetch_private=True)
    assert "[Page 1 of 1]\nOwls" in await web.call("fetch_url", url=web.page("/a", pdf("Owls"), content_type=kind))
