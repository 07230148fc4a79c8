"""Agents that use MCP servers, through the real daemon."""

import subprocess

from deep_worker.tools.mcp.listing import wire_name
from tests.fakes.model_server import Say
from tests.tools.mcp.servers import HttpServer, pids, plain, stubborn, write_servers
from tests.world import alive, eventually


def test_real_work_through_git_time_and_an_http_server(world, model):
    def git(*args):
        return subprocess.check_output(["git", *args], cwd=world.workspace, env=world.env, text=True)

    git("init", "-q", "-b", "main")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.invalid")
    (world.workspace / "a.txt").write_text("hi")
    repo = {"repo_path": str(world.workspace)}
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    model.queue(
        Say(calls=[("git__git_add", repo | {"files": ["a.txt"]}), ("git__git_commit", repo | {"message": "Add a"})]),
        Say(calls=[("time__convert_time", noon), ("notes__save", {"text": "committed"})]),
        "Done.",
    )
    with HttpServer(world.forks, world.root) as notes:
        file = write_servers(
            world.root / "servers.json",
            git={"command": "mcp-server-git", "args": ["--repository", "${workspaceFolder}"]},
            time={"command": "mcp-server-time"},
            notes={"type": "http", "url": notes.url, "headers": {"Authorization": "Bearer ${NOTES_TOKEN}"}},
        )
        world.dw("worker", "-sp", "--mcp-config", file, env={"NOTES_TOKEN": "made-up-token"})
        result = world.cli_json("run", "--agent", "worker", "commit a.txt")
    assert result["text"] == "Done."
    assert git("log", "--format=%s", "--name-only").split() == ["Add", "a", "a.txt"]
    assert "T21:00:00+09:00" in str(model.requests[-1].body)
    assert (world.root / "note.txt").read_text() == "committed"


def test_odd_names_end_turns_and_no_server_outlives_its_agent(world, model):
    write_servers(world.workspace / ".mcp.json", unasked={"command": "touch", "args": ["loaded"]})
    file = write_servers(world.root / "servers.json", one=stubborn("one"), two=plain("two"))
    flags = ["--provider", "anthropic", "--model", "claude-opus-5-6", "--turn-ending-tool", "one__a.b"]
    started = world.dw("worker", "-sp", "--mcp-config", file, *flags)
    assert "turn_ending_tool_registered name=one__a.b" in started.stderr
    calls = [("one", "a_b"), ("two", "a.b"), ("one", "x" * 100), ("one", "a.b")]
    model.queue(*(Say(calls=[(wire_name(*call), {})]) for call in calls))
    assert world.cli_json("run", "--agent", "worker", "go")["status"] == "completed"
    assert len(model.requests) == 4
    assert (world.workspace / "calls").read_text().split() == [tool for _, tool in calls]

    first = pids(world.workspace)
    assert all(map(alive, first))
    world.dw("worker", "--restart")
    second = eventually(lambda: pids(world.workspace)[2:])
    assert not any(map(alive, first)) and all(map(alive, second))
    world.kill_daemon()
    assert all(map(alive, second))
    model.queue("Back.")
    assert world.cli_json("run", "--agent", "worker", "again")["text"] == "Back."
    third = eventually(lambda: pids(world.workspace)[4:])
    assert not any(map(alive, second)) and all(map(alive, third))
    world.dw("--stop", "worker")
    assert not any(map(alive, pids(world.workspace)))

    model.queue("Hello.")
    world.cli("run", "hello")
    assert not [
        name
        for name in model.requests[-1].tool_names
        if "__" in name and not name.startswith(("openalex", "documents"))
    ]
    assert not (world.workspace / "loaded").exists()
