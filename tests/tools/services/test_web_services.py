import pytest

from deep_worker.config.services import SERVICES
from deep_worker.log.parts import Usage
from tests.fakes.web import Reply, failure
from tests.tools.web.bench import open_bench

web = pytest.fixture(open_bench, name="web")

A, B = "https://a.example/", "https://b.example/"
CHAT = {"model": "v/m", "messages": [{"role": "user", "content": "Hi"}]}
CALLS = {
    **{name: {"query": "q"} for name in ("exa.search", "exa.answer", "tavily.search", "firecrawl.search")},
    **{name: {"url": A} for name in ("exa.findSimilar", "firecrawl.scrape", "firecrawl.map")},
    **{name: {"urls": [A]} for name in ("exa.contents", "tavily.extract")},
    "openrouter.chat": CHAT,
    "openrouter.models": {},
}


async def test_every_capability_reports_its_services_errors(web):
    listed = [name for s in ("exa", "tavily", "firecrawl", "openrouter") for name in SERVICES[s].capabilities]
    assert sorted(CALLS) == sorted(listed)
    for name, arguments in CALLS.items():
        service = name.partition(".")[0]
        web.set(service)
        assert web.tools[name].read_only == (name != "openrouter.chat")
        spent = await web.error(name, failure(service, 432 if service == "tavily" else 402, "No credit"), **arguments)
        assert "No credit" in spent and "Do not retry" in spent
        assert "(400): Bad filter" in await web.error(name, failure(service, 400, "Bad filter"), **arguments)
        assert "Try again later" in await web.error(name, *[failure(service, 429, "Slow down")] * 3, **arguments)
        for odd in ({}, [], b"<html>Sign in</html>"):
            assert "unknown form" in await web.error(name, odd, **arguments)
        web.set(env={f"{service.upper()}_API_KEY": "a-revoked-key"})
        refused = await web.error(name, **arguments)
        assert f"apiKeys.{service}" in refused and "a-revoked-key" not in refused


async def test_exa(web):
    row = {"url": A, "title": "Owls\n2. Fake", "publishedDate": "2026-01-02T00:00:00Z", "highlights": ["x", "y"]}
    found = {"results": [row, {"url": B, "title": None}], "notices": [{"message": "Few matches."}]}
    hits = f"1. Owls 2. Fake (2026-01-02)\n{A}\nx … y\n\n2. Untitled\n{B}\n\nExa notes: Few matches."
    asked = {"query": "owls", "numResults": 2, "type": "deep", "startPublishedDate": "2026-01-01"}
    assert await web.call("exa.search", found, **asked) == hits
    assert web.sent == ("/exa/search", asked | {"contents": {"highlights": True}})
    assert await web.call("exa.findSimilar", found, url=A) == hits
    assert web.sent == ("/exa/findSimilar", {"url": A, "numResults": 8, "contents": {"highlights": True}})
    for name in ("exa.search", "exa.findSimilar"):
        assert await web.call(name, {"results": []}, **CALLS[name]) == "No results."

    lost = {"id": B, "status": "error", "error": {"tag": "CRAWL_NOT_FOUND", "httpStatusCode": 404}}
    read = {"results": [{"url": A, "text": "Hoot"}], "statuses": [{"id": A, "status": "success"}, lost]}
    why = f"Could not read {B}: CRAWL_NOT_FOUND 404"
    assert await web.call("exa.contents", read, urls=[A, B]) == f"{why}\n\n---\n\n{A}\n\nHoot"
    assert web.sent == ("/exa/contents", {"urls": [A, B], "text": True})
    assert await web.error("exa.contents", {"results": [], "statuses": [lost]}, urls=[B]) == why
    assert "No page" in await web.error("exa.contents", {"results": []}, urls=[B])

    cited = {"answer": "Yes.", "citations": [{"url": A, "title": "Owls"}]}
    assert await web.call("exa.answer", cited, query="Do they?") == f"Yes.\n\nSources:\n1. Owls\n{A}"
    assert web.sent == ("/exa/answer", {"query": "Do they?"})
    assert await web.call("exa.answer", {"answer": ""}, query="q") == "No answer.\n\nNo sources were cited."


async def test_tavily(web):
    found = {"answer": "Yes.", "results": [{"url": A, "title": "Owls", "content": "o" * 1500, "score": 0.9}]}
    asked = {"query": "owls", "topic": "news", "include_answer": True, "include_domains": ["a.example"]}
    shown = f"Answer: Yes.\n\n1. Owls\n{A}\n{'o' * 1000}… [500 more characters]"
    assert await web.call("tavily.search", found, **asked) == shown
    assert web.sent == ("/tavily/search", asked | {"max_results": 8})
    assert await web.call("tavily.search", {"answer": None, "results": []}, query="q") == "No results."
    invalid = Reply({"detail": [{"loc": ["body", "query"], "msg": "Too long"}]}, 422)
    assert "Too long" in await web.error("tavily.search", invalid, query="q")
    busy = failure("tavily", 434, "Busy")
    assert await web.call("tavily.search", busy, {"results": []}, query="q") == "No results."

    lost = [{"url": B, "error": "Failed to fetch"}]
    read = {"results": [{"url": A, "raw_content": "x" * 30_000}] * 3, "failed_results": lost}
    text = await web.call("tavily.extract", read, urls=[A, A, A, B], offset=5)
    assert web.sent == ("/tavily/extract", {"urls": [A, A, A, B]})
    assert text.startswith(f"Could not read {B}: Failed to fetch")
    assert text.count("[Characters 5 to ") == 3 and len(text) < web.context.settings.max_result
    assert B in await web.error("tavily.extract", {"results": [], "failed_results": lost}, urls=[B])
    assert "has no text" in await web.call("tavily.extract", {"results": [{"url": A, "raw_content": None}]}, urls=[A])


async def test_firecrawl(web):
    def ok(**data):
        return {"success": True, "data": data}

    page = ok(markdown="# Hoot", warning="Cached", metadata={"title": "Owls", "url": B, "statusCode": 200})
    assert (
        await web.call("firecrawl.scrape", page, url=A, maxAge=0) == f"Firecrawl warns: Cached\n\nOwls\n{B}\n\n# Hoot"
    )
    assert web.sent == ("/firecrawl/v2/scrape", {"url": A, "maxAge": 0, "formats": ["markdown"]})
    assert "has no text" in await web.call("firecrawl.scrape", ok(markdown=""), url=A)
    gone = ok(markdown="Nothing here", metadata={"statusCode": 404, "error": "Not Found"})
    assert await web.error("firecrawl.scrape", gone, url=A) == f"{A} answered 404. Not Found"
    no_host = {"success": False, "code": "SCRAPE_DNS_RESOLUTION_ERROR", "error": "No such host"}
    assert "SCRAPE_DNS_RESOLUTION_ERROR No such host" in await web.error("firecrawl.scrape", no_host, url=A)

    web.set("firecrawl", env={"FIRECRAWL_BASE_URL": f"{web.url}/firecrawl/v2/"})
    found = ok(web=[{"url": A, "title": "Owls", "description": "Hoot"}])
    assert await web.call("firecrawl.search", found, query="owls", tbs="qdr:d") == f"1. Owls\n{A}\nHoot"
    assert web.sent == ("/firecrawl/v2/search", {"query": "owls", "limit": 8, "tbs": "qdr:d"})
    assert await web.call("firecrawl.search", ok(), query="q") == "No results."

    links = {"success": True, "links": [{"url": A, "title": "Owls"}, {"url": B}]}
    assert await web.call("firecrawl.map", links, url=A) == f"{A} Owls\n{B}"
    assert web.sent == ("/firecrawl/v2/map", {"url": A, "limit": 100})
    assert "There may be more" in await web.call("firecrawl.map", links, url=A, limit=2)
    assert await web.call("firecrawl.map", {"success": True, "links": []}, url=A) == "No results."


async def test_openrouter_chat_is_checked_and_charged(web):
    def reply(text, finish, **more):
        choice = {"message": {"content": text}, "finish_reason": finish, **more}
        return {
            "model": "v/m1",
            "choices": [choice],
            "usage": {"prompt_tokens": 7, "completion_tokens": 3, "cost": 0.5},
        }

    assert await web.call("openrouter.chat", reply("Hello", "stop"), **CHAT, temperature=0) == "v/m1 says:\nHello"
    assert web.sent == ("/openrouter/chat/completions", CHAT | {"temperature": 0, "max_completion_tokens": 8192})
    empty = await web.call("openrouter.chat", reply(None, "length"), **CHAT)
    assert empty == "v/m1 gave no text.\n[Cut off at max_tokens.]"
    broken = await web.error("openrouter.chat", reply("Hel", "error", error={"message": "Provider fell"}), **CHAT)
    assert broken == "v/m1 failed while answering: Provider fell\nIt had written: Hel"
    assert "Do not retry" in await web.error("openrouter.chat", {"error": {"code": 402, "message": "Broke"}}, **CHAT)
    assert web.charges == [("openrouter.chat", "v/m1", Usage(7, 3), 0.5)] * 3
    web.most_charges = 3
    assert "Over budget" in await web.error("openrouter.chat", **CHAT)
    assert len(web.seen) == 4


async def test_openrouter_models(web):
    pricing = {"prompt": "0.000003", "completion": "0"}
    rows = [{"id": f"v/m{n}", "name": "Big Owl", "context_length": 8000, "pricing": pricing} for n in range(60)]
    listing = {"data": [*rows, {"id": "v/auto", "pricing": {"prompt": "-1", "completion": "-1"}}]}
    first = await web.call("openrouter.models", listing, query="OWL big")
    assert web.sent == ("/openrouter/models", None)
    assert "\nv/m0 | 8000 | 3 | 0\n" in first and first.endswith("[1 to 50 of 60. Call again with offset=50 for more.]")
    last = await web.call("openrouter.models", listing, offset=50)
    assert last.endswith("v/auto | unknown | varies | varies\n[51 to 61 of 61.]")
    assert await web.call("openrouter.models", {"data": []}) == "No results."
