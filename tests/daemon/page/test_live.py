"""The live stream that a browser's tabs share, and what it keeps true."""

import asyncio
import http.client
import json
import random
import re
import threading
from urllib.parse import urlsplit

from playwright.sync_api import expect

from deep_worker.client.transport import PROTOCOL, PROTOCOL_HEADER
from deep_worker.daemon.http import live
from deep_worker.engine.activity import Activity
from deep_worker.store.sessions import digest
from tests.daemon.page.test_browser import button, set_hidden, start
from tests.daemon.page.test_sign_in import call, trade
from tests.fakes.model_server import Fail, Say
from tests.world import eventually


def stream(link, path, session):
    """The messages of a stream that is open once this returns."""
    connection = http.client.HTTPConnection(urlsplit(link).netloc, timeout=30)
    connection.request("GET", path, None, {"authorization": f"Bearer {session}", PROTOCOL_HEADER: str(PROTOCOL)})
    response = connection.getresponse()
    assert response.status == 200

    def messages():
        yield from (json.loads(line[6:]) for line in response if line.startswith(b"data: "))
        connection.close()

    return messages()


def test_changes_come_as_one_and_the_last_is_never_lost(monkeypatch):
    monkeypatch.setattr(live, "STATUS_SECONDS", 0)
    monkeypatch.setattr(live, "PROGRESS_SECONDS", 0.001)

    async def check():
        dice, activity = random.Random(1), Activity()
        activity.changed()  # before anyone watches
        with activity.watch() as watcher:
            told = live.changes(watcher)
            for _ in range(100):
                assert not watcher.anything.is_set()
                burst = [dice.random() < 0.005 for _ in range(dice.randint(1, 200))]
                for status in burst:
                    activity.changed(status)
                assert await anext(told) == {"type": "changed", "status": any(burst)}
            monkeypatch.setattr(live, "HEARTBEAT_SECONDS", 0.001)
            assert await anext(told) == {"type": "changed", "status": True}
        activity.changed()
        assert not watcher.anything.is_set()

    asyncio.run(check())


def test_a_session_follows_starts_saved_agents_and_ends_with_its_streams(world, model):
    world.dw("shop", "--provider", "anthropic", "--deny", "execute(rm *)")
    saved = world.home.agent("shop").metadata.read_text()
    (_, session), (_, other) = (trade(link := world.client.post("/internal/web-link")["url"]) for _ in range(2))

    def post(path, body=None, who=session):
        status, answer, _ = call(link, "POST", path, who, body)
        return status, json.loads(answer)

    messages = stream(link, "/internal/live", session)
    follow = f"/internal/live/{next(messages)['stream']}/follow"
    assert post("/internal/saved-agents/shop/stop")[1]["was_running"]
    assert next(messages) == {"type": "changed", "status": True}
    assert post("/internal/saved-agents/shop/start", {"flags": {"skip_permissions": True}})[0] == 400
    assert post("/internal/saved-agents/nobody/start")[0] == 404
    for _ in range(2):
        assert post("/internal/saved-agents/shop/start") == (200, {"problem": "", "warnings": []})
    assert world.home.agent("shop").metadata.read_text() == saved

    model.queue("It has its key.")
    thread_id = start(world, "Hello")
    wanted = {"key": "k", "agent": "shop", "thread_id": thread_id}
    assert post(follow, wanted, other) == (200, {"following": False})
    assert post(follow, wanted) == (200, {"following": True})
    passed = next(message for message in messages if message.get("key") == "k")
    assert "It has its key." in json.dumps(passed) and passed["events"][-1]["type"] == "live"

    events = stream(link, f"/v1/threads/{thread_id}/events", session)
    assert any(event["type"] == "live" for event in events)
    others = stream(link, "/internal/live", other)
    assert post("/web/sign-out", {"sessions": [digest(session)]}, None)[0] == 200
    assert not list(events) and {message["type"] for message in messages} <= {"changed"}  # both end
    assert post("/internal/saved-agents/shop/stop")[0] == 401
    assert post("/internal/saved-agents/shop/stop", who=other)[0] == 200
    assert [next(others)["type"] for _ in range(2)] == ["open", "changed"]

    world.reboot()
    list(others)
    del world.env["ANTHROPIC_API_KEY"]
    world.client.ensure_daemon()
    world.daemon_pid()  # once it answers, its port is open
    assert post("/internal/saved-agents/shop/start")[0] == 401
    problem = post("/internal/saved-agents/shop/start", who=other)[1]["problem"]
    assert "It lacks ANTHROPIC_API_KEY" in problem and "deep-worker shop --restart" in problem
    assert world.home.agent("shop").metadata.read_text() == saved

    left_open = stream(link, "/internal/live", other)
    assert next(left_open)["type"] == "open"
    world.client.shutdown()
    list(left_open)
    assert "Traceback" not in world.home.daemon_log.read_text()


def test_many_tabs_share_one_stream_and_tell_the_truth(tab, world, model):
    tab.expected += ["net::ERR_", "401"]
    world.dw("shop")
    hold = threading.Event()
    model.queue(Say("The first half, and then the rest.", hold=hold))
    thread_id = start(world, "Work", "running")
    unfinished = set()
    tab.context.on("request", lambda request: unfinished.add(request))
    for end in ("requestfinished", "requestfailed"):
        tab.context.on(end, lambda request: unfinished.discard(request))
    first = tab.sign_in(f"threads/shop/{thread_id}")
    pages = [first, *(tab.context.new_page() for _ in range(2))]
    for page in pages[1:]:
        page.goto(first.url)
    for page in pages:
        expect(page.locator(".prose")).to_contain_text("The first half")
    # All tabs have six connections between them, so none may hold its own. Events arrive during a call of Playwright.
    eventually(lambda: first.title() and [urlsplit(each.url).path for each in unfinished] == ["/internal/live"])

    first.close()  # which led
    hold.set()
    model.queue("Heard.")
    page = pages[-1]
    page.get_by_label("Message shop").fill("From the third")
    page.keyboard.press("Enter")
    for each in (pages[1], page):
        expect(each.locator(".prose")).to_have_text(["The first half, and then the rest.", "Heard."])

    world.until_status(thread_id, "completed")
    hidden = pages[1]
    for each in (hidden, page):
        set_hidden(each, True)
    before = world.client.get("/internal/inbox")["count"]
    model.queue(Fail(400))
    start(world, "Break", "failed")
    for each in (hidden, page):
        expect(each).to_have_title(re.compile(rf"^\({before + 1}\) "))

    set_hidden(page, False)
    page.keyboard.press("Escape")
    page.keyboard.press("6")
    button(page, "Stop shop").click()
    button(page.get_by_role("dialog"), "Stop").click()
    button(page, "Start shop").click()
    expect(page.locator("main .badge")).to_have_text("Idle")

    model.queue(Say("Never ends.", pings=True))
    start(world, "Go on", "running")
    page.keyboard.press("1")
    expect(page.locator(".agent-row .badge")).to_have_text("Working")
    world.kill_daemon()
    expect(hidden).to_have_title(re.compile(r"^\(Offline\)"))
    expect(page.locator(".agent-row .badge")).to_have_text("Unknown")
    expect(page.locator(".badge, .state").filter(has_text="Working")).to_have_count(0)

    session = page.evaluate("localStorage['deep-worker-session']")
    button(page, "Sign out").click()
    expect(hidden.get_by_text("could not end it")).to_be_visible()
    world.client.ensure_daemon()
    world.daemon_pid()  # once it answers, its port is open
    page.reload()
    expect(page.get_by_text("Sign in from your terminal")).to_be_visible()
    assert call(tab.origin, "GET", "/v1/agents", session)[0] == 401
