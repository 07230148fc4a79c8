"""Approvals that settle down, --unattended and --plan."""

import subprocess
from dataclasses import replace

from deep_worker.log.entries import Answer, Started
from tests.fakes.model_server import Say
from tests.safety.test_permissions import answer, execute, pending, results, task
from tests.tools.mcp.servers import plain, write_servers

WRITE = ("write_file", {"file_path": "new", "content": "x"})
PLAN = Say(calls=[("propose_plan", {"plan": "1. Write the file."})])
SMALL_FIX = [
    "git status",
    "ls",
    "sh check.sh 2>&1 | tail -20",
    "grep -rn add .",
    "sh check.sh add",
    "sh check.sh 2>&1 | tail -20",
    "git diff",
]


def test_a_small_fix_takes_one_approval(world, model):
    (world.workspace / "check.sh").write_text("echo add passed")
    subprocess.run(["git", "init", "-q"], cwd=world.workspace, env=world.env, check=True)
    model.queue(*map(execute, SMALL_FIX), "Done.")
    asked = world.cli("run", "go", code=3)
    assert "Always would allow: execute(sh check.sh)\n  Similar would allow: execute(sh check.sh *)" in asked.stderr
    [approval] = pending(world)
    assert world.cli_json("approve", approval["id"], "--similar")["saved_rules"] == ["execute(sh check.sh *)"]
    assert world.until_status(approval["thread_id"], "completed")["denied"] == []
    said = results(model.requests[-1])
    assert "check.sh" in said[0] and said[4] == said[5] == "add passed"


def test_an_unattended_turn_goes_on_and_lists_what_was_denied(world, model):
    question = Say(calls=[("ask_user", {"question": "Which?"})])
    work = [execute("pytest -q", "pytest -q", "touch ok | tail"), question, task("child"), execute("touch no"), "No."]
    model.queue(*work, execute("touch never"), "Done.")
    rules = ("--allow", "execute(touch ok)", "--deny", "execute(touch never)")
    result = world.cli_json("run", "--unattended", *rules, "go")
    assert [
        (each["subject"], each["allow"], each["thread_id"] == result["thread_id"]) for each in result["denied"]
    ] == [
        ("pytest -q", ["execute(pytest *)"], True),
        ("Which?", [], True),
        ("touch no", ["execute(touch no)"], False),
        ("touch never", [], True),
    ]
    assert result["denied"][-1]["reason"] == "The user's rule execute(touch never) denies this call."
    assert model.requests[-1].last_text.endswith("Do not try to get round it.")
    assert [path.name for path in world.workspace.iterdir()] == ["ok"]
    assert all("execute(touch ok)" in model.requests[number].system for number in (0, 3))
    assert "nobody is here" in results(model.requests[1])[0]
    assert "--allow 'execute(pytest *)' --allow 'execute(touch no)'" in world.cli("wait", result["thread_id"]).stderr


def test_plan_mode_changes_nothing_until_the_plan_is_accepted_even_across_a_crash(world, model):
    servers = write_servers(world.root / "mcp.json", s=plain())
    mail = ("send_message_to_agent", {"agent": "other", "message": "Write it."})
    job = ("execute", {"command": "ls", "background": True})
    tries = Say(calls=[WRITE, mail, job, ("s__environ", {}), ("execute", {"command": "touch new"})])
    model.queue(tries, execute("echo looked"), task("child"), Say(calls=[WRITE]), "Could not.", PLAN)
    thread = world.detach("go", "--plan", "-sp", "--allow", "*", "--mcp-config", servers)
    [first] = pending(world)
    assert first["always"] == [] and "propose_plan" not in model.requests[3].tool_names
    refused = results(model.requests[1]) + results(model.requests[4])
    assert len(refused) == 6 and all("in plan mode" in text for text in refused), refused
    assert results(model.requests[2])[-1] == "looked"

    model.queue(Say(calls=[WRITE]), PLAN)
    answer(world, first, approve=False, text="Shorter.")
    [second] = pending(world)
    world.kill_daemon()
    assert not (world.workspace / "new").exists()
    model.queue(Say(calls=[WRITE]), "Done.")
    world.cli("approve", second["id"])
    world.until_status(thread, "completed")
    assert (world.workspace / "new").exists() and "Plan mode" not in model.requests[-1].system


async def test_a_crash_just_after_plan_mode_ends_loses_no_acceptance(rig, model):
    model.queue(PLAN, "Done.")
    agent = await rig.start(plan=True)
    id = (await agent.inbox.send("new", "go"))["thread_id"]
    async with agent.threads.open(id) as runner:
        thread = runner.thread
        await thread.wait_until(lambda: thread.step and thread.step.asks)
        await runner.suspend()
        await thread.commit(Answer(thread.step.asks[0].id, True), Started(0, repeatable=True))
        await thread.change_settings(replace(thread.settings, flags={"plan": False}))
    await rig.start()
    assert (await rig.idle(id)).status == "completed"
    assert "accepted the plan" in results(model.requests[-1])[0]


async def test_nobody_accepts_an_unattended_plan(rig, model):
    model.queue(PLAN, Say(calls=[WRITE]), "The plan is this.")
    await rig.start(plan=True, unattended=True)
    row = await rig.turn("go")
    assert [each["tool"] for each in row.turn.denied] == ["propose_plan", "write_file"]
    assert row.status == "completed" and not (rig.world.workspace / "new").exists()
