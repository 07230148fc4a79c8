"""Schedules and spend from the dashboard: what a session may send and see, then both pages in Chromium."""

import json
import re
import sqlite3
import time
from contextlib import closing

from playwright.sync_api import expect

from deep_worker.log.entries import Charge
from deep_worker.log.parts import Usage
from deep_worker.store import schedules as stored
from deep_worker.store import spend
from tests.browser import Tab
from tests.daemon.page.test_sign_in import call, trade
from tests.fakes.model_server import Say


def test_a_session_adds_a_schedule_with_no_flags_and_sees_no_values_of_flags(world):
    world.dw("shop")
    world.cli("schedule", "add", "--agent", "shop", "--every", "1d", "--deny", "execute(private *)", "Own flags")
    world.client.post("/internal/agents/shop/stop")
    session = trade(link := world.client.post("/internal/web-link")["url"])[1]
    key = world.env["ANTHROPIC_API_KEY"]
    body = {"id": "a" * 12, "agent": "shop", "task": f"Use {key}", "kind": "every", "when": "1h", "timezone": "UTC"}

    def add(**changes):
        return call(link, "POST", "/internal/schedules", session, body | changes)[0]

    for wrong in [{"flags": {"skip_permissions": True}}, {"env": {}}, {"cwd": "/"}, {"task": " /deploy now"}]:
        assert add(**wrong) == 400, wrong
    assert [add(task=" "), add(when="soon"), add(timezone="Mars"), add(agent="../shop")] == [400, 400, 400, 404]
    assert add() == add() == 200
    _, added = stored.load(world.home.agent("shop"))
    assert (added.task, added.flags, added.dir, added.environment) == ("Use [masked key]", {}, "", {})
    listed = call(link, "GET", "/internal/schedules", session)[1]
    assert [(row["flags"], row["active"]) for row in json.loads(listed)["schedules"]] == [
        ([], False),
        (["--deny"], False),
    ]
    assert b"private" not in listed
    status, refusal, _ = call(link, "POST", "/internal/schedules/aaaa/run", session)
    assert status == 409 and b"Start it with" in refusal


def test_the_life_of_a_schedule_and_the_spend_of_45_threads(browser, world, model):
    for agent in ("docs", "shop"):
        world.dw(agent)
    model.queue(Say("Checked.", cost=0.25))
    tab = Tab(browser, world, timezone_id="Asia/Tokyo")
    tab.expected += ["400"]
    page = tab.sign_in("schedules")
    dialog, row = page.get_by_role("dialog"), page.locator(".schedule-row")

    def press(name):
        page.get_by_role("button", name=name, exact=True).click()

    press("New schedule")
    dialog.get_by_label("What should it do").fill("Check the links")
    dialog.get_by_role("combobox", name="Agent").select_option("shop")
    dialog.get_by_role("combobox", name="Runs").select_option("By a cron expression")
    dialog.locator("input").fill("9 am")
    press("Add schedule")
    expect(dialog.get_by_role("alert")).to_contain_text("five fields")
    page.keyboard.press("Escape")
    press("New schedule")  # the draft is kept
    dialog.get_by_role("combobox", name="Runs").select_option("Weekdays")
    hour = 7 if time.gmtime().tm_hour < 12 else 11  # 22:05 or 02:05 in UTC, so that it never comes due in the test
    dialog.locator("input").fill(f"{hour:02}:05")
    press("Add schedule")
    expect(page.get_by_text("Nothing caps the total spend")).to_be_visible()
    press("Done")
    expect(row).to_contain_text(
        re.compile(rf"Check the links.*shop.*Weekdays at {hour:02}:05, Asia/Tokyo.*{hour}:05\sAM")
    )

    with tab.delaying("**/pause"):
        press("Pause")
        expect(row).to_contain_text("Next runPaused")
        press("Run now")
    expect(row).to_contain_text(re.compile("Paused.*Done"))
    press("Resume")
    expect(row).to_contain_text(re.compile(rf"{hour}:05\sAM"))
    world.client.post("/internal/agents/shop/stop")
    expect(row).to_contain_text("Next runIts agent is stopped")
    expect(page.get_by_role("button", name="Run now")).to_be_disabled()

    with closing(sqlite3.connect(world.home.agent("shop").database)) as db, db:
        for number in range(43):
            spend.record(db, f"{number:012x}", [Charge("example", "scripted", Usage(10), 0.01, time=time.time())])
    model.queue(Say("Written.", cost=1))
    world.until_status(world.client.post("/v1/agents/docs/messages", {"text": "Write"})["thread_id"], "completed")
    tab.go("spend")
    threads = page.locator("section", has_text="By thread").locator("tbody tr")
    press("Show more (25 left)")
    expect(threads).to_have_count(45)
    page.locator(".figures").get_by_role("link", name="shop", exact=True).click()
    press("Show more (24 left)")
    expect(threads).to_have_count(44)
    expect(page.locator(".tile strong").first).to_have_text("$0.68")
    page.get_by_role("combobox", name="Agent").select_option("docs")
    expect(threads).to_have_text([re.compile(r"Write.*\$1\.00")])
    tab.context.close()
    assert not tab.faults
