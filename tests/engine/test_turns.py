"""The loop, through the real daemon or in this process."""

import json
import subprocess
import threading
from itertools import pairwise

import pytest

from tests.fakes.model_server import Fail, Say
from tests.inprocess import until
from tests.world import BIN, alive

LS = ("ls", {"path": "."})
TOUCH = ("execute", {"command": "touch marker"})
CLAUDE = ("--model", "anthropic:claude-opus-5-6")
ON_CLAUDE = {"provider": "anthropic", "model": "claude-opus-5-6"}


def events_of(world, *args, code=0):
    return [json.loads(line) for line in world.cli("run", "--format", "jsonl", *args, code=code).stdout.splitlines()]


def results(world, thread):
    return [(m["status"], m["content"]) for m in world.history(thread) if m["role"] == "tool"]


def test_the_step_limit_pauses_reports_and_resumes(world, model):
    model.queue(*[Say(f"step {number}", [("ls", {"path": "./" * number})]) for number in (1, 2, 3)], "Finished.")
    done = world.cli("run", "--max-steps", 2, "--format", "json", "go", code=3)
    paused = json.loads(done.stdout)
    assert (paused["status"], paused["steps"]) == ("paused", 2)
    assert "ls ×2" in world.thread(paused["thread_id"])["reason"]
    resumed = world.cli_json("resume", paused["thread_id"])
    assert (resumed["text"], resumed["steps"]) == ("Finished.", 4)


async def test_a_bad_call_goes_back_to_the_model_with_its_cause(rig, model):
    model.queue(Say(calls=[("no such", {}), ("ls", "[1, 2"), ("read_file", {"path": "f"})]))
    row = await rig.turn("go")
    assert [m["status"] for m in rig.history(row.id) if m["role"] == "tool"] == ["error"] * 3
    sent = [m["text"] for m in model.requests[-1].messages if m["role"] == "tool"]
    assert "no tool named" in sent[0] and "JSON object" in sent[1] and "file_path: required" in sent[2]


async def test_reads_see_the_writes_that_come_before_them_in_a_reply(rig, model):
    write = ("write_file", {"file_path": "f", "content": "one"})
    edit = ("edit_file", {"file_path": "f", "old_string": "one", "new_string": "two"})
    read = ("read_file", {"file_path": "f"})
    model.queue(Say(calls=[write, read, read, edit, read]))
    got = rig.results((await rig.turn("go")).id)
    assert [status for status, _ in got] == ["ok"] * 5
    assert "one" in got[1][1] and "one" in got[2][1] and "two" in got[4][1]


async def test_a_read_outside_the_workspace_is_refused_when_nobody_is_asked(rig, model):
    model.queue(Say(calls=[("read_file", {"file_path": "/etc/passwd"})]))
    assert [status for status, _ in rig.results((await rig.turn("go")).id)] == ["denied"]


def test_a_denied_call_does_not_run_and_the_model_hears_why(world, model):
    model.queue(Say(calls=[("execute", {"command": "touch marker"})]))
    thread = world.cli_json("run", "go", code=3)["thread_id"]
    world.cli("deny", world.cli_json("approvals")[0]["id"], "not today")
    world.cli("wait", thread)
    assert results(world, thread) == [("denied", "The user denied this call: not today")]
    assert not (world.workspace / "marker").exists()


@pytest.mark.parametrize("flags", [(), CLAUDE])
def test_broken_streams_are_retried_visibly_and_no_fragment_runs(world, model, flags):
    model.queue(
        Say("Half", [("execute", {"command": "touch marker-of-a-fragment"})], cut=True),
        Fail(429, "Slow down", {"retry-after": "0.1"}),
        Say("Stalls halfway", pings=True),
        "Whole.",
    )
    events = events_of(world, "-sp", "--idle-timeout", 0.5, *flags, "go")
    retries = [event for event in events if event["type"] == "retry"]
    assert [event["attempt"] for event in retries] == [1, 2, 3] and retries[1]["delay"] == 0.1
    assert [event["text"] for event in events if event["type"] == "reply"] == ["Whole."]
    assert not list(world.workspace.iterdir())
    assert len({request.raw for request in model.requests}) == 1


async def test_a_refused_key_fails_at_once_and_names_the_remedy(rig, model):
    model.queue(Fail(401, "bad key"))
    row = await rig.turn("go")
    assert (row.status, len(model.requests)) == ("failed", 1) and "dwcli config set" in row.reason


async def test_a_turn_that_used_up_its_retries_can_be_resumed(rig, model):
    model.queue(*[Fail(500, headers={"retry-after": "0"})] * 4)
    await rig.start(max_retries=1)
    row = await rig.turn("go")
    assert row.status == (await rig.resume(row.id)).status == "failed" and len(model.requests) == 4
    assert (await rig.resume(row.id)).status == "completed" and rig.history(row.id)[-1]["content"] == "ok"


async def test_a_reply_cut_by_the_output_limit_is_asked_for_again_with_a_higher_one(rig, world, model):
    model.queue(Say("cut", [TOUCH], stop="max_tokens"), "Whole.")
    await rig.start(**ON_CLAUDE)
    row = await rig.turn("go")
    assert (row.status, rig.history(row.id)[-1]["content"]) == ("completed", "Whole.")
    assert model.requests[1].body["max_tokens"] > model.requests[0].body["max_tokens"]
    assert not (world.workspace / "marker").exists()


def test_a_thread_goes_on_after_an_unusual_stop(world, model):
    for unusual in (Say("paused", stop="pause_turn"), Say("")):
        model.queue(unusual, "Whole.")
        first = world.cli_json("run", *CLAUDE, "go")
        assert first["text"] == "Whole."
        assert world.cli_json("run", "--thread", first["thread_id"], "more")["text"] == "ok"
    model.queue(Say("a", stop="max_tokens"), Say("b", stop="max_tokens"))
    cut_twice = world.cli_json("run", *CLAUDE, "go", code=3)
    assert cut_twice["text"] == "b" and world.cli_json("resume", cut_twice["thread_id"])["text"] == "ok"


async def test_a_refusal_fails_the_turn_without_running_its_calls_and_the_thread_goes_on(rig, world, model):
    model.queue(Say("No.", [TOUCH], stop="refusal"))
    await rig.start(**ON_CLAUDE)
    row = await rig.turn("go")
    assert row.status == "failed" and "Against policy" in rig.history(row.id)[-1]["content"]
    assert (await rig.turn("more", row.id)).status == "completed"
    assert not (world.workspace / "marker").exists()


async def test_steering_enters_before_the_next_step(rig, model):
    hold = threading.Event()
    model.queue(Say("Working on it", [LS], hold=hold))
    thread = await rig.send("go")
    await until(lambda: model.requests)
    assert (await rig.agent.inbox.send(thread, "turn left", steer=True))["queued"]
    hold.set()
    await rig.idle(thread)
    assert [m["role"] for m in model.requests[1].messages] == ["user", "assistant", "tool", "user"]


async def test_an_interrupt_does_not_wait_for_the_model(rig, model):
    model.queue(Say("Silent from here", hold=threading.Event()))
    thread = await rig.send("go")
    await until(lambda: model.requests)
    async with rig.agent.threads.open(thread) as runner:
        await runner.interrupt()
        assert runner.thread.row.status == "interrupted"


def test_each_request_extends_the_one_before_across_steps_turns_and_restarts(world, model):
    model.queue(Say("a", [LS], thinking="one"), Say("b", thinking="two"), Say("c", [LS], thinking="three"))
    thread = world.cli_json("run", *CLAUDE, "first")["thread_id"]
    world.kill_daemon()
    world.cli("run", "--thread", thread, "second")
    bodies = [request.body for request in model.requests]
    assert len(bodies) == 4 and model.requests[-1].raw.count(b'"signature"') == 3
    for before, after in pairwise(bodies):
        assert after | {"messages": after["messages"][: len(before["messages"])]} == before


def test_a_scripted_agent_gets_a_repository_green(world):
    (world.workspace / "calc.py").write_bytes(b"def add(a, b):\r\n    return a - b\r\n")
    (world.workspace / "test_calc.py").write_text("from calc import add\nassert add(2, 2) == 4\n")
    subprocess.run(["git", "init", "-q"], cwd=world.workspace, env=world.env, check=True)
    test = {"name": "execute", "arguments": {"command": f"{BIN}/python -B test_calc.py"}}
    change = {"file_path": "calc.py", "old_string": "b):\n    return a - b", "new_string": "b):\n    return a + b"}
    script = [{"text": "", "tool_calls": [call]} for call in (test, {"name": "edit_file", "arguments": change}, test)]
    (world.root / "script.json").write_text(json.dumps([*script, {"text": "Green.", "tool_calls": []}]))
    result = world.cli_json("run", "-sp", "--model", "scripted:../script.json", "fix it")
    assert [status for status, _ in results(world, result["thread_id"])] == ["error", "ok", "ok"]
    assert (world.workspace / "calc.py").read_bytes() == b"def add(a, b):\r\n    return a + b\r\n"


async def execute(rig, command, **options):
    rig.world.model.queue(Say(calls=[("execute", {"command": command, **options})]))
    [result] = rig.results((await rig.turn("go")).id)
    return result


def test_background_processes_outlive_their_command_and_end_with_their_agent(world, model):
    commands = [f"{start} 60 & echo $! >> ../pids; echo ok" for start in ("sleep", "setsid sleep")]
    model.queue(Say(calls=[("execute", {"command": command}) for command in commands]))
    assert results(world, world.cli_json("run", "-sp", "go")["thread_id"]) == [("ok", "ok")] * 2
    pids = list(map(int, (world.root / "pids").read_text().split()))
    assert all(map(alive, pids))
    world.dw("--stop", "default")
    assert not any(map(alive, pids))


async def test_a_command_that_reads_its_input_does_not_hang(rig):
    assert await execute(rig, "cat; echo ok") == ("ok", "ok")


async def test_a_command_that_ignores_sigterm_still_times_out(rig):
    _, text = await execute(rig, "trap '' TERM; sleep 60", timeout=0.3)
    assert "timed out" in text


async def test_only_a_bounded_part_of_a_flood_of_output_is_kept(rig):
    _, text = await execute(rig, "head -c 6000000 /dev/zero | tr '\\0' x")
    [spilled] = rig.dir.path.glob("spill/*/*")
    assert len(text) <= 10_000 and str(spilled) in text and spilled.stat().st_size <= 5_000_000
