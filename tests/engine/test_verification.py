"""`--verify` and `--require-tool`: a turn completes only once the user's checks hold."""

import pytest

from deep_worker.config.settings import Settings
from tests.fakes.model_server import Say
from tests.world import alive, eventually

MEND = Say(calls=[("write_file", {"file_path": "done", "content": "x"})])
TOOLS = 'def file_it() -> dict:\n    """File it."""\n    return {"success": True}\n'


def test_a_failure_goes_back_and_the_result_carries_the_evidence(world, model):
    model.queue("All good.", MEND, "Now it is.")
    done = world.cli_json("run", "--verify", "ls done", "--verify", "echo fine", "--deny", "execute", "go")
    assert (done["status"], done["text"]) == ("completed", "Now it is.")
    assert "$ ls done" in model.requests[1].last_text and "No such file" in model.requests[1].last_text
    evidence = done["verification"]
    assert (evidence["passed"], evidence["rounds"]) == (True, 2)
    assert [(check["exit_code"], check["output"]) for check in evidence["checks"]] == [(0, "done"), (0, "fine")]


def test_the_turn_fails_when_the_tries_are_used_up_and_a_resume_gives_more(world, model):
    failed = world.cli_json("run", "--verify", "test -e done", "--verify-tries", 2, "go", code=1)
    assert (failed["code"], len(model.requests), failed["verification"]["passed"]) == ("verify_failed", 3, False)
    model.queue(MEND)
    assert "verified" in world.cli("resume", failed["thread_id"]).stderr


async def test_a_check_has_its_own_time_out_and_no_key(rig):
    await rig.start(verify=["sleep 0.2; env", "sleep 30"], verify_tries=0, verify_timeout=1, max_command_timeout=0.01)
    first, second = (await rig.turn("go")).turn.verification["checks"]
    assert first["exit_code"] == 0 and "API_KEY" not in first["output"]
    assert second["exit_code"] is None and "--verify-timeout" in second["output"]


async def test_a_sub_agent_is_not_checked(rig, model, world):
    model.queue(Say(calls=[("task", {"description": "part"})]))
    await rig.start(verify=["echo ran >> log"])
    assert (await rig.turn("go")).status == "completed" and (world.workspace / "log").read_text() == "ran\n"


def test_a_check_that_a_crash_cut_off_is_ended_and_runs_again(world, model):
    pid = world.workspace / "pid"
    thread = world.detach("go", "--verify", "test -s pid || { echo $$ > pid; sleep 60; }")
    eventually(lambda: pid.exists() and pid.read_text())
    world.kill_daemon()
    assert world.cli_json("wait", thread)["verification"]["passed"] and len(model.requests) == 1
    assert not alive(int(pid.read_text()))


async def test_a_turn_that_a_tool_ends_is_checked_and_the_tool_can_be_required(rig, world, model):
    (world.workspace / "filing.py").write_text(TOOLS)
    file_it = Say(calls=[("file_it", {})])
    model.queue("Just words.", file_it, MEND, file_it)
    await rig.start(tools=["filing:file_it"], turn_ending_tool=["file_it"], require_tool=True, verify=["test -e done"])
    row = await rig.turn("go")
    assert (row.status, row.turn.tool_result, len(model.requests)) == ("completed", {"success": True}, 4)
    assert "call of file_it" in model.requests[1].last_text and "check fails" in model.requests[2].last_text
    assert (await rig.turn("only words")).code == "tool_required"


@pytest.mark.parametrize(
    "flags, limit", [({}, 50), ({"verify": ["x"]}, 0), ({"budget": 1}, 0), ({"verify": ["x"], "max_steps": 9}, 9)]
)
def test_a_check_or_a_budget_lifts_the_default_step_limit(flags, limit):
    assert Settings(flags).max_steps == limit


def test_a_mistyped_check_fails_at_once_can_be_corrected_and_only_a_declared_tool_can_be_required(world, model):
    failed = world.cli_json("run", "--verify", "cd . && CI=1 pytets -q", "go", code=1)
    assert (failed["code"], len(model.requests)) == ("verify_failed", 1)
    assert "the program pytets was not found" in str(failed)
    assert "verified" in world.cli("resume", failed["thread_id"], "--verify", "true").stderr
    assert "--turn-ending-tool" in world.cli("run", "--require-tool", "go", code=2).stderr


@pytest.mark.parametrize(
    ("command", "rounds"),
    [("./new.sh", 2), ("{top}/new.sh", 2), ("bash new.sh", 2), ("sh calls.sh", 2), ("/no/such/program", 1)],
)
async def test_a_missing_program_goes_back_only_if_the_agent_may_make_it(rig, world, command, rounds):
    (world.workspace / "calls.sh").write_text("no-such-program\n")
    await rig.start(verify=[command.format(top=world.workspace)], verify_tries=1)
    evidence = (await rig.turn("go")).turn.verification
    assert (evidence["checks"][0]["exit_code"], evidence["rounds"]) == (127, rounds)
