"""Starting, stopping and restarting agents, and the settings that they keep."""

import json
import sqlite3
import stat
import threading

import pytest

from deep_worker.client.transport import PROTOCOL_HEADER
from tests.fakes.model_server import Say
from tests.on_disk import on_disk
from tests.world import eventually

CLAUDE = ("--provider", "anthropic", "--model", "claude-opus-5-6")


def saved(world, name):
    return json.loads((world.state / name / "session_metadata.json").read_text())["settings"]


def states(world):
    return {agent["name"]: agent["state"] for agent in world.dw_json("--status")["agents"]}


def write_a_file(world, *flags):
    """Run a detached job of two steps, and return its result."""
    call = ("write_file", {"file_path": "a.txt", "content": "hi"})
    world.model.queue(Say("Writing.", [call], thinking="Hm"), "Done.")
    world.dw("worker", *flags)
    return world.cli_json("wait", world.detach("write a.txt", "--agent", "worker")[:4])


@pytest.mark.cold_start
def test_a_detached_job_is_done_and_costed_and_leaves_private_files_with_no_key(world):
    result = write_a_file(world, *CLAUDE)
    assert (result["status"], result["text"], result["steps"]) == ("completed", "Done.", 2)
    assert result["cost_usd"] > 0 < result["usage"]["input_tokens"]
    assert (world.workspace / "a.txt").read_text() == "hi"
    for path in [world.state, *world.state.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path
    world.client.shutdown()
    assert not any(b"made-up-key" in on_disk(path) for path in world.state.rglob("*") if path.is_file())


def test_the_history_and_the_agent_log_are_read_without_a_daemon(world):
    world.model.queue(Say(calls=[("read_file", {"file_path": "missing"})]))
    thread = write_a_file(world)["thread_id"]
    world.dw("--shutdown")
    assert [m["role"] for m in world.history(thread)] == ["user", *["assistant", "tool"] * 2, "assistant"]
    [row] = world.dw_json("--list", "--with-counts")
    assert (row["title"], row["steps"], row["messages"]) == ("write a.txt", 3, 6)
    assert world.dw_json("--status")["daemon"] is None
    lines = [json.loads(line) for line in (world.state / "worker/agent.log").read_text().splitlines()]
    assert [line["event"] for line in lines] == ["agent_started", "input", "tool", "turn_end", "agent_stopped"]
    assert (lines[2]["name"], lines[2]["status"], lines[3]["totals"]["steps"]) == ("read_file", "error", 3)


def test_only_a_restart_changes_the_settings_of_a_running_agent_and_only_those_that_it_names(world):
    home = {"dir": str(world.workspace)}
    world.dw("a", "-sp", "--max-steps", 7)
    assert "already running" in world.dw("a", "-sp", "--max-steps", 7).stdout
    assert "--restart" in world.dw("a", "--max-steps", 8, code=2).stderr
    world.dw("a", "--restart", "--max-steps", 8, cwd=world.root)
    assert saved(world, "a") == home | {"skip_permissions": True, "max_steps": 8}
    world.dw("a", "--restart", "--no-skip-permissions", "--no-max-steps", "--system-prompt", "Be brief.")
    assert saved(world, "a") == home | {"skip_permissions": False, "system_prompt": "Be brief."}


def test_a_stopped_agent_keeps_its_settings_unless_it_is_started_with_flags(world):
    world.dw("a", "--system-prompt", "Be brief.")
    world.dw("--stop", "a")
    assert states(world) == {"a": "stopped"}
    world.dw("a", cwd=world.root)
    assert saved(world, "a")["system_prompt"] == "Be brief."
    world.dw("--stop", "a")
    assert "--system-prompt 'Be brief.'" in world.dw("a", "--max-steps", 3).stderr
    assert saved(world, "a") == {"dir": str(world.workspace), "max_steps": 3}


def test_clean_erases_history_but_not_memory(world):
    world.dw("a")
    world.cli("run", "--agent", "a", "hi")
    (world.state / "a/AGENTS.md").write_text("remember")
    world.dw("a", "--clean", code=2)
    assert len(world.dw_json("--list")) == 1
    world.dw("--stop", "a")
    world.dw("a", "--clean")
    assert world.dw_json("--list") == []
    assert (world.state / "a/AGENTS.md").exists()
    world.cli("run", "--agent", "a", "hi")
    world.dw("a", "--restart")
    assert len(world.dw_json("--list")) == 1


def test_memory_only_agents_leave_nothing(world):
    world.dw("stored", "--use-sqlite", env={"DEEP_WORKER_ENV": "test"})
    world.dw("m", env={"DEEP_WORKER_ENV": "test"})
    assert "stored history" in world.dw("stored", "--restart", "--memory-only", code=2).stderr
    for end in (lambda: world.dw("m", "--restart"), world.kill_daemon):
        world.cli("run", "--agent", "m", "hi")
        assert [row["agent"] for row in world.dw_json("--list")] == ["m"]
        end()
        assert world.dw_json("--list") == []
    assert not (world.state / "m").exists()
    world.cli("approvals")
    assert states(world) == {"stored": "idle"}
    assert not list(world.home.scratch.iterdir())


def test_each_agent_uses_the_path_and_key_of_its_own_shell(world, model):
    def ask(name, **options):
        model.queue(Say(calls=[("execute", {"command": "whose"})]), lambda request: request.last_text)
        return world.cli_json("run", "--agent", name, "go", **options)["text"], model.requests[-1].key

    for name in ("one", "two"):
        (folder := world.root / name).mkdir()
        (folder / "whose").write_text(f"#!/bin/sh\necho {name}\n")
        (folder / "whose").chmod(0o755)
        world.dw(name, "-sp", env={"PATH": f"{folder}:/bin", "OPENAI_COMPATIBLE_API_KEY": f"key-{name}"})
    assert [ask("one"), ask("two")] == [("one", "key-one"), ("two", "key-two")]

    world.kill_daemon()
    reviver = {"OPENAI_COMPATIBLE_API_KEY": "key-new", "OPENAI_COMPATIBLE_BASE_URL": f"{model.url}/wrong"}
    assert ask("one", env=reviver) == ("one", "key-one")


def test_default_threads_keep_their_own_folder_and_settings(world, model):
    (other := world.root / "other").mkdir()
    model.respond = lambda request: (
        request.last_text if request.messages[-1]["role"] == "tool"
        else Say(calls=[("execute", {"command": 'echo "$PWD $WHO"'})])
    )  # fmt: skip
    first = world.cli_json("run", "-sp", "go", env={"WHO": "first"})
    second = world.cli_json("run", "-sp", "--system-prompt", "Be second.", "go", env={"WHO": "second"}, cwd=other)
    assert (first["text"], second["text"]) == (f"{world.workspace} first", f"{other} second")
    assert "Be second." in model.requests[-1].system

    again = world.cli_json("run", "--continue", "go")
    assert (again["thread_id"], again["text"]) == (first["thread_id"], first["text"])
    assert world.cli_json("run", "--thread", second["thread_id"], "go")["text"] == second["text"]
    assert world.cli_json("run", "go", code=3)["status"] == "waiting"


def test_a_turn_without_a_key_pauses_until_one_is_set(world, model):
    keyless = {"ANTHROPIC_API_KEY": None}
    assert "No API key" in world.dw("a", "--model", "deepseek:deepseek-flash", env=keyless).stderr
    paused = world.cli_json("run", "--agent", "a", "hi", code=3)
    assert paused["status"] == "paused" and not model.requests
    world.cli("config", "set", "apiKeys.deepseek", "made-up")
    assert world.cli_json("wait", paused["thread_id"])["text"] == "ok"
    assert model.requests[-1].key == "made-up"


def test_a_bad_name_body_path_or_protocol_version_is_refused(world):
    world.dw("a")
    for name in ("A", "skills", "../x", "-"):
        world.dw(name, code=2)
    assert "Known agents: a." in world.cli("run", "--agent", "b", "hi", code=1).stderr
    for body in ({}, {"text": " "}, {"text": 1}, {"text": "x", "what": 1}, b"{", b"[" * 100_000):
        assert send(world, body)[0] == 400
    assert world.http("GET", "/v1/threads/ffff0")[0] == world.http("GET", "/v1/nothing")[0] == 404

    status, body = world.http("POST", "/internal/agents/a/stop", {}, {PROTOCOL_HEADER: "99"})
    assert status == 409 and "deep-worker --shutdown" in body["error"]
    assert states(world) == {"a": "idle"}
    assert world.http("POST", "/internal/shutdown", {}, {PROTOCOL_HEADER: "99"})[0] == 200
    eventually(lambda: not world.client.running())


def test_a_newer_or_damaged_store_is_refused_untouched(world):
    for name in ("newer", "damaged", "fine"):
        world.dw(name)
        world.cli("run", "--agent", name, "hi")
    world.kill_daemon()
    with sqlite3.connect(world.state / "newer/checkpoints.db") as db:
        db.execute("PRAGMA user_version = 999")
    db.close()
    for path in (world.state / "damaged").glob("checkpoints.db*"):
        path.write_bytes(b"not a database" * 999)
    before = [(world.state / name / "checkpoints.db").read_bytes() for name in ("newer", "damaged")]

    assert "Upgrade" in world.cli("run", "--agent", "newer", "hi", code=1).stderr
    assert "damaged" in world.cli("run", "--agent", "damaged", "hi", code=1).stderr
    assert world.cli_json("run", "--agent", "fine", "hi")["status"] == "completed"
    assert {row["agent"] for row in world.dw_json("--list", code=1)} == {"fine"}
    assert before == [(world.state / name / "checkpoints.db").read_bytes() for name in ("newer", "damaged")]


def send(world, body, **headers):
    return world.http("POST", "/v1/agents/a/messages", body, headers)


def test_a_message_is_taken_once_with_its_text_mended_and_is_queued_if_the_thread_is_busy(world, model):
    world.dw("a")
    model.queue(Say("slow answer", hold=(hold := threading.Event())))
    status, receipt = send(world, {"text": "bad \ud800 text"}, **{"Idempotency-Key": "k"})
    assert status == 202 and send(world, {"text": "again"}, **{"Idempotency-Key": "k"})[1] == receipt
    thread = receipt["thread_id"]
    assert send(world, {"text": "next", "thread_id": thread})[1]["queued"]
    assert states(world) == {"a": "working"}
    hold.set()
    eventually(lambda: len(model.requests) == 2 and world.thread(thread)["status"] == "completed")
    assert [m["content"] for m in world.history(thread)] == ["bad \ufffd text", "slow answer", "next", "ok"]
