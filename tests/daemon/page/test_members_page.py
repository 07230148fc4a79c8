"""The dashboard of a viewer and of an operator."""

from playwright.sync_api import expect

from tests.daemon.http.team import Team
from tests.fakes.model_server import Say

ONLY_SHOW = {
    "Skip to the content", "Light or dark", "Keyboard", "Sign out", "Changes", "Details", "Side by side",
    "Read answers aloud",
}  # fmt: skip


def test_a_viewer_gets_no_control_and_an_operator_is_named(world, model, tab):
    world.dw("shop")
    team = Team(world)
    sam, ada = team.add("sam", "viewer"), team.add("ada", "operator")
    model.queue(Say(calls=[("write_file", {"file_path": "notes", "content": "hi\n"})]), "Written.")
    id = world.http("POST", "/v1/agents/shop/messages", {"text": "Write the notes"})[1]["thread_id"]
    world.until_status(id, "completed")
    model.queue(Say(calls=[("execute", {"command": "touch x"})]), "Touched.")
    for text in ("Touch a file", "Then rest"):
        team.json(ada, "POST", "/v1/agents/shop/messages", {"text": text, "thread_id": id})
    world.until_status(id, "waiting")
    world.cli("schedule", "add", "--agent", "shop", "--every", "1d", "Look around")
    model.respond, page = lambda request: "Resting.", tab.page

    def sign_in(token):
        page.get_by_label("as a team member").fill(token)
        page.evaluate("dispatchEvent(new Event('signed-out'))")  # as when an earlier request is refused only now
        page.get_by_role("button", name="Sign in").click()

    tab.expected.append("401")
    tab.visit(f"http://127.0.0.1:{team.port}/")
    sign_in("wrong")
    expect(page.get_by_text("That is no member's token")).to_be_visible()
    sign_in(f" {sam} ")
    expect(page.get_by_text("sam · viewer")).to_be_visible()
    for place, sign in [
        ("overview", "touch x"),
        ("schedules", "Look around"),
        ("inbox", "touch x"),
        ("agents", "fake-model"),
        (f"changes/shop/{id}", "Side by side"),
        (f"threads/shop/{id}", "ada · Queued"),
    ]:
        tab.go(place)
        expect(page.get_by_text(sign).first).to_be_visible()
        controls = page.locator(":is(button:not([title=notes]), textarea):visible")
        assert set(controls.evaluate_all("all => all.map(one => one.ariaLabel ?? one.textContent)")) <= ONLY_SHOW, place
    expect(page.locator(".input strong")).to_have_text(["The owner", "ada"])

    page.get_by_role("button", name="Sign out").click()
    sign_in(ada)
    expect(page.locator(".input strong")).to_have_text(["The owner", "You"])
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("You approved.")).to_be_visible()
    world.client.post("/internal/members/remove", {"name": "ada"})
    expect(page.get_by_text("Sign in from your terminal")).to_be_visible()
