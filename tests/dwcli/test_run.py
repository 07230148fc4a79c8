import json
import os
import signal
import subprocess
import threading

import pytest

from tests.fakes.model_server import Fail, FakeModel, Say
from tests.world import BIN, World, eventually

TOUCH = Say("One moment.", calls=[("execute", {"command": "touch made"})])


@pytest.fixture(scope="module")
def module_world(tmp_path_factory, forks):
    model = FakeModel()
    model.start()
    world = World(tmp_path_factory.mktemp("run"), model, forks)
    yield world
    world.close()
    model.stop()


@pytest.fixture
def shared(module_world):
    """One daemon serves the tests that keep to their own threads and leave no turn running."""
    module_world.model.requests.clear()
    yield module_world
    assert not module_world.model.refused and "Traceback" not in module_world.home.daemon_log.read_text()


@pytest.mark.parametrize(
    ("words", "code", "text"),
    [
        ("help", 0, "approvals"),
        ("help run", 0, "--detach"),
        ("run -", 2, "empty"),
        ("run --continue --thread abcd x", 2, "not allowed"),
        ("lsit", 1, "dwcli help"),
        ("", 2, "needs a terminal"),
    ],
)
def test_help_and_bad_usage_start_no_daemon(world, words, code, text):
    done = world.cli(*words.split(), input="\r\n", code=code)
    assert text in (done.stderr if code else done.stdout) and not world.state.exists()


def test_stdin_in_utf16_is_refused(world):
    done = subprocess.run(
        [BIN / "dwcli", "run", "-"], env=world.env, input="café".encode("utf-16"), capture_output=True
    )
    assert done.returncode == 2 and b"UTF-16" in done.stderr and not world.state.exists()


def test_a_pipe_gets_only_the_answer_and_the_steps_go_to_stderr(shared):
    shared.model.queue(Fail(503, "busy", headers={"retry-after": "0"}), TOUCH, "\x1b[31mMade it.")
    done = shared.cli("run", "-sp", "make it")
    assert done.stdout == "Made it.\n"
    assert all(part in done.stderr for part in ("Retry 1", "One moment.", "→ execute touch made"))


def test_a_task_from_stdin_loses_its_byte_order_mark_and_carriage_returns(shared):
    shared.cli("run", "-", input="\ufeffmake\r\nit\r\n")
    assert shared.model.requests[0].last_text == "make\nit"


def test_continue_adds_to_the_latest_thread_and_json_reports_the_turn(shared):
    shared.cli("run", "first")
    turn = shared.cli_json("run", "--continue", "and", "again")
    assert (turn["agent"], turn["status"], turn["text"], turn["steps"]) == ("default", "completed", "ok", 1)
    assert turn["usage"]["input_tokens"] > 0
    assert [m["content"] for m in shared.history(turn["thread_id"]) if m["role"] == "user"] == ["first", "and again"]


def test_jsonl_streams_the_events_between_accepted_and_done(shared):
    id = shared.cli_json("run", "first")["thread_id"]
    shared.model.queue(Say("in many small pieces", chunk=3))
    lines = shared.cli("run", "--thread", id[:4], "--format", "jsonl", "more").stdout.splitlines()
    events = [json.loads(line) for line in lines]
    assert [(e["type"], e["thread_id"]) for e in (events[0], events[-1])] == [("accepted", id), ("done", id)]
    assert "".join(e["text"] for e in events if e["type"] == "text") == "in many small pieces"
    assert "idle" not in {e["type"] for e in events}


def test_wait_prints_the_answer_of_a_detached_run(shared):
    assert shared.cli("wait", shared.cli("run", "--detach", "new").stdout.strip()).stdout == "ok\n"


def test_an_id_cannot_change_the_route(shared):
    id = shared.cli_json("run", "go")["thread_id"]
    for wrong in (f"{id}/messages", f"{id}?agent=default", f"{id}#"):
        assert repr(wrong) in shared.cli("wait", wrong, code=1).stderr


def test_approvals_without_a_terminal(world, model):
    model.queue(TOUCH, TOUCH, "Done.")
    done = world.cli("run", "go", code=3)
    (pending,) = world.cli_json("approvals")
    id = pending["thread_id"]
    assert f"dwcli approve {pending['id']}" in done.stderr and not done.stdout
    assert "command: touch made" in world.cli("approvals").stdout
    world.cli("deny", pending["id"], "not", "yet")
    world.cli("approve", pending["id"], code=1)
    assert world.cli_json("wait", id, code=3)["approval"]["id"] != pending["id"]
    assert "not yet" in model.requests[1].last_text and not (world.workspace / "made").exists()
    world.cli("approve", id)
    assert world.cli("wait", id).stdout == "Done.\n"
    assert (world.workspace / "made").exists()


def test_resume_goes_on_after_a_refused_key(shared):
    shared.model.queue(Fail(401, "bad key"))
    done = shared.cli("run", "go", code=None)
    failed = shared.cli_json("list")[0]
    assert done.returncode == {"failed": 1, "paused": 3}[failed["status"]] and not done.stdout
    assert shared.cli("resume", failed["thread_id"]).stdout == "ok\n"


def test_the_step_limit_pauses_with_exit_code_3_and_resume_goes_on(shared):
    shared.model.queue(Say(calls=[("ls", {"path": "."})]))
    paused = shared.cli_json("run", "--max-steps", "1", "go", code=3)
    assert paused["status"] == "paused" and paused["reason"]
    assert shared.cli_json("resume", paused["thread_id"])["status"] == "completed"


def test_interrupt_ends_another_clients_run_once(shared):
    shared.model.queue(Say("never ends", pings=True))
    run = shared.spawn("dwcli", "run", "go")
    eventually(lambda: shared.model.requests)
    id = shared.cli_json("list")[0]["thread_id"]
    assert "Interrupted" in shared.cli("interrupt", id).stdout
    assert run.wait() == 130
    assert "no turn under way" in shared.cli("interrupt", id).stdout


def test_a_queued_task_gets_its_own_answer(world, model):
    hold = threading.Event()
    model.queue(Say("first answer", hold=hold), "second answer")
    id = world.detach("first")
    run = world.spawn("dwcli", "run", "--thread", id, "second")
    assert "busy" in run.stderr.readline()
    wait = world.spawn("dwcli", "wait", id)
    hold.set()
    assert run.stdout.read() == wait.stdout.read() == "second answer\n"


def test_a_follower_survives_a_crash_but_respects_a_shutdown(world, model):
    def streaming():
        run = world.spawn("dwcli", "run", "--format", "jsonl", "go")
        events = (json.loads(line) for line in run.stdout)
        return run, next(e for e in events if e["type"] == "text"), events

    model.queue(Say("one two three four", pings=True), "one two three four", Say("never ends", pings=True))
    run, first, events = streaming()
    os.kill(world.daemon_pid(), signal.SIGKILL)
    assert first["text"] + "".join(e["text"] for e in events if e["type"] == "text") == "one two three four"
    assert run.wait() == 0

    run, _, _ = streaming()
    world.dw("--shutdown")
    assert run.wait() == 130 and "dwcli resume" in run.stderr.read()
    assert not world.client.running()
