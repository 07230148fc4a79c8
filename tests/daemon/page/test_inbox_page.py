"""The inbox in a real Chromium: a morning's review with no terminal."""

from playwright.sync_api import expect

from tests.daemon.test_inbox import run_schedule, start
from tests.fakes.model_server import Fail, Say


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def test_stuck_work_is_mended_and_finished_work_is_reviewed(tab, world, model):
    world.write_config(prices={name: {"input": 1, "output": 1} for name in ("fake-model", "other-model")})
    world.dw("shop", "--budget", "1", "--max-steps", "2", "--verify", "echo all is well")
    look = Say(calls=[("ls", {})])
    model.queue(Say(calls=[("ls", {})], cost=2), look, look, Fail(400, "This model is <b>gone</b>"))
    capped, limited = start(world, "Capped", "paused"), start(world, "Limited", "paused")
    failed = start(world, "Broken", "failed")
    id = world.cli_json("schedule", "add", "--agent", "shop", "--every", "1d", "Check the stock")["id"]
    for number in range(3):
        model.queue(Fail(400, f"Cause {number}"))
        run_schedule(world, id, "failed")
    world.dw("--stop", "shop")
    page = tab.sign_in("inbox")
    stuck, finished = (page.get_by_role("region", name=name) for name in ("Stuck", "Finished while you were away"))
    expect(page).to_have_title("(5) Inbox · deep-worker")
    button(stuck.get_by_role("article", name="Agent shop"), "Start shop").click()
    expect(page).to_have_title("(4) Inbox · deep-worker")
    expect(page.locator("nav.agents .state")).not_to_have_text("Stopped")  # which builds its cards anew
    runs = stuck.get_by_role("article", name="Check the stock")
    runs.get_by_text("3 runs failed").click()
    runs.locator(".run > summary").last.click()
    expect(runs.locator(".run .cause")).to_contain_text("Cause 0")
    button(runs, "Dismiss 3 runs").click()
    expect(runs).to_have_count(0)

    memory = str(world.state / "shop" / "AGENTS.md")
    writes = [("write_file", {"file_path": name, "content": "Three in stock.\n"}) for name in ("stock.txt", memory)]
    model.queue(Say(calls=writes), "There are **three**.")
    button(stuck, "Raise the budget").click()
    button(page, "Raise and go on").click()
    world.until_status(capped, "completed")
    model.queue("With more steps.")
    button(stuck, "Raise the step limit").click()
    button(page, "Raise and go on").click()
    world.until_status(limited, "completed")
    assert world.client.get(f"/internal/threads/{limited}/outcome")["max_steps"] == 50
    expect(stuck).to_contain_text("This model is <b>gone</b>")
    model.queue("With the other model.")
    button(stuck.get_by_role("article", name="Broken"), "Retry with another model").click()
    page.get_by_role("dialog").get_by_role("combobox").fill("other-model")
    page.keyboard.press("Enter")
    world.until_status(failed, "completed")
    assert model.requests[-1].body["model"] == "other-model"

    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    card = finished.get_by_role("article", name="Capped")
    expect(card.locator(".prose strong")).to_have_text("three")
    for part in ("Verified", "echo all is well", "stock.txt", "changed its memory", "$2.0"):
        expect(card).to_contain_text(part)
    review = card.get_by_role("link", name="Review the changes")
    expect(review).to_have_attribute("href", f"#/changes/shop/{capped}?step=last")
    expect(finished.get_by_role("article")).to_have_count(3)  # one that came later would rightly stay
    button(finished, "Dismiss all").click()
    button(page.get_by_role("dialog"), "Dismiss all").click()
    expect(page.get_by_role("article")).to_have_count(0)


def test_approvals_name_their_folder_stay_small_and_tell_when_another_client_was_first(tab, world, model):
    folders, threads = [world.workspace / name for name in ("one", "two")], []
    for folder in folders:
        folder.mkdir()
        model.queue(Say(calls=[("execute", {"command": "touch made"})]))
        threads.append(world.detach("Tidy", cwd=folder))
        world.until_status(threads[-1], "waiting")
    world.dw("shop", "--ask", "write_file")
    model.queue(Say(calls=[("ask_user", {"question": "Which colour?"})]))
    asking = start(world, "Paint", "waiting")
    lines = "".join(f"This is line {number} of a long file.\n" for number in range(1, 3001))
    model.queue(Say(calls=[("write_file", {"file_path": "long.txt", "content": lines})], chunk=50_000))
    start(world, "Write", "waiting")
    page = tab.sign_in("inbox")
    cards = page.locator(".approval")  # an approved thread may come back as finished work
    expect(cards.locator(".folder")).to_have_text([f"In {path}" for path in (*folders, *[world.workspace] * 2)])
    expect(cards.last.get_by_role("region")).to_contain_text("This is line 3000 of")
    assert cards.last.bounding_box()["height"] < 800

    def approve_first(route):
        world.client.post(f"/v1/approvals/{threads[0]}", {"approve": True})
        route.continue_()

    tab.expected.append("404")
    page.route("**/v1/approvals/*", approve_first, times=1)
    button(cards.first, "Deny").click()
    notices = page.locator(".overtaken")
    expect(notices).to_contain_text("Another client approved this first")
    expect(cards).to_have_count(3)
    cards.first.get_by_label("Reason to deny").fill("Not in this folder")
    world.cli("approve", threads[1])
    expect(notices.last).to_contain_text("Not in this folder")
    tab.go("overview")
    expect(notices).to_have_count(2)
    for _ in range(2):
        button(notices.first, "Close the notice").click()

    for thread_id in threads:
        world.until_status(thread_id, "completed")
    page.get_by_label("Your answer").fill("Ask the painter")
    button(page, "Decline").click()
    world.until_status(asking, "completed")
    assert "declined to answer: Ask the painter" in model.requests[-1].last_text
