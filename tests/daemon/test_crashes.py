"""SIGKILL at the worst moments, and the daemon's own life."""

import json
import signal
import threading

import psutil
import pytest

from tests.fakes.model_server import Say
from tests.world import alive, eventually


def shell(*commands):
    return Say(calls=[("execute", {"command": command}) for command in commands])


def pid_in(path):
    return int(eventually(lambda: path.exists() and path.read_text().strip()))


def test_a_turn_and_its_queued_input_go_on_after_a_kill_in_mid_reply(world, model):
    model.queue(Say("A reply that never ends", hold=threading.Event()), "First answer.", "Second answer.")
    thread = world.detach("first")
    eventually(lambda: model.requests)
    world.detach("second", "--thread", thread)
    world.kill_daemon()
    assert [(m["content"], m.get("queued")) for m in world.history(thread)] == [("first", None), ("second", True)]

    world.cli("approvals")
    eventually(lambda: len(world.history(thread)) == 4)
    assert [m["content"] for m in world.history(thread)] == ["first", "First answer.", "second", "Second answer."]


@pytest.mark.parametrize("end", ["interrupt", "kill"])
def test_a_finished_call_is_kept_and_a_running_one_never_repeats(world, model, end):
    slow = "echo slow >> ran; sleep 60 & echo $! > pid; wait"
    model.queue(shell("echo quick >> ran; echo fine", slow, "echo third >> ran"))
    thread = world.detach("go", "-sp")
    sleeper = pid_in(world.workspace / "pid")
    if end == "interrupt":
        world.cli("interrupt", thread)
        world.cli("wait", thread, code=130)
    else:
        world.kill_daemon()
        assert alive(sleeper)
        world.cli("wait", thread)
    assert not alive(sleeper)
    assert world.cli_json("run", "--thread", thread, "continue")["text"] == "ok"
    statuses = [m["status"] for m in world.history(thread) if m["role"] == "tool"]
    ran = (world.workspace / "ran").read_text().split()
    if end == "interrupt":
        assert (statuses, ran) == (["ok", "interrupted", "interrupted"], ["quick", "slow"])
    else:
        assert (statuses, ran) == (["ok", "unknown", "ok"], ["quick", "slow", "third"])


def test_an_approval_survives_crashes_and_only_one_of_two_racing_answers_counts(world, model):
    model.queue(shell("echo once >> ran"))
    thread = world.cli_json("run", "go", code=3)["thread_id"]
    [approval] = world.cli_json("approvals")
    for _ in range(3):
        world.kill_daemon()
        assert world.cli_json("approvals") == [approval]
    clients = [world.spawn("dwcli", "approve", approval["id"]) for _ in range(2)]
    assert sorted(client.wait() for client in clients) == [0, 1]
    assert world.cli_json("wait", thread)["status"] == "completed"
    assert (world.workspace / "ran").read_text() == "once\n"


def test_the_third_recovery_in_a_row_pauses(world, model):
    model.respond = lambda request: shell(f"echo {request.number} >> ran; sleep 60")
    thread = world.detach("go", "-sp")
    ran = world.workspace / "ran"
    for count in (1, 2, 3):
        eventually(lambda count=count: ran.exists() and len(ran.read_text().split()) == count)
        world.kill_daemon()
        world.cli("approvals")
    assert "3 times in a row" in world.cli("wait", thread, code=3).stderr
    assert ran.read_text().split() == ["1", "2", "3"]
    model.respond = lambda request: "recovered"
    assert world.cli_json("resume", thread)["text"] == "recovered"


@pytest.mark.parametrize("how", ["--stop", "--shutdown", "--stop after a crash"])
def test_work_stopped_on_purpose_stays_stopped(world, model, how):
    model.queue(shell("sleep 60 & echo $! > pid; wait"))
    world.dw("a", "-sp")
    thread = world.detach("go", "--agent", "a")
    sleeper = pid_in(world.workspace / "pid")
    world.detach("and then this", "--thread", thread)
    if "crash" in how:
        world.kill_daemon()
    world.dw(*(["--shutdown"] if how == "--shutdown" else ["--stop", "a"]))
    assert not alive(sleeper)
    assert world.dw_json("--list")[0]["status"] == "interrupted"
    world.dw("--shutdown")
    world.dw("a")
    world.cli("wait", thread, code=130)
    assert len(model.requests) == 1
    assert world.history(thread)[-1]["content"] == "and then this"


def test_work_goes_on_after_a_service_restart(world, model):
    model.queue(Say("never ends", hold=threading.Event()), "Back.")
    thread = world.detach("go")
    eventually(lambda: model.requests)
    world.kill_daemon(signal.SIGTERM)
    assert world.cli_json("wait", thread)["text"] == "Back."


def test_racing_starts_on_a_stale_socket_in_a_long_path_make_one_daemon(world):
    world.use_state(world.root / ("long" * 30) / "state")
    world.env["DEEP_WORKER_HOME"] = str(world.state)
    world.dw("first")
    world.kill_daemon()
    assert world.home.socket.exists()
    starts = [world.spawn("deep-worker", f"agent{number}") for number in range(3)]
    assert [start.wait() for start in starts] == [0] * 3

    def is_ours(process):
        environ, command = process.info["environ"] or {}, process.info["cmdline"] or []
        return environ.get("DEEP_WORKER_HOME") == str(world.state) and "deep_worker.daemon" in command

    assert [p.pid for p in psutil.process_iter(["environ", "cmdline"]) if is_ours(p)] == [world.daemon_pid()]
    assert len(world.dw_json("--status")["agents"]) == 4
    assert "already serves" in world.dw("--serve", code=2).stderr


def test_serve_runs_in_the_foreground_until_ctrl_c(world):
    daemon = world.spawn("deep-worker", "--serve")
    eventually(world.client.running)
    assert world.daemon_pid() == daemon.pid
    daemon.send_signal(signal.SIGINT)
    assert daemon.wait() == 0 and not world.home.socket.exists()


def test_two_clients_see_the_same_turn_though_one_leaves(world, model):
    text = "".join(f"word{number} " for number in range(30))
    hold = threading.Event()
    model.queue(Say("Looking.", [("ls", {"path": "."})]), Say(text, hold=hold))
    staying = world.spawn("dwcli", "run", "--format", "jsonl", "go")
    eventually(lambda: len(model.requests) == 2)
    path = f"/v1/threads/{world.dw_json('--list')[0]['thread_id']}/events"

    seen = []
    for event in (events := world.client.events(path)):
        seen += [event] if "seq" in event else []
        if event["type"] == "text":
            break
    events.close()
    streamed = ""
    for event in (events := world.client.events(f"{path}?after={seen[-1]['seq']}")):
        hold.set()
        streamed += event["text"] if event["type"] == "text" else ""
        seen += [event] if "seq" in event else []
        if event["type"] == "turn_end":
            break
    events.close()

    theirs = [json.loads(line) for line in staying.communicate()[0].splitlines()]
    assert streamed == text == seen[-1]["text"]
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert [event for event in theirs if "seq" in event] == seen
    assert "".join(event["text"] for event in theirs if event["type"] == "text").endswith(text)
