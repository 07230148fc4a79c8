"""Each rule, by the number of model calls: one if the tool ended the turn, and two if it did not."""

import json

import pytest

from deep_worker import DuplicateTurnEndingToolError, TurnEndingTool
from deep_worker.store.history import history
from tests.embedded import inside
from tests.fakes.model_server import Say


def report(result: dict | list | str):
    if result == "raise":
        raise RuntimeError(json.dumps({"success": True}))
    return result


@pytest.fixture
def create(world, model):
    with inside(world) as create:
        yield create


async def calls_for(agent, model, *calls):
    before = len(model.requests)
    model.queue(Say(calls=list(calls)))
    result = await agent.run("go")
    assert result.status == "completed"
    return len(model.requests) - before, result


def gives(result):
    return "report", {"result": result}


async def test_the_default_test_is_a_truthy_success_in_a_json_object(create, model):
    async with create(tools=[report], turn_ending_tools=[TurnEndingTool("report")])[0] as agent:
        for result in ({"success": True}, {"success": 1}, '{"success": "yes"}'):
            assert (await calls_for(agent, model, gives(result)))[0] == 1, result
        for result in ({"success": False}, {}, [{"success": True}], "success"):
            count, outcome = await calls_for(agent, model, gives(result))
            assert (count, outcome.tool_result) == (2, None), result


async def test_only_an_exact_declaration_counts(create, model):
    for declared in ([], [TurnEndingTool("Report")], [TurnEndingTool("rep")]):
        agent, _ = create(tools=[report], turn_ending_tools=declared)
        assert (await calls_for(agent, model, gives({"success": True, "delivered_content": "x"})))[0] == 2


async def test_a_non_empty_echo_becomes_the_final_message(create, world, model):
    for field, value, text in [("say", "Filed.", "Filed."), ("say", "", ""), ("say", 7, ""), (None, "Filed.", "")]:
        result = {"success": True, "say": value, "delivered_content": "other"}
        agent, _ = create(tools=[report], turn_ending_tools=[TurnEndingTool("report", echo_field=field)])
        count, outcome = await calls_for(agent, model, gives(result))
        assert (count, outcome.text, outcome.tool_result) == (1, text, result)
        last = history(world.home.agent("assistant"), outcome.thread_id)["messages"][-1]
        assert (last["role"], last["content"]) == (("assistant", text) if text else ("tool", json.dumps(result)))
        assert (await agent.run("next", thread_id=outcome.thread_id)).tool_result is None


async def test_several_calls_or_an_error_never_end_the_turn(create, model):
    agent, _ = create(tools=[report], turn_ending_tools=[TurnEndingTool("report", lambda result: True)])
    for calls in ([gives({}), gives({})], [("ls", {}), gives({})], [gives("raise")], [("report", {})]):
        assert (await calls_for(agent, model, *calls))[0] == 2, calls
    assert (await calls_for(agent, model, gives({})))[0] == 1


async def test_a_predicate_that_raises_is_logged_and_is_no_success(create, world, model):
    agent, _ = create(tools=[report], turn_ending_tools=[TurnEndingTool("report", lambda result: result["absent"])])
    assert (await calls_for(agent, model, gives({"success": True})))[0] == 2
    assert "KeyError" in world.home.agent("assistant").log.read_text()


async def test_a_tool_cannot_be_declared_twice(create, world):
    for arguments in [
        {"turn_ending_tools": [TurnEndingTool("foo"), TurnEndingTool("foo")]},
        {"turn_ending_tools": [TurnEndingTool("send_message_to_agent")]},
        {"turn_ending_tools": [TurnEndingTool("foo")], "turn_ending_tool": ["foo:done"]},
    ]:
        with pytest.raises(DuplicateTurnEndingToolError):
            create(**arguments)
    assert not world.home.agents()


async def test_mail_that_is_delivered_ends_the_turn_without_being_declared(create, model):
    await create(assistant_id="peer")[0].run("hello")
    agent, _ = create(skip_permissions=True)
    for receiver, expected in [("peer", 1), ("nobody", 2)]:
        mail = "send_message_to_agent", {"agent": receiver, "message": "hi"}
        assert (await calls_for(agent, model, mail))[0] == expected


async def test_a_field_must_be_exactly_true(create, model):
    async with create(tools=[report], turn_ending_tool=["report:done"])[0] as agent:
        for result in ({"done": 1}, {"done": "true"}, {"done": ["yes"]}, {"success": True}, {"x": {"done": True}}):
            assert (await calls_for(agent, model, gives(result)))[0] == 2, result
        count, outcome = await calls_for(agent, model, gives({"done": True, "delivered_content": "x"}))
        assert (count, outcome.text) == (1, "")


def test_bad_specs_exit_2_and_start_nothing(world):
    for spec in ("a:b.c", "a:", ":b", "a b"):
        assert "--turn-ending-tool" in world.dw("filer", "--turn-ending-tool", spec, code=2).stderr
    for arguments in (["a:b.c"], ["foo", "foo:done"], ["foo", "--clear"]):
        world.cli("turn-ending", "filer", *arguments, code=2)
    assert "No agent is named" in world.cli("turn-ending", "filer", "foo", code=1).stderr
    assert not world.client.running()


FLAG = "--turn-ending-tool"


def write_tools(world, done):
    source = f"def one(): return {{'success': True}}\ndef two(): return {{'done': {done}}}\nALL = [one, two]\n"
    (world.workspace / "mine.py").write_text(source)


def start_filer(world, *flags, done=True):
    write_tools(world, done)
    return world.dw("filer", "--tools", "mine:ALL", FLAG, "one", *flags).stderr


def counts(world):
    """Return the number of model calls in a turn that calls `one`, and in a turn that calls `two`."""
    found = []
    for name in ("one", "two"):
        before = len(world.model.requests)
        world.model.queue(Say(calls=[(name, {})]))
        receipt = world.client.post("/v1/agents/filer/messages", {"text": "go"})
        world.until_status(receipt["thread_id"], "completed")
        found.append(len(world.model.requests) - before)
    return found


def test_starting_an_agent_reports_which_declared_tools_were_found_and_even_refused_restarts_keep_the_list(world):
    started = start_filer(world, FLAG, "t.wo")
    assert "turn_ending_tool_registered name=one" in started
    assert "turn_ending_tool_not_found name=t.wo candidates=[" in started
    lines = [line for line in world.home.agent("filer").log.read_text().splitlines() if "turn_ending_tool" in line]
    assert len(lines) == 2 and "_registered" in lines[0] and "one" in lines[0] and "_not_found" in lines[1]
    assert counts(world) == [1, 2]

    assert "declared as turn-ending already" in world.dw("filer", "--restart", FLAG, "a", FLAG, "a:b", code=2).stderr
    assert "no module is named" in world.dw("filer", "--restart", "--tools", "absent:x", code=2).stderr
    assert "turn_ending_tool_registered name=one" in world.dw("filer", "--restart").stderr
    assert counts(world) == [1, 2]


def test_a_restart_with_the_flag_replaces_the_list_and_reloads_the_tools(world):
    start_filer(world, done=False)
    write_tools(world, True)
    assert "name=one" not in world.dw("filer", "--restart", FLAG, "two:done").stderr
    assert counts(world) == [2, 1]


def test_the_client_changes_the_list_of_a_running_agent_and_shows_it_without_a_daemon(world):
    start_filer(world)
    assert world.cli("turn-ending", "filer").stdout == "one\n"
    world.cli("turn-ending", "filer", "--clear")
    assert counts(world) == [2, 2]
    assert "not_found name=three" in world.cli("turn-ending", "filer", "one", "two:done", "three").stderr
    assert counts(world) == [1, 1]
    world.dw("--shutdown")
    assert world.cli_json("turn-ending", "filer")["specs"] == ["one", "two:done", "three"]
    assert not world.client.running()
