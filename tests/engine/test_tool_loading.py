import json

import pytest

from tests.fakes.model_server import Say
from tests.tools.mcp.servers import plain, write_servers

LATEX = "documents__generateLatex"
DOCUMENT = {"output_path": "a.tex", "content": [{"type": "text", "text": "Hello"}]}


def load(*names):
    return Say(calls=[("load_tools", {"names": list(names)})])


@pytest.mark.parametrize("provider", ["anthropic", "openai-compatible"])
def test_the_default_request_is_small_and_names_the_other_tools(world, model, provider):
    world.cli("run", "--provider", provider, "--model", "claude-opus-5-6", "go")
    [request] = model.requests
    assert len(request.raw) - request.raw.count(bytes(world.root)) * len(str(world.root)) < 5400
    assert {"read_file", "edit_file", "execute", "load_tools"} <= set(request.tool_names)
    assert LATEX not in request.tool_names and b"openalex (works, authors, institutions)" in request.raw
    if provider == "anthropic":
        eager = {tool["name"] for tool in json.loads(request.raw)["tools"] if tool.get("eager_input_streaming")}
        assert eager == {"write_file", "edit_file", "execute", "write_todos", "task"}


async def test_a_loaded_group_is_appended_and_the_prompt_stays(rig, model):
    model.queue(load("OpenAlex"), "Done.")
    await rig.turn("go")
    before, after = model.requests
    assert after.tool_names == [*before.tool_names, "openalex__works", "openalex__authors", "openalex__institutions"]
    assert after.system == before.system


async def test_a_loaded_tool_stays_loaded_after_a_restart(rig, model):
    model.queue(load("fetch_url"), "Done.")
    row = await rig.turn("go")
    await rig.start()
    await rig.turn("again", row.id)
    assert model.requests[-1].tool_names == model.requests[1].tool_names != model.requests[0].tool_names


async def test_a_call_of_a_tool_that_is_not_loaded_just_works(rig, world, model):
    model.queue(Say(calls=[(LATEX, DOCUMENT)]), "Done.")
    await rig.turn("go")
    assert (world.workspace / "a.tex").exists() and model.requests[-1].tool_names[-1] == LATEX


async def test_a_denied_tool_is_neither_named_nor_loaded(rig, model):
    model.queue(load("openalex"), "Done.")
    await rig.start(deny=["openalex.*"])
    await rig.turn("go")
    assert b"openalex" not in model.requests[0].raw and "no tool or group" in model.requests[1].last_text


async def test_denying_load_tools_offers_every_tool_at_once(rig, model):
    await rig.start(deny=["load_tools"])
    await rig.turn("go")
    assert LATEX in model.requests[0].tool_names and "load_tools" not in model.requests[0].tool_names


async def test_a_server_with_more_tools_than_a_request_takes_is_listed_and_then_used(rig, world, model):
    server = plain(MORE_TOOLS=json.dumps([f"tool{number}" for number in range(130)]))
    await rig.start(mcp_config=[write_servers(world.root / "servers.json", big=server)])
    model.queue(load("big"), load("big__tool129"), Say(calls=[("big__tool129", {})]), "Done.")
    assert (await rig.turn("go")).status == "completed"
    first, listed, loaded, called = model.requests
    assert b"big (139 tools)" in first.raw and "- big__tool129" in listed.last_text
    assert loaded.tool_names == [*first.tool_names, "big__tool129"] and '"success": true' in called.last_text


async def test_a_small_window_gets_a_smaller_core(rig, model):
    await rig.start(context_limit=4096)
    assert (await rig.turn("go")).status == "completed"
    offered = set(model.requests[0].tool_names)
    assert {"execute", "load_tools"} <= offered and not {"task", "write_todos"} & offered
