"""A turn does not end while its model waits for a background job."""

import json

import pytest

from tests.fakes.model_server import Say
from tests.inprocess import until
from tests.world import eventually

BUILD = "until [ -e go ]; do sleep 0.02; done; echo broken; exit 7"


def job(command=BUILD, **more):
    return Say(calls=[("execute", {"command": command, "background": True, **more})])


def echo(request):
    return request.last_text


def until_waiting(world, id):
    state = eventually(lambda: (state := world.thread(id))["reason"] + state["status"] != "running" and state)
    assert (state["status"], state["code"]) == ("running", "jobs")
    return state


def outcome(world, id):
    (world.workspace / "go").touch()
    return world.cli_json("wait", id)["text"]


async def answer(rig, text):
    row = await ended(rig, await rig.send(text))
    assert row.status == "completed"
    return rig.history(row.id)[-1]["content"]


async def ended(rig, id):
    async with rig.agent.threads.open(id) as runner:
        await until(lambda: runner.thread.row.steps and not runner.thread.row.unfinished)
        return runner.thread.row


@pytest.fixture
def waiting(world, model):
    model.queue(job(), "I will wait.")
    model.respond = echo
    id = world.detach("build", "-sp")
    until_waiting(world, id)
    return id


def test_run_and_the_notification_give_only_the_answer_after_the_job(world, model):
    model.queue(job("sleep 0.3; exit 7"), "I will wait.", echo)
    told = world.root / "told"
    assert "exit code 7" in world.cli("run", "-sp", "--notify", f"cat >> {told}", "build").stdout
    assert "exit code 7" in json.loads(eventually(lambda: told.exists() and told.read_text()))["text"]


async def test_a_sub_agent_reports_after_its_job(rig, model):
    model.queue(Say(calls=[("task", {"description": "build"})]), job("sleep 0.3; exit 7"), "I will wait.", echo, echo)
    assert "exit code 7" in await answer(rig, "delegate")


def test_crashes_during_the_wait_are_no_crash_loop(world, waiting):
    for _ in range(3):
        cursor = world.thread(waiting)["cursor"]
        world.kill_daemon()
        world.client.ensure_daemon()
        eventually(lambda cursor=cursor: world.thread(waiting)["cursor"] >= cursor + 2)
    assert "exit code 7" in outcome(world, waiting)


async def test_a_server_does_not_hold_the_turn(rig, model):
    model.queue(job(server=True), echo)
    assert "as a server" in await answer(rig, "serve")


def test_the_reason_names_the_job_and_new_input_is_taken_at_once_while_the_wait_goes_on(world, waiting):
    assert "until [ -e go ]" in world.thread(waiting)["reason"]
    _, receipt = world.http("POST", "/v1/agents/default/messages", {"text": "How goes it?", "thread_id": waiting})
    eventually(lambda: world.thread(waiting)["text"] == "How goes it?")
    assert not receipt["queued"] and until_waiting(world, waiting)
    assert "exit code 7" in outcome(world, waiting)


def test_an_interrupt_leaves_the_job_and_resume_waits_for_it_again(world, waiting):
    world.cli("interrupt", waiting)
    assert world.thread(waiting)["status"] == "interrupted"
    (world.workspace / "go").touch()
    assert "exit code 7" in world.cli_json("resume", waiting)["text"]


def test_a_job_that_was_stopped_with_its_agent_is_told_on_resume(world, waiting):
    world.dw("--stop", "default")
    assert "was stopped" in world.cli_json("resume", waiting)["text"]


async def test_a_job_that_the_model_stops_holds_the_turn_no_longer(rig, model):
    model.queue(job(), "I will wait.")
    async with (await rig.start()).threads.open(id := await rig.send("build")) as runner:
        await until(lambda: runner.thread.row.code == "jobs")
        job_id = runner.thread.row.reason.split()[3]
    model.queue(Say(calls=[("jobs", {"id": job_id, "stop": True})]), "Stopped.")
    await rig.send("Stop it.", id)
    assert (await ended(rig, id)).status == "completed" and rig.history(id)[-1]["content"] == "Stopped."


async def test_the_step_limit_pauses_a_turn_whose_job_has_ended(rig, model):
    model.queue(job("sleep 0.3"), "I will wait.")
    await rig.start(max_steps=2)
    assert (await ended(rig, await rig.send("build"))).code == "step_limit"


def test_a_turn_ending_tool_does_not_end_the_turn_before_the_job(world, model):
    (world.workspace / "verdict.py").write_text('def passed():\n    """Pass."""\n    return {"success": True}\n')
    model.queue(job(), Say(calls=[("passed", {})]), "I will wait.", echo)
    id = world.detach("build", "-sp", "--tools", "verdict.py:passed", "--turn-ending-tool", "passed")
    assert until_waiting(world, id)["tool_result"] is None
    assert "exit code 7" in outcome(world, id)
