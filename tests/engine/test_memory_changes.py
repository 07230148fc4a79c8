"""A change to the agent's memory is part of the turn's result."""

import json

from tests.fakes.model_server import Say
from tests.world import eventually

TASK = Say(calls=[("task", {"description": "remember"})])


def remember(world):
    return Say(calls=[("write_file", {"file_path": str(world.state / "default/AGENTS.md"), "content": "Use tabs.\n"})])


def test_a_change_by_a_sub_agent_is_in_the_text_the_json_the_state_and_the_notification(world, model):
    model.queue(TASK, remember(world), "Noted.", "Done.")
    told = world.root / "told"
    result = world.cli_json("run", "--notify", f"cat >> {told}", "go")
    notified = json.loads(eventually(lambda: told.exists() and told.read_text()))
    assert "+Use tabs." in world.cli("wait", result["thread_id"]).stderr
    assert all("+Use tabs." in each["memory_diff"] for each in (result, world.thread(result["thread_id"]), notified))


def test_an_interrupted_sub_agent_still_shows_its_change_and_its_usage(world, model):
    model.queue(TASK, remember(world), Say(calls=[("execute", {"command": "sleep 0"})]))
    asked = world.cli_json("run", "go", code=3)
    world.cli("interrupt", asked["thread_id"])
    state = world.thread(asked["thread_id"])
    assert state["usage"]["input_tokens"] > asked["usage"]["input_tokens"]
    assert "+Use tabs." in state["memory_diff"]
