import json

from deep_worker.agent import notifier
from tests.fakes.model_server import Fail, Say
from tests.world import alive, eventually

TOUCH = Say(calls=[("execute", {"command": "touch made"})])


def told(path, count):
    eventually(lambda: path.exists() and path.read_text().count("\n") >= count)
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_each_kind_of_event_reaches_the_command_once_and_in_order(world, model):
    path, script = world.root / "told", world.workspace / "tell me"
    script.write_text(f"#!/bin/sh\ncat >> {path}; env > {world.root}/env; pwd > {world.root}/cwd\n")
    script.chmod(0o755)
    world.dw("a", "--notify", "./'tell me'", "--max-steps", 3)

    hostile = f"$(touch {world.root}/ran) `id` \"' {world.env['ANTHROPIC_API_KEY']}"
    model.queue(Say(calls=[("task", {"description": "make it"})]), TOUCH, "made", hostile)
    parent = world.detach("delegate", "--agent", "a")
    (asked,) = told(path, 1)
    assert (asked["event"], asked["thread_id"], asked["approval"]["tool"]) == ("approval", parent, "execute")
    world.cli("approve", asked["approval"]["id"])
    done = told(path, 2)[1]
    assert (done["agent"], done["thread_id"], done["title"], done["steps"]) == ("a", parent, "delegate", 2)
    assert done["text"].startswith("$(touch") and not (world.root / "ran").exists()

    model.queue(Fail(400, "no such model"), *[Say(calls=[("ls", {"path": "."})])] * 3)
    world.cli("run", "--agent", "a", "fail", code=1)
    world.cli("run", "--agent", "a", "pause", code=3)
    model.queue(Say(calls=[("ask_user", {"question": "Which?"})]))
    world.cli("interrupt", world.cli_json("run", "--agent", "a", "ask", code=3)["thread_id"])
    world.dw("--shutdown")
    events = told(path, 6)
    assert [e["event"] for e in events] == ["approval", "completed", "failed", "paused", "question", "interrupted"]
    assert "no such model" in events[2]["reason"] and events[3]["code"] == "step_limit"
    assert world.env["ANTHROPIC_API_KEY"] not in path.read_text() + (world.root / "env").read_text()
    assert (world.root / "cwd").read_text().strip() == str(world.state)


async def test_a_command_that_fails_or_hangs_holds_nothing_up(rig, world, model, monkeypatch):
    monkeypatch.setattr(notifier, "TIMEOUT_SECONDS", 0.5)
    pid = world.root / "pid"
    for command in ("exit 7", f"sleep 900 & echo $! > {pid}; wait"):
        world.write_config(notifyCommand=command)
        model.queue(Say("more than a pipe holds " * 5000, chunk=50_000))
        assert (await rig.turn("go")).status == "completed"
    await rig.agent.stop("done")
    errors = [line["error"] for line in map(json.loads, rig.dir.log.read_text().splitlines()) if "error" in line]
    assert "exited with 7" in errors[0] and "ended after 0.5 s" in errors[1]
    eventually(lambda: not alive(int(pid.read_text())))


async def test_a_config_that_breaks_in_mid_turn_is_told(rig, world, model):
    def break_it(request):
        world.home.config.write_text("{")
        return TOUCH

    world.write_config(notifyCommand=f"cat >> {world.root}/told")
    model.queue(break_it)
    await rig.turn("go")
    await rig.agent.stop("done")
    assert "config.json" in told(world.root / "told", 1)[0]["reason"]
