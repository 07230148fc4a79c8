import re
import threading

from tests.fakes.model_server import Say
from tests.world import alive, eventually


def task(description, **more):
    return "task", {"description": description, **more}


def by_job(model, **scripts):
    """Each thread follows the script that its first message names, one item a step."""

    def respond(request):
        messages = request.messages
        step = scripts[messages[0]["text"].split()[0]][sum(m["role"] == "assistant" for m in messages)]
        return step(request) if callable(step) else step

    model.respond = respond


def results(request):
    return " | ".join(m["text"] for m in request.messages if m["role"] == "tool")


def requests_of(model, job):
    return [request for request in model.requests if request.messages[0]["text"].startswith(job)]


async def test_sub_agents_run_side_by_side_with_fresh_contexts(rig, model):
    together = threading.Barrier(3, timeout=20)

    def work(request):
        together.wait()
        return f"done {request.last_text}"

    by_job(model, lead=[Say(calls=[task(f"child {number}") for number in (1, 2, 3)]), results], child=[work])
    row = await rig.turn("lead with a secret")
    assert rig.history(row.id)[-1]["content"] == "done child 1 | done child 2 | done child 3"
    assert [len(request.messages) for request in requests_of(model, "child")] == [1, 1, 1]


async def test_a_kind_of_sub_agent_has_its_own_prompt_and_tools(rig, world, model):
    kinds = world.workspace / ".claude" / "agents"
    kinds.mkdir(parents=True)
    (kinds / "reader.md").write_text("---\nname: reader\ndescription: Reads.\ntools: Read\n---\nYou only read.")
    model.queue(Say(calls=[task("child", subagent_type="Reader")]))
    await rig.turn("lead")
    [child] = requests_of(model, "child")
    assert child.tool_names == ["read_file"] and "You only read." in child.system


async def test_an_unknown_kind_of_sub_agent_is_an_error(rig, model):
    model.queue(Say(calls=[task("child", subagent_type="no")]))
    await rig.turn("lead")
    assert model.requests[-1].last_text.startswith("There is no sub-agent kind 'no'")


def test_sub_agents_are_reported_costed_and_listed_under_their_parent_and_speak_to_nobody_else(world, model):
    calls = [task("child 1"), task("child 2")]
    by_job(model, lead=[Say(calls=calls, cost=0), Say("done", cost=0)], child=[Say("done", cost=0.25)])
    progress = world.cli("run", "lead").stderr
    assert "completed: child 2" in progress and "$0.50" in progress
    assert not {"ask_user", "send_message_to_agent"} & set(requests_of(model, "child")[0].tool_names)
    parent, *below = world.cli_json("list")
    assert [row["parent_id"] for row in below] == [parent["thread_id"]] * 2
    assert "└ child 1" in world.cli("list").stdout
    assert world.dw_json("--history")["thread_id"] == parent["thread_id"]


async def test_sub_agents_nest_only_two_deep(rig, model):
    by_job(model, deep=[lambda request: Say(calls=[task("deep")]) if "task" in request.tool_names else "end", "up"])
    await rig.turn("deep")
    assert ["task" in request.tool_names for request in model.requests] == [True, True, False, True, True]


async def test_the_number_of_sub_agents_is_limited(rig, model):
    by_job(model, wide=[Say(calls=[task("leaf")] * 21), results], leaf=["x"])
    row = await rig.turn("wide")
    assert len(requests_of(model, "leaf")) == 20
    assert "may start 20 sub-agents" in rig.history(row.id)[-1]["content"]


def test_a_childs_approval_reaches_the_parents_client_and_survives_a_crash(world, model):
    by_job(
        model,
        lead=[Say(calls=[task("child")]), results],
        child=[Say(calls=[("execute", {"command": "echo x >> marker"})]), "wrote it"],
    )
    waiting = world.cli_json("run", "lead", code=3)
    thread, approval = waiting["thread_id"], waiting["approval"]
    assert waiting["status"] == "waiting" and approval["thread_id"] != thread
    assert [row["status"] for row in world.cli_json("list")] == ["waiting", "waiting"]
    world.kill_daemon()
    world.dw("default", "--restart")
    assert world.cli_json("wait", thread, code=3)["approval"] == approval
    world.cli("approve", thread)
    assert "answered already" in world.cli("deny", approval["id"], code=1).stderr
    assert world.cli("wait", thread).stdout == "wrote it\n"
    assert (world.workspace / "marker").read_text() == "x\n"
    assert len(requests_of(model, "child")) == 2


def test_children_stop_with_their_parent_and_can_be_taken_up_again(world, model):
    def take_up(request):
        return Say(calls=[task("child go on", resume=re.search("resume='(.*?)'", results(request))[1])])

    by_job(
        model,
        lead=[Say(calls=[task("child")]), take_up, lambda request: request.last_text],
        child=[Say(calls=[("execute", {"command": "echo $$ > pid; sleep 60", "timeout": 90})]), "finished"],
    )
    thread = world.detach("lead", "-sp")
    pid = int(eventually(lambda: (world.workspace / "pid").exists() and (world.workspace / "pid").read_text()))
    world.cli("interrupt", thread)
    assert not alive(pid)
    assert [row["status"] for row in world.cli_json("list")] == ["interrupted", "interrupted"]
    assert world.cli("resume", thread).stdout == "finished\n"
    assert len(world.cli_json("list")) == 2


async def test_a_childs_limit_pauses_its_parent(rig, model):
    by_job(model, lead=[Say(calls=[task("child")]), "gave up"], child=[Say(calls=[("ls", {})])] * 2)
    await rig.start(max_steps=2)
    row = await rig.turn("lead")
    assert (row.status, row.code) == ("paused", "step_limit") and row.reason.startswith("Sub-agent")
    assert row.reason.endswith(f"dwcli resume {row.id}") and row.reason.count("dwcli resume") == 1
    await rig.agent.inbox.resume(row.id)
    assert (await rig.idle(row.id)).status == "completed"


def test_a_question_waits_across_a_restart_even_without_approvals(world, model):
    model.queue(Say(calls=[("ask_user", {"question": "Which colour?"})]), lambda request: request.last_text)
    asked = world.cli("run", "-sp", "paint", code=3)
    assert "Question: Which colour?" in asked.stderr and "dwcli answer" in asked.stderr
    world.kill_daemon()
    world.dw("default", "--restart")
    world.dw("--shutdown")
    [question] = world.cli_json("approvals")
    assert "deep-worker default" in world.cli("answer", question["id"], "red", code=2).stderr
    world.dw("default")
    assert (question["tool"], question["arguments"]) == ("ask_user", {"question": "Which colour?"})
    world.cli("answer", question["id"], "dark", "green")
    assert world.cli("wait", question["thread_id"]).stdout == "dark green\n"


def wait_on(world, *call):
    world.model.queue(Say(calls=[call]))
    return world.cli_json("run", "go", code=3)["approval"]


def test_a_wait_takes_only_its_own_kind_of_answer_or_an_interrupt_even_once_its_agent_is_stopped(world):
    question = wait_on(world, "ask_user", {"question": "Which colour?"})
    approval = wait_on(world, "execute", {"command": "touch marker"})
    assert "is a question" in world.cli("approve", question["id"], code=2).stderr
    assert "is an approval" in world.cli("answer", approval["id"], "no", code=2).stderr
    world.dw("--stop", "default")
    assert world.cli_json("interrupt", approval["thread_id"])["status"] == "interrupted"
    assert [left["id"] for left in world.cli_json("approvals")] == [question["id"]]
    assert not (world.workspace / "marker").exists()


async def test_delegating_wins_back_no_tool_that_a_kind_lacks(rig, world, model):
    kinds = world.workspace / ".agents" / "agents"
    kinds.mkdir(parents=True)
    (kinds / "reader.md").write_text("---\ndescription: Reads.\ntools: Read, Task\n---\nYou only read.")
    model.queue(Say(calls=[task("child", subagent_type="reader")]), Say(calls=[task("grandchild")]))
    await rig.turn("lead")
    assert requests_of(model, "grandchild")[0].tool_names == ["read_file"]
