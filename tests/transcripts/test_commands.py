import json

from markdown_it import MarkdownIt

from tests.fakes.model_server import Say
from tests.transcripts.samples import MARKUP, PARALLEL, save


def test_a_bad_source_starts_nothing(world):
    (world.workspace / "bad.jsonl").write_text("not json\n")
    assert "holds no messages" in world.dw("a", "--import-claude", "bad.jsonl", code=2).stderr
    assert not world.state.exists()


def test_import_go_on_export_and_import_back(world, model):
    save(world.user_home / ".claude/projects/-some-folder/abc-123.jsonl", PARALLEL)
    done = world.dw_json("a", "--import-claude", "ABC-123", "--import-only", "-sp", "--provider", "anthropic")
    id = done["thread_id"]
    assert (done["agent"]["state"], done["skipped"]["thinking blocks"]) == ("stopped", 1)
    files = [("write_file", {"file_path": name, "content": "kept"}) for name in ("sub/made.txt", "gone.txt")]
    replies = [Say("Writing.", calls=files), Say("Written.")]
    model.respond = lambda request: replies.pop(0) if replies else Say("ok")

    def go_on(agent):
        body = {"cwd": str(world.workspace), "env": world.env, "flags": {}, "thread": "main", "text": "Go on"}
        thread_id = world.client.post(f"/internal/agents/{agent}/send", body)["thread_id"]
        assert world.until_status(thread_id, "completed", "failed", "paused")["status"] == "completed"
        assert "a.txt" in [message["text"] for message in model.requests[-1].messages]
        return thread_id, model.requests[-1].protocol

    assert go_on("a") == (id, "anthropic")
    (world.workspace / "gone.txt").unlink()
    folder = world.root / "out"
    assert "gone.txt (no longer a file)" in world.cli("export", id, "--as", "wdagent", "-o", folder).stderr
    assert (folder / "sub/made.txt").read_text() == "kept"
    assert json.loads((folder / "metadata.json").read_text())["title"] == "Counting <files>"
    back = world.dw_json("default", "--import-wdagent", folder)["thread_id"]
    assert go_on("default") == (back, "chat")
    fork = world.cli("fork", id[:6], "--at", 1).stdout.strip()
    assert [message["content"] for message in world.history(fork)] == ["Count the files", "", "a.txt", MARKUP]
    world.client.shutdown()

    def actions(thread_id):
        steps = world.cli_json("replay", thread_id)["steps"]
        return [(a["name"], a["arguments"], a["result"]["output"]) for step in steps for a in step["actions"]]

    original = actions(id)
    assert len(original) == 5
    assert actions(back) == original
    assert "  Result (ok, 0 ms): a.txt\n" in world.cli("replay", id[:6]).stdout

    entries = json.loads(world.cli("export", id, "--as", "json").stdout)["entries"]
    assert [entry["seq"] for entry in entries] == list(range(1, len(entries) + 1))
    assert entries[0]["time"] == "2025-03-01T10:00:00.000Z"
    assert entries[3]["text"] == MARKUP
    assert {"prompt", "started", "turn_end"} <= {entry["kind"] for entry in entries}

    page = world.root / "page.html"
    world.cli("export", id, "--as", "html", "-o", page)
    assert "exists already" in world.cli("export", id, "--as", "md", "-o", page, code=2).stderr
    assert "default-src 'none'" in page.read_text()
    for html in (page.read_text(), MarkdownIt().render(world.cli("export", id, "--as", "md").stdout)):
        assert "&lt;script&gt;" in html
        assert html.count("<pre>") == html.count("</pre>")
        assert not any(markup in html for markup in ("<script", "<img", "<files>", "<h1>heading", "\x1b"))
    assert not world.client.running()
