import json
import subprocess

from deep_worker import __version__
from tests.fakes.model_server import Say
from tests.world import BIN, eventually


def test_flags_that_do_not_go_together_are_refused_before_anything_starts(world):
    for words, cause in [
        ("", "Name the agent"),
        ("--stop", "Name the agent"),
        ("--status --list", "not allowed with"),
        ("a --status", "does not go with --status"),
        ("--stop a --model m", "--model m does not go with --stop"),
        ("--history --with-counts", "--with-counts does not go"),
        ("a --agent b", "--agent does not go"),
        ("a --memory-only --use-sqlite", "not allowed with"),
        ("a --provider openai --model ollama:x", "different providers"),
        ("a --max-steps many", "not a whole number"),
        ("a --dir missing", "not a folder"),
        ("../a", "not a valid agent name"),
    ]:
        done = world.dw(*words.split(), code=2)
        assert cause in done.stderr and not done.stdout
    assert not world.state.exists()


def test_looking_needs_no_daemon(world):
    for flag, shown in [("--version", __version__), ("--status", "No daemon"), ("--list", "")]:
        assert shown in world.dw(flag).stdout
    assert world.dw_json("--status") == {"daemon": None, "agents": []}
    assert world.dw_json("--list") == world.cli_json("list") == []
    assert "No threads" in world.dw("--history", code=1).stderr
    assert "No agent is named" in world.dw("--stop", "nobody", code=1).stderr
    assert "No daemon" in world.dw("--shutdown").stdout
    assert not world.state.exists()


def test_start_status_list_and_history(world, model):
    assert "dwcli scout" in world.dw("scout", "--max-steps", "7").stdout
    assert "already running" in world.dw("scout").stdout
    model.queue(Say(calls=[("ls", {"path": "."})]), "\x1b[2Jall\n[2030-01-01 00:00:00] user")
    id = world.cli_json("run", "--agent", "scout", "look \x1b]0;title\x07around")["thread_id"]
    assert ["scout", "idle"] in [line.split()[:2] for line in world.dw("--status").stdout.splitlines()]
    assert "stopped" in world.dw("--stop", "scout").stdout
    assert "--max-steps 7" in world.dw("scout", "-sp").stderr
    world.dw("--shutdown")

    status = world.dw_json("--status")
    assert status["daemon"] is None
    assert [(a["name"], a["state"], a["dir"]) for a in status["agents"]] == [("scout", "stopped", str(world.workspace))]
    assert "messages" not in world.dw_json("--list")[0]
    assert world.cli_json("list", "--with-counts", "--agent", "scout")[0]["messages"] == 4
    listed, history = world.dw("--list").stdout, world.dw("--history").stdout
    assert id in listed and "\x1b" not in listed + history
    assert history == world.cli("history", id[:4]).stdout
    assert "look around" in history and '→ ls {"path": "."}' in history
    assert sum(line.startswith("[") for line in history.splitlines()) == 4
    assert world.history(id)[-1]["content"].startswith("\x1b[2Jall")
    assert "scout" in world.dw("--list", "--agent", "scuot", code=1).stderr
    assert not world.client.running()


def test_a_closed_pipe_ends_a_command_quietly(world):
    reader_left = world.spawn("deep-worker", "--version")
    reader_left.stdout.close()
    assert (reader_left.wait(), reader_left.stderr.read()) == (141, "")
    reader_left.stdout = None


def test_a_full_disk_is_reported_in_one_line(world):
    with open("/dev/full", "w") as full:
        done = subprocess.run([BIN / "dwcli", "version"], env=world.env, stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"dwcli: No space left on device.\n")


def test_stop_after_a_crash_lasts(world, model):
    served = world.spawn("deep-worker", "--serve")
    eventually(world.client.running)
    assert world.daemon_pid() == served.pid
    world.dw("scout")
    model.queue(Say("thinking it over", pings=True))
    id = world.detach("work", "--agent", "scout")
    eventually(lambda: model.requests)
    world.kill_daemon()
    assert json.loads(world.dw("--stop", "scout", "--format", "json").stdout)["was_running"]
    assert world.cli_json("wait", id, code=130)["status"] == "interrupted"
    assert len(model.requests) == 1
