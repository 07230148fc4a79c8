import json

from markdown_it import MarkdownIt

from tests.fakes.model_server import Say
from tests.transcripts.samples import MARKUP, PARALLEL, save


def test_a_bad_source_starts_nothing(world):
    (world.workspace / "bad.jsonl").write_text("not json\n")
    assert "holds no messages" in world.dw("a", "--import-claude", "bad.jsonl", code=2).stderr
    assert not world.state.exists()


def import_sample(world, *flags):
    save(world.user_home / ".claude/projects/-some-folder/abc-123.jsonl", PARALLEL)
    return world.dw_json("a", "--import-claude", "ABC-123", "--import-only", "-sp", *flags)


def go_on(world, agent):
    """Send a message to the agent's main thread, check that the model saw the import, and return the thread's id."""
    body = {"cwd": str(world.workspace), "env": world.env, "flags": {}, "thread": "main", "text": "Go on"}
    thread_id = world.client.post(f"/internal/agents/{agent}/send", body)["thread_id"]
    assert world.until_status(thread_id, "completed", "failed", "paused")["status"] == "completed"
    assert "a.txt" in [message["text"] for message in world.model.requests[-1].messages]
    return thread_id


def import_and_write_files(world):
    id = import_sample(world)["thread_id"]
    files = [("write_file", {"file_path": name, "content": "kept"}) for name in ("sub/made.txt", "gone.txt")]
    (world.workspace / "log.txt").write_text("old\n")
    files.append(("append_file", {"file_path": "log.txt", "content": "new\n"}))
    world.model.queue(Say("Writing.", calls=files), "Written.")
    go_on(world, "a")
    return id


def test_import_only_leaves_a_stopped_agent_with_a_thread_that_can_be_read_and_forked(world):
    done = import_sample(world)
    assert (done["agent"]["state"], done["skipped"]["thinking blocks"]) == ("stopped", 1)
    reply = world.history(done["thread_id"])[1]
    assert reply["tool_calls"][0]["arguments"] == {"command": "ls \ufffd"}  # it was a lone surrogate
    fork = world.cli("fork", done["thread_id"][:6], "--at", 1).stdout.strip()
    assert [message["content"] for message in world.history(fork)] == ["Count the files", "", "a.txt", MARKUP]


def test_an_imported_thread_goes_on_as_the_main_thread(world, model):
    id = import_sample(world, "--provider", "anthropic")["thread_id"]
    assert (go_on(world, "a"), model.requests[-1].protocol) == (id, "anthropic")


def test_a_wdagent_export_holds_no_secrets(world, model):
    (world.workspace / "app.py").write_text(f"old = '{world.env['ANTHROPIC_API_KEY']}'")
    (world.workspace / ".env").write_text("PASSWORD=hunter2\nold=1\n")
    edits = [
        ("edit_file", {"file_path": name, "old_string": "old", "new_string": "new"}) for name in ("app.py", ".env")
    ]
    model.queue(Say(calls=edits), "Renamed.")
    id, folder = world.cli_json("run", "-sp", "Rename it")["thread_id"], world.root / "out"
    assert ".env (such a file usually" in world.cli("export", id, "--as", "wdagent", "-o", folder).stderr
    assert (folder / "app.py").read_text() == "new = '[masked key]'" and not (folder / ".env").exists()


def test_exports_hold_every_entry_and_written_file_and_import_back_with_the_same_actions(world):
    def actions(thread_id):
        steps = world.cli_json("replay", thread_id)["steps"]
        return [(a["name"], a["arguments"], a["result"]["output"]) for step in steps for a in step["actions"]]

    id, folder = import_and_write_files(world), world.root / "out"
    entries = json.loads(world.cli("export", id, "--as", "json").stdout)["entries"]
    assert [entry["seq"] for entry in entries] == list(range(1, len(entries) + 1))
    assert (entries[0]["time"], entries[3]["text"]) == ("2025-03-01T10:00:00.000Z", MARKUP)
    assert {"prompt", "started", "turn_end"} <= {entry["kind"] for entry in entries}

    (world.workspace / "gone.txt").unlink()
    assert "gone.txt (no longer a file)" in world.cli("export", id, "--as", "wdagent", "-o", folder).stderr
    assert (folder / "sub/made.txt").read_text() == "kept" and (folder / "log.txt").read_text() == "old\nnew\n"
    assert json.loads((folder / "metadata.json").read_text())["title"] == "Counting <files>"

    back = world.dw_json("default", "--import-wdagent", folder)["thread_id"]
    assert go_on(world, "default") == back
    original = actions(id)
    assert len(original) == 6 and actions(back) == original


def test_replay_and_export_need_no_daemon_overwrite_no_file_and_leave_markup_inert(world):
    id, page = import_sample(world)["thread_id"], world.root / "page.html"
    world.client.shutdown()
    assert "  Result (ok, 0 ms): a.txt\n" in world.cli("replay", id[:6]).stdout
    world.cli("export", id, "--as", "html", "-o", page)
    written, markdown = page.read_text(), world.cli("export", id, "--as", "md").stdout
    assert "default-src 'none'" in written and "a.txt" in markdown
    for html in (written, MarkdownIt().render(markdown)):
        assert "&lt;script&gt;" in html
        assert html.count("<pre>") == html.count("</pre>")
        assert not any(markup in html for markup in ("<script", "<img", "<files>", "<h1>heading", "\x1b"))
    refused = world.cli("export", id, "--as", "md", "-o", page, code=2)
    assert "exists already" in refused.stderr and page.read_text() == written
    assert not world.client.running()
