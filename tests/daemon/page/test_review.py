"""The Changes page and its routes, and the list of search hits."""

import difflib
import json
import random
from urllib.parse import urlencode

from playwright.sync_api import expect

from deep_worker.daemon import diff_rows
from tests.daemon.page.test_browser import MARKUP, button
from tests.daemon.page.test_sign_in import call, trade
from tests.fakes.model_server import Fail, Say
from tests.worktrees.conftest import commit, git, put, shell


def write(files):
    return Say(calls=[("write_file", {"file_path": name, "content": text}) for name, text in files.items()])


def run(world, *args):
    result = world.cli_json("run", "-sp", *args)
    return result["agent"], result["thread_id"]


def test_each_row_has_the_numbers_of_its_line():
    chance = random.Random(7)
    words = ["", "a", "-- a", "++ b", "@@ -1 +1 @@", "\\ x", "GIT binary patch", "a\rb\x0c", "é"]
    for _ in range(200):
        old, new = (chance.choices(words, k=chance.randrange(15)) for _ in range(2))
        patch = "\n".join(difflib.unified_diff(old, new, "a", "b", lineterm="", n=1))
        rows, notes = diff_rows.parse(patch.encode())
        assert not notes and len(rows) == len(patch.split("\n")[2:])
        assert all(old[row.old - 1] == row.text for row in rows if row.sign in "- ")
        assert all(new[row.new - 1] == row.text for row in rows if row.sign in "+ ")


def test_a_session_reads_no_secret_names_no_other_path_and_confirms_only_what_it_saw(world, model):
    key = world.env["ANTHROPIC_API_KEY"]
    put(world.workspace, {".env": "PASSWORD=hunter2\n", "config": f"{key}\n", "mine": "private\n"})
    put(world.workspace, {"go.sh": f"echo B=1 >> .env; echo x >> config; printf '\\0' > binary; echo a > {key}.txt"})
    model.queue(shell("sh go.sh"), "Done.", write({"long": "x" * 2005 + "\nend"}), "Done.")
    _, id = run(world, "First")
    run(world, "--thread", id, "Second")
    link = world.client.post("/internal/web-link")["url"]
    session = trade(link)[1]

    def ask(rest, body=None, **query):
        address = f"/internal/threads/{id}/{rest}?{urlencode(query)}"
        status, raw, _ = call(link, "GET" if body is None else "POST", address, session, body)
        assert not any(secret.encode() in raw for secret in (key, "hunter2", "private"))
        return json.loads(raw) if status == 200 else status

    review = ask("review")
    assert [(each["task"], each["files"]) for each in review["thread"]["turns"]] == [("First", 4), ("Second", 1)]
    diffs = {file["path"]: ask("review/file", path=file["path"]) for file in review["files"]}
    assert len(diffs) == 5
    for path in (".env", "config", "binary"):
        assert not diffs[path]["rows"] and "Not shown" in diffs[path]["notes"][0]
    assert [len(row[3]) for row in diffs["long"]["rows"] if row[0] == "+"] == [2000, 3]
    assert ask("review/file", path="long", start=2, limit=1)["rows"] == [["+", None, 2, "end"]]
    for path in ("mine", "", ".", "../work/long", str(world.workspace / "long")):
        assert ask("review/file", path=path) == 404
        assert ask("review/undo", {"keep": [path]}) == 400
    assert ask("review/file", path="long", turn=1) == 404 and ask("review", turn=3) == 400
    assert ask("diff", {}) == ask("undo", {"key": "k"}) == ask("merge", {}) == 404
    assert ask("review/undo", {"folder": "/"}) == ask("review/merge", {}) == 400
    assert call(link, "POST", "/internal/search", session, {"text": "a", "semantic_model": "x"})[0] == 400

    seen = ask("review/undo", {})["seen"]
    assert (world.workspace / "long").exists()
    assert ask("review/undo", {"seen": seen})["applied"] and not (world.workspace / "long").exists()
    assert ask("review/undo", {"seen": seen}) == 409  # a repeat would take the turn before
    assert (world.workspace / "binary").exists()
    ask("review/undo", {"seen": ask("review/undo", {})["seen"], "keep": [".env"], "undo_unsure": True})
    assert not (world.workspace / "binary").exists() and "B=1" in (world.workspace / ".env").read_text()


def test_what_became_a_key_later_is_masked_after_a_restart(world, model):
    model.queue(write({"notes": "use sk-made-up-later\n"}), "Done.")
    _, id = run(world, "Note it")
    world.dw("--shutdown")
    world.write_config(apiKeys={"exa": "sk-made-up-later"})
    world.cli("web", "--no-open")
    rows = world.client.get(f"/internal/threads/{id}/review/file?path=notes")["rows"]
    assert rows[-1] == ["+", None, 1, "use [masked key]"]


def test_a_change_is_reviewed_undone_redone_and_merged(tab, world, model):
    tab.expected += ["400", "409"]
    git(world.workspace, "init", "-qb", "main")
    commit(world.workspace, {"cart.py": "total = price + 1\n", "notes": "one\n"})
    model.queue(shell("sed -i s/1/2/ cart.py; seq 450 > rows; mkdir z; seq 40 | split -l1 - z/"), "Done.")
    model.queue(shell("echo two > notes"), write({"page.html": MARKUP}), "Done.")
    agent, id = run(world, "--worktree", "Raise it")
    run(world, "--thread", id, "Note it")
    [tree] = world.client.post("/internal/worktrees", {})["worktrees"]
    folder = world.root / tree["path"]
    page = tab.sign_in(f"threads/{agent}/{id}")
    page.get_by_role("link", name="2 files changed", exact=True).click()
    expect(page.locator(".diffs h2")).to_have_text(["notes", "page.html"])
    page.get_by_label("Turn", exact=True).select_option("")
    dialog = page.get_by_role("dialog")

    expect(page.locator(".contents > summary")).to_contain_text("44 files")
    expect(page.locator("ins").first).to_have_text("2")
    expect(page.locator(".code", has_text=MARKUP)).to_be_attached()
    page.locator("nav [title='rows']").click()
    button(page, "Show more (51 lines left)").click()
    expect(page.locator("[data-number='450']")).to_be_attached()
    assert sum("/review/file" in url for url in tab.requests) < 30
    page.locator("nav [title='z/bn']").click()
    expect(page.locator(".file", has_text="z/bn").locator(".code")).to_have_text("40")

    page.get_by_label("Turn", exact=True).select_option("2")
    expect(page.locator(".diffs h2")).to_have_text(["notes", "page.html"])
    button(page, "Side by side").click()
    expect(page.locator(".two .code")).to_have_text(["one", "two"])
    put(folder, {"notes": "mine\n"})
    button(page, "Undo turn 2").click()
    expect(dialog.get_by_text("Conflict: the same lines")).to_be_visible()
    expect(button(dialog, "Choose for 1 file")).to_be_disabled()
    button(dialog.get_by_role("group", name="notes"), "Keep").click()
    button(dialog, "Undo 1 file").click()
    expect(page.get_by_text("Undone: 1 file changed.")).to_be_visible()
    assert (folder / "notes").read_text() == "mine\n" and not (folder / "page.html").exists()
    button(page, "Redo").click()
    button(dialog, "Redo 1 file").click()
    expect(page.locator(".contents > summary")).to_contain_text("44 files")

    put(world.workspace, {"rows": "in the way\n"})
    button(page, "Merge").click()
    expect(dialog.get_by_role("alert")).to_contain_text("rows")
    (world.workspace / "rows").unlink()
    button(dialog, "Try again").click()
    button(dialog, "Merge 44 files").click()
    expect(page.get_by_text("Merged 44 files into main")).to_be_visible()
    assert (world.workspace / "page.html").read_text() == MARKUP


def test_long_lists_of_hits_and_threads_are_reached_to_their_ends_and_back_keeps_the_place(tab, world, model):
    put(world.workspace, {"animal": "A walrus.\n"})
    model.queue(Say(calls=[("read_file", {"file_path": "animal", "limit": n + 1}) for n in range(5)]), "Done.")
    agent, id = run(world, "Read it")
    page = tab.sign_in("threads?q=walrus")
    search, more = page.locator("#search"), page.locator("button", has_text="Show more")
    expect(page.get_by_text("5 results.")).to_be_visible()
    for _ in range(50):
        world.client.post(f"/internal/threads/{id}/fork", {"step": None})
    search.press("Enter")
    for shown in (50, 250):
        expect(page.locator(".hit")).to_have_count(shown)
        expect(page.get_by_text(f"The best {shown} results.")).to_be_visible()
        more.click()
    expect(page.locator(".hit")).to_have_count(255)
    expect(more).to_have_count(0)
    expect(page.locator(f".hit[href='#/threads/{agent}/{id}?step=1&q=walrus']")).to_have_count(5)

    model.queue(Fail(429, headers={"retry-after": "3600"}))
    world.detach("Held up")
    search.fill("")
    rows = page.locator(".thread-row")
    expect(rows).to_have_count(50)
    expect(rows.first.locator(".badge")).to_have_text("Parked")
    more.click()
    expect(rows).to_have_count(52)
    expect(rows.locator(".fork-tag")).to_have_count(50)
    address = rows.last.get_attribute("href")
    rows.last.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Read it")
    assert page.url.endswith(address)
    page.go_back()
    expect(rows).to_have_count(52)
    expect(rows.last).to_be_in_viewport()
    expect(rows.last).to_be_focused()
