import gzip

import pytest

from deep_worker.tools.base import ToolError
from deep_worker.tools.services import api
from tests.fakes.web import Reply, failure, key_of
from tests.tools.web.bench import open_bench

web = pytest.fixture(open_bench, name="web")


async def test_transient_faults_are_retried_and_others_are_not(web, monkeypatch):
    monkeypatch.setattr(api, "FIRST_DELAY", 0)
    replies = Reply(drop=True), Reply(b"<h1>Bad gateway</h1>", 502), {"results": []}
    assert await web.call("exa.search", *replies, query="q") == "No results."
    assert "connection failed" in await web.error("exa.search", *[Reply(drop=True)] * 3, query="q")
    assert "in 3600 s" in await web.error("exa.search", failure("exa", 429, "Slow", retry_after="3600"), query="q")
    # A redirect would carry the key elsewhere.
    assert "(307)" in await web.error("exa.search", Reply(b"", 307, {"location": "/elsewhere"}), query="q")
    assert len(web.seen) == 8


async def test_the_size_cap_counts_decompressed_bytes(web, monkeypatch):
    exa = api.Api("exa", f"{web.url}/exa", key_of("exa"), lambda _: None, {"x-api-key": key_of("exa")})
    monkeypatch.setattr(api, "MAX_BYTES", 10**6)
    web.queue(Reply(gzip.compress(b" " * 2 * 10**6), headers={"content-encoding": "gzip"}))
    with pytest.raises(ToolError, match="over 1 MB"):
        await exa.post("/search", {"query": "q"})


async def test_a_silent_service_times_out(web):
    web.page("/slow", "x", stall=True)
    with pytest.raises(ToolError, match=r"did not answer in 0\.05 s"):
        await api.Api("site", web.url, None, lambda _: None).get("/slow", {}, timeout=0.05)


async def test_a_malformed_key_or_address_is_named(web):
    for wrong in ({"EXA_API_KEY": "two\nlines"}, {"EXA_API_KEY": "“quoted”"}, {"EXA_BASE_URL": "no-scheme"}):
        web.set("exa", env=wrong)
        assert "key or the base URL of exa is malformed" in await web.error("exa.search", query="q")


async def test_a_key_in_the_query_is_masked_in_errors(web):
    web.page("/q?token=se%2Fcret", "No access to /q?token=se%2Fcret for se/cret", status=403)
    with pytest.raises(ToolError, match=r"\(403\): No access") as caught:
        await api.Api("site", web.url, "se/cret", lambda _: None, params={"token": "se/cret"}).get("/q", {"a": None})
    assert "cret" not in str(caught.value).replace(api.MASK, "")
