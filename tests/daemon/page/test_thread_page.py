"""Talking to a thread in a real Chromium."""

import io
import re
import threading

from PIL import Image
from playwright.sync_api import expect

from tests.daemon.page.test_browser import button, start
from tests.fakes.model_server import Say

BRING = """(node, [type, name]) => {
    const data = new DataTransfer();
    data.items.add(new File([`words of ${name}`], name));
    const given = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
    node.dispatchEvent(new (type === "paste" ? ClipboardEvent : DragEvent)(type, given));
}"""


def png(colour):
    Image.new("RGB", (480, 240), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_a_task_with_files_is_sent_once_then_steered_answered_and_raised_past_its_cap(tab, world, model):
    tab.expected.append("net::ERR_")
    world.write_config(prices={name: {"input": 1, "output": 1} for name in ("fake-model", "other")})
    (world.workspace / "chart.png").write_bytes(png("teal"))
    world.dw("docs")
    world.dw("shop", "--budget", 1)
    hold = threading.Event()
    model.queue(Say("Let me look at it.", [("read_file", {"file_path": "chart.png"})], hold=hold))
    model.queue(Say(calls=[("ask_user", {"question": "Which colour?"})], cost=1.5), "Painted.", "Tidied.")

    page = tab.sign_in()
    page.keyboard.press("n")
    page.get_by_role("dialog").get_by_role("combobox").select_option("shop")
    task = page.get_by_label("What should it do?")
    task.fill("Paint it")
    page.keyboard.press("Escape")
    button(page, "New thread").click()
    page.locator("input[type=file]").set_input_files({"name": "red.png", "mimeType": "image/png", "buffer": png("red")})
    task.evaluate(BRING, ["paste", "pasted.txt"])
    task.evaluate(BRING, ["drop", "dropped.txt"])
    page.route("**/messages", lambda route: (route.fetch(), route.abort()), times=1)
    task.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("The daemon does not answer")
    page.goto("about:blank")  # so that the request held back is one of the new page
    with tab.delaying("**/v1/agents"):
        page.go_back()
        button(page, "New thread").click()
    task.press("Enter")
    transcript = page.get_by_role("region", name="Transcript")
    expect(transcript.get_by_role("img", name="red.png")).to_be_visible()
    expect(transcript).to_contain_text("Let me")
    assert [row["agent"] for row in world.client.get("/internal/threads")["threads"]] == ["shop"]
    assert all(f"words of {name}.txt" in str(model.requests[0].body) for name in ("pasted", "dropped"))

    box = page.get_by_label("Message shop")
    for count, (text, when) in enumerate([("Be quick", "steer"), ("Then tidy", "queue"), ("A slip", "queue")], 1):
        page.get_by_label("When the agent reads it").select_option(when)
        box.fill(text)
        box.press("Enter")
        expect(box).to_have_value("")
        expect(page.locator(".queued")).to_have_count(count)
    page.reload()
    expect(page.locator(".queued .said")).to_have_text(["Be quick", "Then tidy", "A slip"])
    for text in ("A slip", "Then tidy"):
        button(page.locator(".queued", has_text=text), "Withdraw").click()
        expect(page.locator(".queued", has_text=text)).to_have_count(0)
        expect(box).to_have_value(re.compile(f"^{text}"))
    expect(box).to_have_value("Then tidy\n\nA slip")
    button(page, "Switch the model").click()
    page.get_by_role("dialog").get_by_label("Model").fill("other")
    button(page, "Switch").click()
    expect(page.locator(".rail")).to_contain_text("other")
    hold.set()

    expect(box).to_have_attribute("placeholder", "Answer the question")
    assert (model.requests[1].body["model"], "Be quick" in str(model.requests[1].body)) == ("other", True)
    transcript.locator(".call .files").scroll_into_view_if_needed()
    expect(transcript.locator(".call canvas")).to_have_attribute("width", "480")
    box.fill("Teal")
    box.press("Enter")
    button(page, "Raise the cap").click()
    expect(page.get_by_role("dialog")).to_contain_text("of $1.00")
    button(page, "Raise and go on").click()
    expect(transcript).to_contain_text("Painted.")
    assert "Teal" in model.requests[2].last_text and "A slip" not in str(model.requests[2].body)


def test_a_hit_is_unfolded_a_fork_is_marked_and_a_parked_thread_says_so(tab, world, model):
    lines = [f"line {number}" for number in range(300)]
    lines[250] = "two walruses swim"
    (world.workspace / "long.txt").write_text("\n".join(lines))
    world.write_config(prices={"fake-model": {"input": 1, "output": 1}})
    world.dw("shop", "--daily-budget", 1)
    calls = [("read_file", {"file_path": "long.txt"}), ("ls", {})]
    model.queue(Say("A **narwhal** first.", calls), Say("Filler.\n\n" * 80, cost=2))
    id = start(world, "Read it")
    page = tab.sign_in(f"threads/shop/{id}?step=1&q=walrus+swimming")
    expect(page.locator(".found mark")).to_have_text(["walruses", "swim"])
    expect(page.locator(".prose strong")).to_have_text("narwhal")
    expect(page.locator("mark").first).to_be_in_viewport()
    expect(page.locator("details[open]")).to_have_count(1)
    tab.go(f"threads/shop/{id}?step=1&q=narwhal")
    expect(page.locator(".prose strong mark")).to_be_in_viewport()

    button(page, "Fork after step 1").click()
    button(page, "Cancel").click()
    assert world.client.get("/internal/threads")["total"] == 1
    button(page, "Fork after step 1").click()
    button(page.get_by_role("dialog"), "Fork").click()
    source = page.get_by_role("link", name="Forked after step 1 of Read it")
    expect(source).to_have_attribute("href", f"#/threads/shop/{id}")

    page.get_by_label("Message shop").fill("Go on")
    page.keyboard.press("Enter")
    expect(page.locator(".thread-head .badge")).to_have_text("Parked")
    expect(page.locator(".thread")).not_to_contain_text("Working")
    model.queue("Went on.")
    button(page, "Raise the cap").click()
    button(page, "Raise and go on").click()
    expect(page.locator(".thread-head .badge")).to_have_text("Done")
    button(page, "Changes").click()
    expect(page.locator(".thread")).to_have_count(0)
    assert "#/changes/shop/" in page.url
