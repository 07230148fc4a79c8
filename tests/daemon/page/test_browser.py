"""The dashboard in a real Chromium, against the real daemon. The `tab` fixture fails on any console error."""

import re
import threading

from playwright.sync_api import expect

from tests.fakes.model_server import Say
from tests.world import eventually

MARKUP = '<img src="/web/planted.svg" onerror="document.title=1"><script>document.title=1</script><b>bold</b>'


def start(world, task, status="completed", agent="shop"):
    thread_id = world.client.post(f"/v1/agents/{agent}/messages", {"text": task})["thread_id"]
    world.until_status(thread_id, status)
    return thread_id


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def set_hidden(page, hidden):
    """A headless tab is never hidden by itself. Coming into view also refreshes the page at once."""
    page.evaluate(
        """hidden => {
            Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
            document.dispatchEvent(new Event("visibilitychange"));
        }""",
        hidden,
    )


def test_signing_in_and_out(tab, world):
    tab.expected.append("401")
    page, link = tab.page, world.cli("web").stdout.strip()
    tab.visit(link.partition("#")[0])
    expect(page.get_by_text("dwcli web")).to_be_visible()
    tab.visit(link)  # into the open tab, which does not load the page again
    expect(page.get_by_text("No agents yet")).to_be_visible()
    assert "code" not in page.url and not tab.context.cookies()

    body = page.locator("body")
    light = body.evaluate("body => getComputedStyle(body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(body).not_to_have_css("background-color", light)
    button(page, "Light or dark").click()
    page.reload()
    expect(page.get_by_text("No agents yet")).to_be_visible()
    expect(body).to_have_css("background-color", light)

    button(page, "Sign out").click()
    expect(page.get_by_text("You are signed out")).to_be_visible()
    expect(page.get_by_text("could not end it")).to_be_hidden()
    tab.visit(link)
    expect(page.get_by_text("This link is used or has expired")).to_be_visible()

    tab.expected.append("404")
    tab.sign_in("threads/nobody/0123456789ab")
    expect(page.get_by_text("Not found")).to_be_visible()
    page.evaluate("localStorage['deep-worker-session'] = '1.expired'")
    page.keyboard.press("1")
    expect(page.get_by_text("your session has expired")).to_be_visible()
    expect(page.get_by_text("dwcli web")).to_be_visible()


def test_a_turn_streams_and_is_interrupted_resumed_and_forked(tab, world, model):
    (world.workspace / "cart.py").write_text("total = 1\n")
    world.dw("shop")
    hold = threading.Event()
    plan = {"todos": [{"content": "Double the total", "status": "in_progress"}]}
    edit = {"file_path": "cart.py", "old_string": "1", "new_string": "2"}
    model.queue(
        Say(calls=[("write_todos", plan), ("edit_file", edit), ("task", {"description": "Count the callers"})]),
        "There are two.",
        Say("The first half, and then **the rest**.", hold=hold),
        Say("This one never comes to an end.", pings=True),
        "Resumed and finished.",
    )
    page = tab.sign_in()
    page.keyboard.press("n")
    page.keyboard.type("Fix the cart\n")
    transcript = page.get_by_role("region", name="Transcript")
    expect(transcript).to_contain_text("The first half")
    expect(transcript).not_to_contain_text("the rest")
    expect(transcript.locator(".added")).to_have_text("+total = 2")
    expect(page.locator(".rail")).to_contain_text(re.compile("Double the total.*Count the callers"))

    page.keyboard.press("m")
    page.keyboard.type("And the tax\n")
    expect(transcript.locator(".queued")).to_contain_text("And the tax")
    page.keyboard.type("A draft")
    hold.set()
    expect(transcript).to_contain_text("This one never")
    expect(transcript.locator(".prose strong")).to_have_text("the rest")
    expect(transcript.locator(".said")).to_have_text(["Fix the cart", "And the tax"])
    box = page.get_by_label("Message shop")
    expect(box).to_be_focused()
    expect(box).to_have_value("A draft")

    button(page, "Interrupt").click()
    expect(transcript.locator(".turn-end").last).to_contain_text("Interrupted")
    button(page, "Resume").click()
    expect(transcript).to_contain_text("Resumed and finished.")

    page.locator(".rail").get_by_text("Count the callers").click()
    expect(transcript.locator(".prose")).to_have_text(["There are two."])  # a list waits out the parent's replies
    page.get_by_text("Parent thread").click()
    expect(box).to_have_value("A draft")
    source = page.url
    button(page, "Fork after step 2").click()
    button(page.get_by_role("dialog"), "Fork").click()
    expect(page).not_to_have_url(source)
    expect(transcript.locator(".said")).to_have_text(["Fix the cart"])
    assert world.history(page.url.rpartition("/")[2])[-1]["content"] == "The first half, and then **the rest**."


def test_approvals_and_questions_are_answered_but_not_on_a_card_that_has_just_moved(tab, world, model):
    world.dw("shop", "--ask", "write_file")
    page = tab.sign_in("inbox")
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    model.queue(Say(calls=[("execute", {"command": "touch denied # \u202eevil\u200b\x1b[2K\r"})]))
    first = start(world, "Tidy up", "waiting")
    cards = page.locator(".approval")
    expect(cards.locator("dd")).to_have_text("touch denied # U+202EevilU+200BU+001B[2KU+000D")  # by the stream
    expect(cards.get_by_role("link")).to_have_text("Tidy up")
    expect(page).to_have_title("(1) Inbox · deep-worker")

    page.get_by_label("Reason to deny").press_sequentially("Not ")
    expect(button(cards, "Approve")).to_be_disabled()
    model.queue(Say(calls=[("ask_user", {"question": "Which colour?", "options": ["Red", "Teal"]})]))
    second = start(world, "Paint it", "waiting")
    set_hidden(page, False)
    expect(cards).to_have_count(2)
    expect(button(cards, "2. Teal")).to_be_visible()
    page.keyboard.type("today\n")
    expect(cards).to_have_count(1)
    expect(cards).to_be_focused()
    world.until_status(first, "completed")
    assert "Not today" in model.requests[-1].last_text and not (world.workspace / "denied").exists()

    touch = Say(calls=[("execute", {"command": "touch made"})])
    model.queue(Say(calls=[("write_file", {"file_path": "colour.txt", "content": "teal\n"})]), touch, touch)
    model.queue(*(Say(calls=[("execute", {"command": f"mkdir {name}"})]) for name in "ab"))
    tab.go(f"threads/shop/{second}")
    expect(page.locator(".transcript")).to_contain_text("Paint it")
    page.get_by_label("Your answer").fill("Teal")
    button(page, "Answer").click()
    expect(cards.locator(".added")).to_have_text("+teal")
    assert "Teal" in model.requests[-1].last_text and not (world.workspace / "colour.txt").exists()
    button(page, "Approve").click()
    expect(cards).to_contain_text("Always would allow execute(touch made")
    button(page, "Always").click()
    expect(cards).to_contain_text("Similar too would allow execute(mkdir *)")
    button(page, "Similar too").click()
    expect(page.locator(".turn-end")).to_contain_text("Done")  # so neither second call was asked about
    assert (world.workspace / "colour.txt").read_text() == "teal\n" and (world.workspace / "made").exists()

    for name in ("seen", "unseen"):
        model.queue(Say(calls=[("execute", {"command": f"cp colour.txt {name}"})]))
        start(world, name, "waiting")
    page.clock.install()
    tab.go("inbox")
    expect(cards).to_have_count(2)
    approve = button(cards.filter(has_text="cp colour.txt seen"), "Approve")
    expect(approve).to_be_enabled()
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    approve.click()
    expect(cards).to_have_count(1)
    sent = len(tab.requests)
    button(cards, "Approve").click(force=True)
    page.clock.run_for(600)
    button(cards, "Deny").click()
    expect(cards).to_have_count(0)
    assert sum("/v1/approvals/" in url for url in tab.requests[sent:]) == 1
    eventually((world.workspace / "seen").exists)
    assert not (world.workspace / "unseen").exists()


def test_markup_stays_text_everywhere(tab, world, model):
    (world.workspace / "page.html").write_text(MARKUP)
    world.dw("shop", "--ask", "write_file")
    links = "[run](javascript:alert(1)) ![picture](https://other.example/a.png)"
    todos = {"todos": [{"content": MARKUP, "status": "pending"}]}
    model.queue(
        Say(f"{MARKUP} {links}", [("read_file", {"file_path": "page.html"}), ("write_todos", todos)], thinking=MARKUP),
        Say(calls=[("write_file", {"file_path": "copy.html", "content": MARKUP})]),
    )
    thread_id = start(world, MARKUP, "waiting")
    world.cli("schedule", "add", "--agent", "shop", "--every", "1d", MARKUP)
    page = tab.sign_in(f"threads/shop/{thread_id}")
    page.locator("summary", has_text="read_file").click()
    page.get_by_text("Thinking").click()
    for place in [".output", ".said", ".prose", ".step .note", ".rail .todos", ".approval .diff"]:
        expect(page.locator(place)).to_contain_text(MARKUP)
    expect(page.locator(".prose a")).to_have_attribute("href", "https://other.example/a.png")
    planted = page.locator("main :is(img, script, b)")
    assert planted.count() == 0
    for place, holder in {
        "overview": ".agent-row", "threads": ".thread-row", "threads?q=planted": ".snippet",
        "schedules": ".schedule-row", "spend": ".figures a[href*=threads]",
    }.items():  # fmt: skip
        tab.go(place)
        expect(page.locator(holder).first).to_contain_text("<img src=")
        assert planted.count() == 0, place
    assert not any("/web/planted" in url for url in tab.requests)

    # Were a string ever given to the parser, the policy would refuse it.
    tab.expected += ["TrustedHTML", "require-trusted-types-for"]
    assert page.evaluate("try { document.body.innerHTML = '<b>' } catch (error) { error.name }") == "TypeError"


def test_search_leads_into_a_long_thread_that_opens_by_its_tail(tab, world, model):
    world.dw("shop")
    for number in range(12):
        (world.workspace / f"{number}.txt").write_text(f"File {number}")
    reads = [[("read_file", {"file_path": f"{n}.txt", "limit": step + 1}) for n in range(12)] for step in range(16)]
    model.queue(Say("The walrus is in the first step.", reads[0]), *(Say(calls=calls) for calls in reads[1:]), "Over.")
    thread_id = start(world, "Read it all")
    start(world, "Something else")

    page = tab.sign_in(f"threads/shop/{thread_id}")
    expect(page.get_by_text("Over.")).to_be_in_viewport()
    assert page.get_by_text("walrus").count() == 0
    button(page, "Show earlier steps").click()
    expect(page.locator(".call")).to_have_count(192)
    expect(page.get_by_role("region", name="Transcript")).to_be_focused()
    button(page, "Latest").click()
    page.keyboard.press("j")
    expect(page.locator(".step[data-step='1'] .call").first).not_to_be_in_viewport()
    expect(page.locator("summary:focus")).to_be_in_viewport()

    page.keyboard.press("/")
    expect(page.locator(".thread-row")).to_have_count(2)
    page.keyboard.type("narwhal")
    expect(page.get_by_text("Nothing found")).to_be_visible()
    tab.expected.append("400")
    page.get_by_role("searchbox").fill("long " * 500)
    expect(page.locator(".warning")).to_be_visible()
    expect(page.get_by_text("Nothing found")).to_have_count(0)
    page.get_by_role("searchbox").fill("walrus")
    expect(page.locator(".hit mark")).to_have_text("walrus")
    for key in ["Escape", "j", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator(".found").get_by_text("The walrus")).to_be_in_viewport()
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("walrus")


def test_the_stream_outlasts_the_daemon(tab, world, model):
    tab.expected.append("net::ERR_")
    world.dw("shop")
    hold = threading.Event()
    model.queue(Say("Looking.", [("ls", {})]), Say("Lost words, never stored.", pings=True))
    model.queue(Say("Said once, and then whole.", hold=hold))
    page = tab.sign_in(f"threads/shop/{start(world, 'Look around', 'running')}")
    prose = page.locator(".prose")
    expect(prose).to_have_text(["Looking.", "Lost words,"])
    page.get_by_label("Message shop").fill("Kept")
    world.kill_daemon()
    page.keyboard.press("Enter")
    expect(page.locator(".composer")).to_contain_text("The daemon does not answer")
    expect(page.locator(".banner")).to_contain_text("The daemon does not answer")
    world.client.ensure_daemon()
    expect(page.get_by_text("The daemon does not answer")).to_have_count(0)
    expect(prose).to_have_text(["Looking.", "Said once, an"])
    expect(page.get_by_label("Message shop")).to_have_value("Kept")

    hold.set()
    expect(prose).to_have_text(["Looking.", "Said once, and then whole."])
    expect(page.locator(".said, .call, .turn-end")).to_have_count(3)


def test_agents_spend_and_schedules_at_a_glance(tab, world, model):
    for agent in ("docs", "shop"):
        world.dw(agent)
    model.queue(Say("Done.", cost=0.25), Say(calls=[("ls", {})], cost=1.5), Say("Still at it.", pings=True))
    start(world, "Write " + "unbroken" * 30, agent="docs")
    start(world, "Count the stock", "running")
    eventually(lambda: len(model.requests) == 3)
    world.cli("schedule", "add", "--agent", "docs", "--every", "2h", "Check the links")
    world.client.post("/internal/agents/docs/stop")

    page = tab.sign_in()
    rows = [re.compile(r"shop.*Count the stock.*Working.*\$1\.50"), re.compile(r"docs.*Stopped.*\$0\.25")]
    expect(page.locator(".agent-row")).to_have_text(rows)
    expect(page.locator(".tile strong")).to_have_text(["1", "1 of 2", "$1.75", "None"])
    expect(page.locator(".tile").last).to_contain_text("1 schedule of a stopped agent")
    page.keyboard.press("5")
    expect(page.get_by_role("heading", level=1)).to_have_text("Spend")
    expect(page.locator(".day")).to_have_count(30)
    expect(page.get_by_role("img", name="docs $0.25, shop $1.50")).to_be_visible()
    docs, shop = page.locator(".bar i").evaluate_all("all => all.map(one => one.getBoundingClientRect().height)")
    assert round(shop / docs) == 6

    page.set_viewport_size({"width": 360, "height": 700})
    for place, last in {"overview": ".chart", "spend": ".figures", "threads": ".row", "schedules": ".row"}.items():
        tab.go(place)
        expect(page.get_by_role("heading", level=1)).to_have_text(place.title())
        expect(page.locator(last).first).to_be_visible()
        expect(page.locator("main"), place).to_have_js_property("scrollWidth", 360)
    expect(page.locator(".schedule-row")).to_contain_text(re.compile("Check the links.*Every 2h.*deep-worker docs"))
    for key in ["j", "Enter"]:
        page.keyboard.press(key)
    button(page.get_by_role("dialog"), "Remove").click()
    expect(page.get_by_text("No schedules")).to_be_visible()
    assert world.client.get("/internal/schedules")["schedules"] == []

    # A parent whose sub-agent waits is not counted as working.
    world.dw("yard")
    model.queue(Say(calls=[("task", {"description": "Tidy"})]), Say(calls=[("execute", {"command": "touch made"})]))
    start(world, "Delegate", "waiting", "yard")
    tab.go("overview")
    expect(page.locator(".tile strong")).to_contain_text(["1", "1 of 3"])
    [yard] = (agent for agent in world.client.get("/v1/agents") if agent["name"] == "yard")
    assert (yard["state"], yard["working"], yard["waiting"]) == ("waiting", 0, 1)
