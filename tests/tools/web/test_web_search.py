import pytest

from deep_worker.log.parts import Usage
from deep_worker.tools.web import search
from tests.fakes.model_server import Say
from tests.fakes.web import SERVICES, failure
from tests.tools.web.bench import open_bench

web = pytest.fixture(open_bench, name="web")

URL = "https://owls.example/"
ROW = {"type": "web_search_result", "url": URL, "title": "Owls", "encrypted_content": "opaque", "page_age": None}


def searched(content):
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "owls"}}
    return [use, {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": content}]


def claude(blocks, stop="end_turn", searches=1):
    usage = {"input_tokens": 10_000, "output_tokens": 2000, "server_tool_use": {"web_search_requests": searches}}
    return {"type": "message", "role": "assistant", "content": blocks, "stop_reason": stop, "usage": usage}


async def test_when_it_is_offered(web, monkeypatch):
    def offered(*keyed, **flags):
        web.set(*keyed, **flags)
        return "web_search" in web.tools

    monkeypatch.setattr(search, "find_spec", lambda name: None)
    assert not offered("openrouter", web_search=True)
    assert not offered(*SERVICES, web_search=False)
    assert not offered("exa", deny=["exa.*"])
    assert offered("exa") and web.tools["web_search"].read_only
    assert offered("exa", "anthropic") and not web.tools["web_search"].read_only
    monkeypatch.setattr(search, "find_spec", lambda name: name == "claude_agent_sdk")
    assert not offered(web_search=True)
    web.set("anthropic", provider="claude-code")
    settings = web.context.settings
    assert list(search._back_ends(settings, settings.config, settings.env)) == ["anthropic", "claude-code"]


async def test_it_falls_to_the_next_back_end_and_says_so(web):
    spent = failure("tavily", 432, "Plan spent")
    found = {"success": True, "data": {"web": [{"url": URL, "title": "Owls"}]}}
    text = await web.call("web_search", spent, {"odd": 1}, found, query="owls")
    assert text.startswith("[Searched with firecrawl, since tavily failed (432): Plan spent.")
    assert "exa answered in an unknown form" in text and text.endswith(f"1. Owls\n{URL}")
    assert await web.call("web_search", {"results": []}, query="owls") == "No results."
    order = ("tavily", "exa", "firecrawl", "anthropic")
    errors = await web.error("web_search", *(failure(name, 403, "No") for name in order), query="owls")
    assert [line.partition(":")[0] for line in errors.splitlines()] == [f"{name} failed (403)" for name in order]
    assert not web.charges


async def test_anthropics_search_goes_on_after_a_pause_and_is_charged(web):
    web.set("anthropic")
    said = {"type": "text", "text": "They hoot.", "citations": [{"url": URL, "cited_text": "Hoot"}]}
    paused = claude(searched([ROW]), "pause_turn", searches=2)
    text = await web.call("web_search", paused, claude([said], searches=0), query="owls")
    assert text == f"They hoot.\n\nSources:\n1. Owls\n{URL}\nHoot"
    body = web.sent[1]
    assert body["tools"] == [{"type": "web_search_20250305", "name": "web_search", "max_uses": 3}]
    assert body["messages"] == [{"role": "user", "content": "owls"}, {"role": "assistant", "content": searched([ROW])}]
    charged = ("web_search", "claude-haiku-5-5", Usage(10_000, 2000))
    assert web.charges == [(*charged, pytest.approx(0.022)), (*charged, pytest.approx(0.002))]
    assert "unfinished: pause_turn" in await web.call("web_search", paused, paused, paused, query="owls")
    web.most_charges = 6
    assert "Over budget" in await web.error("web_search", paused, query="owls")


async def test_the_sdk_takes_nothing_from_the_daemons_environment(web, monkeypatch):
    for name in ("API_KEY", "AUTH_TOKEN", "PROFILE"):
        monkeypatch.setenv(f"ANTHROPIC_{name}", "leaked")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Extra: leaked\nX-Api-Key: leaked\nauthorization: leaked")
    for name in ("ANTHROPIC_BASE_URL", "HTTP_PROXY"):
        monkeypatch.setenv(name, web.url + "/leaked")
    web.set("anthropic")
    assert URL in await web.call("web_search", claude(searched([ROW])), query="owls")
    assert "leaked" not in str(web.seen)


async def test_anthropics_failures_under_200(web):
    # The agent's own address, not the one in the environment: its key may be a gateway's.
    web.set("anthropic", env={"ANTHROPIC_BASE_URL": f"{web.url}/absent"}, base_url=f"{web.url}/anthropic/v1")
    failed = searched({"type": "web_search_tool_result_error", "error_code": "too_many_requests"})
    guess = {"type": "text", "text": "From memory, they hoot."}
    assert await web.error("web_search", claude([*failed, guess]), query="q") == "anthropic failed: too_many_requests."
    assert "ran no search" in await web.error("web_search", claude([guess]), query="q")
    assert await web.call("web_search", claude([*searched([]), guess]), query="q") == "No results."
    partly = await web.call("web_search", claude([*failed, *searched([ROW])]), query="q")
    assert URL in partly and "Some searches failed: too_many_requests" in partly
    assert len(web.charges) == 4


def test_an_agent_searches_scrapes_and_writes_a_report(world, model, web):
    notes = web.page("/notes", "<title>Notes</title><p>Counted <b>41</b> owls.")
    page = {"success": True, "data": {"markdown": "Barn owls hunt by ear.", "metadata": {"statusCode": 200}}}
    web.queue({"results": [{"url": URL, "title": "Owls", "content": "All about owls"}]}, page)

    def write(request):
        read = "\n".join(message["text"] for message in request.messages if message["role"] == "tool")
        return Say(calls=[("write_file", {"file_path": "report.md", "content": read})])

    model.queue(
        Say(calls=[("web_search", {"query": "owls"})]),
        lambda request: Say(calls=[("firecrawl__scrape", {"url": request.last_text.splitlines()[1]})]),
        Say(calls=[("fetch_url", {"url": notes})]),
        write,
        "Done.",
    )
    world.env |= web.env("tavily", "firecrawl")
    allowed = "--allow", "fetch_url(127.0.0.1)", "--allow", "fetch_url(owls.example)"
    result = world.cli_json("run", "--fetch-private", *allowed, "Report on owls")
    assert result["status"] == "completed"
    report = (world.workspace / "report.md").read_text()
    assert f"{URL}\n\nBarn owls hunt by ear." in report and "Counted **41** owls." in report
    assert [seen.path for seen in web.seen] == ["/tavily/search", "/firecrawl/v2/scrape", "/notes"]
    assert "exa__search" not in model.requests[0].tool_names
    assert not any(b"made-up-tavily-key" in request.raw for request in model.requests)
