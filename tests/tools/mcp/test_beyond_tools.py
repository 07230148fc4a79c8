"""Questions, prompts, resources, roots and instructions, through the engine and a real server process."""

import asyncio
import json
import sys

import pytest

from deep_worker.errors import Refused
from deep_worker.execution.processes import end_processes
from deep_worker.log.entries import Answer, Ask, Result
from deep_worker.log.views import approvals
from deep_worker.tools.mcp.callers import Callers
from tests.fakes.model_server import Say
from tests.tools.mcp.servers import HERE, until, write_servers

SHOP = {"command": sys.executable, "args": ["-S", str(HERE / "asking_server.py")]}
ORDER = Say(calls=[("shop__order", {})])


async def start(rig, **flags):
    return await rig.start(mcp_config=[write_servers(rig.world.root / "servers.json", shop=SHOP)], **flags)


def results(rig, thread_id):
    return sorted((e for e in rig.entries(thread_id) if isinstance(e, Result)), key=lambda result: result.index)


def sent(text):
    """Return what the server got from us. The line after it names the files that the call changed."""
    return json.loads(text.splitlines()[0])


async def question(rig, thread_id):
    async with rig.agent.threads.open(thread_id) as runner:
        await until(lambda: runner.thread.row.status == "waiting")
        return runner, approvals("rig", thread_id, runner.thread.step)[0]


async def test_a_question_is_checked_and_stops_the_clock(rig, model):
    agent = await start(rig, mcp_timeout=1)
    model.queue(ORDER, "Done.")
    id = (await agent.inbox.send("new", "go"))["thread_id"]
    runner, asked = await question(rig, id)
    assert asked["question"] and asked["arguments"]["question"].startswith("The MCP server shop asks: Which?")
    await asyncio.sleep(1.1)
    for answer, following in [("0", "less than the minimum"), (" 4 ", "colour")]:
        await runner.answer(asked["id"], True, answer)
        runner, asked = await question(rig, id)
        assert following in asked["arguments"]["question"]
    assert asked["arguments"]["options"] == ["red", "blue", "Keep the default"]
    await runner.answer(asked["id"], True, "3")
    assert (await rig.idle(id)).status == "completed"
    assert sent(results(rig, id)[0].text) == {"action": "accept", "content": {"size": 4, "colour": "blue"}}


@pytest.mark.parametrize("lost", ["daemon", "server"])
async def test_a_lost_call_takes_its_question_along_and_is_not_sent_again(rig, model, lost):
    agent = await start(rig)
    model.queue(ORDER, "Done.")
    id = (await agent.inbox.send("new", "go"))["thread_id"]
    await question(rig, id)
    hub = await agent.toolbox.hub(agent.settings.current())
    await (rig.start() if lost == "daemon" else end_processes(hub.tools[0].link._endpoint.tag))
    assert (await rig.idle(id)).status == "completed"
    assert [type(entry) for entry in rig.entries(id) if isinstance(entry, Ask | Answer)] == [Ask, Answer]
    assert results(rig, id)[0].status == ("unknown" if lost == "daemon" else "error")
    assert (rig.world.workspace / "calls").read_text() == "order\n"


async def test_nobody_is_asked_when_unattended(rig, model):
    await start(rig, unattended=True)
    model.queue(ORDER, "Done.")
    row = await rig.turn("go")
    assert '"decline"' in (text := results(rig, row.id)[0].text) and "nobody is here" in text
    assert "The MCP server shop asks" in row.turn.denied[0]["subject"]


async def test_a_question_that_could_be_for_either_call_is_cancelled():
    callers = Callers("shop")

    async def call():
        async with asyncio.timeout(30) as clock:
            with callers.calling(object(), clock):
                await asyncio.Event().wait()

    calls = [asyncio.create_task(call()) for _ in range(2)]
    await asyncio.sleep(0)
    assert await callers.elicit({"message": "Delete it?"}) == {"action": "cancel"}
    for task in calls:
        task.cancel()


async def test_prompts_resources_roots_and_instructions(rig, model):
    agent = await start(rig)
    calls = [("shop__roots", {}), ("shop__list_resources", {}), ("shop__read_resource", {"uri": "shop://stock"})]
    model.queue(Say(calls=calls), "Done.")
    roots, listed, read = (result.text for result in results(rig, (await rig.turn("go")).id))
    assert sent(roots)["roots"][0]["uri"] == rig.world.workspace.as_uri()
    assert (listed, read) == ("shop://stock: stock", "[shop://stock]\nNine hats.")
    first = model.requests[0]
    assert "shop__order" in first.tool_names and "shop__read_resource" not in first.tool_names
    assert "> Order in even sizes." in str(first.body) and "read_resource" in str(first.body)

    hub = await agent.toolbox.hub(agent.settings.current())
    who = {"name": "who", "description": "", "required": True}
    assert await hub.list_prompts() == [{"server": "shop", "name": "greet", "description": "", "arguments": [who]}]
    assert await hub.get_prompt("shop", "greet", {"who": "all"}) == "Greet all."
    with pytest.raises(Refused, match="The MCP server shop failed"):
        await hub.get_prompt("shop", "greet", {})


@pytest.mark.parametrize("flags", [{"deny": ["mcp__shop"]}, {"skip_permissions": False, "unattended": True}], ids=str)
async def test_resources_are_under_the_rules(rig, model, flags):
    await start(rig, **flags)
    model.queue(Say(calls=[("shop__read_resource", {"uri": "shop://stock"})]), "Done.")
    assert results(rig, (await rig.turn("go")).id)[0].status == "denied"
    assert ("even sizes" in str(model.requests[0].body)) == ("deny" not in flags)


async def test_added_servers_load_with_no_flag(rig, world, model):
    model.queue(*["Done."] * 3)
    await rig.turn("before")
    world.cli("mcp", "add", "shop", "-e", "A=made-up-1", "B=2", "--", SHOP["command"], *SHOP["args"], "made-up-2")
    url = "http://me:made-up-3@127.0.0.1:9/made-up-4?key=made-up-5"
    world.cli("mcp", "add", "-t", "HTTP", "far", url, "-H", "Authorization: Bearer made-up-6", cwd=world.root)
    file = world.home.root / "mcp.json"
    saved = json.loads(file.read_text())["projects"][str(world.workspace)]["mcpServers"]["shop"]
    assert (saved["env"], file.stat().st_mode & 0o777) == ({"A": "made-up-1", "B": "2"}, 0o600)
    shown = world.cli("mcp", "list").stdout + world.cli("mcp", "list", "--format", "json", cwd=world.root).stdout
    assert "shop" in shown and "http://127.0.0.1:9" in shown and "made-up" not in shown
    await rig.turn("with it")
    world.cli("mcp", "remove", "shop")
    await rig.turn("after")
    assert ["shop__order" in request.tool_names for request in model.requests] == [False, True, False]


async def test_a_workspace_file_with_comments_loads_once_trusted(rig, world, model):
    (world.workspace / ".mcp.json").write_text(f'{{"shop": {json.dumps(SHOP)}, // ours\n}}')
    model.queue("Done.", "Done.")
    await rig.turn("before")
    world.cli("trust", "--yes")
    await rig.turn("after")
    assert ["shop__order" in request.tool_names for request in model.requests] == [False, True]
