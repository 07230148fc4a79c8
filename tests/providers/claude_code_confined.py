"""Tests that run the real Claude Code CLI. test_claude_code.py starts them in a network namespace."""

import asyncio
import json
import random
import socket
import sys
import threading

import psutil
import pytest

from deep_worker.config.file import Config
from deep_worker.config.settings import Settings
from deep_worker.log.parts import Call, Image, Text, ToolSpec
from deep_worker.providers.base import AssistantMessage, Conversation, ModelError, UserMessage
from deep_worker.providers.claude_code_sdk_provider import ClaudeCodeChatModel, search_web
from tests.embedded import inside
from tests.fakes.claude_code_search import SearchingModel, findings
from tests.fakes.model_server import Fail, Say
from tests.providers.talk import answer, conversation
from tests.world import alive, eventually

pytestmark = pytest.mark.cold_start  # one test has a daemon, and a fork server would cost more than it saves

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.fixture
def model():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these through test_claude_code.py"
    fake = SearchingModel().start()
    yield fake
    fake.stop()


def folders(world):
    return list(world.root.glob("deep-worker-claude-*"))


def cli_under(pid=None):
    [cli] = [child for child in psutil.Process(pid).children() if child.name() == "claude"]
    return cli


async def ask(world, talk=None, on_delta=lambda *delta: None, **flags):
    settings = Settings({"provider": "claude-code"} | flags, world.env)
    return await ClaudeCodeChatModel(settings=settings).complete(talk or conversation(), on_delta)


async def test_each_request_is_the_log_and_nothing_else(world, model):
    secret, rng = world.workspace / "secret", random.Random(7)
    secret.write_text("not for the model")
    words = ["/clear", f"@{secret}", "é😀", "\u2028", '"\\', " \n", "<system-reminder>", "!ls"]
    said = [" ".join(["/compact", *rng.sample(words, len(words)), "."]) for _ in range(3)]
    tools = [ToolSpec("ls", "Long. " * 1000, {"type": "object"}), ToolSpec("exa__search", "Find.", {"type": "object"})]
    talk, deltas = Conversation("Be brief.", tools, [UserMessage(said[0]), UserMessage(said[1])]), []
    calls = [("ls", {"path": said[2]}), ("Bash", {"command": f"touch {world.workspace}/ran"})]
    model.queue(Say("Looking around now.", calls, thinking="Hm.", chunk=4, cached=100), Say("", calls[:1], "So."), "Ok")

    first = await ask(world, talk, lambda *delta: deltas.append(delta))
    assert [(part.name, part.arguments) for part in first.parts if isinstance(part, Call)] == calls
    pieces = [text for kind, text in deltas if kind == "text"]
    assert len(pieces) > 1 and "".join(pieces) == "Looking around now."
    assert (first.usage.input_tokens, first.usage.cache_read_tokens) == (model.requests[0].tokens, 100)
    assert first.cost_usd > 0

    # The fake refuses thinking whose prefix has changed by a character.
    answer(talk, first, [Image("image/png", PIXEL, "dot.png")]).messages.append(UserMessage(said[2]))
    answer(talk, await ask(world, talk))
    assert (await ask(world, talk)).parts == [Text("Ok")]
    *_, last = model.requests
    texts = [*said[:2], "Looking around now.", "done", "done", said[2], "", "done"]
    assert [message["text"] for message in last.messages] == texts
    assert {tool["name"]: tool["description"] for tool in last.body["tools"]} == {t.name: t.description for t in tools}
    assert last.system.endswith("Be brief.") and last.raw.count(b'"signature"') == 2 and PIXEL.encode() in last.raw
    assert len(model.requests) == 3 and not (world.workspace / "ran").exists() and not folders(world)
    assert "claude_agent_sdk" not in sys.modules


async def test_odd_endings_take_one_request_each_and_the_settings_reach_the_api(world, model):
    talk = conversation()
    talk.messages.append(AssistantMessage([Text("Paused")]))
    model.queue(Say("Half", stop="max_tokens"), Say("No", stop="refusal"), Say(calls=[("ls", '{"a":')]))
    assert (await ask(world, talk)).stop == "max_tokens"
    refused = await ask(world, model="claude-opus-5-6", effort="xhigh", temperature=0.2)
    assert (refused.stop, refused.stop_detail) == ("refusal", "Against policy.")
    malformed = await ask(world, model="claude-haiku-4-5", temperature=0.2, max_output_tokens=500)
    assert [part.malformed for part in malformed.parts] == ['{"a":']
    _, opus, haiku = (request.body for request in model.requests)
    assert not model.refused and opus["output_config"] == {"effort": "xhigh"}
    assert (haiku["temperature"], haiku["max_tokens"]) == (0.2, 500)


@pytest.mark.parametrize(
    ("reply", "fault", "words"),
    [
        (Fail(401, "Unknown key sk-ant-made-up-key"), "account", r"\[key\].*apiKeys.anthropic"),
        (Fail(400, "prompt is too long: 300 tokens > 200 maximum"), "overflow", "too long"),
        (Fail(429, "Slow down"), "transient", "Slow down"),
        (Say("Text", [("ls", {}), ("ls", {"path": "half"})], cut=True, delay=0.005), "transient", "No whole reply"),
        (Say("Half of it", thinking="Hm.", error="Overloaded"), "transient", "No whole reply"),
    ],
)
async def test_failures_are_left_to_the_engine(world, model, reply, fault, words):
    model.queue(reply)
    with pytest.raises(ModelError, match=words) as caught:
        await ask(world)
    assert (caught.value.fault, len(model.requests), folders(world)) == (fault, 1, [])


async def test_a_retired_model_and_a_silent_one(world, model):
    with pytest.raises(ModelError, match="retired or misspelt"):
        await ask(world, model="claude-retired")
    model.refused.clear()
    model.queue(Say("Wait", pings=True))
    with pytest.raises(ModelError, match="--idle-timeout"):
        await ask(world, idle_timeout=0.5)
    assert not folders(world)


async def test_the_cli_has_the_agents_environment_and_ends_when_cancelled(world, model, monkeypatch):
    monkeypatch.setenv("OF_THE_DAEMON", "1")
    world.env |= {"OF_THE_AGENT": "1", "EXA_API_KEY": "made-up-exa-key", "CLAUDE_CODE_OAUTH_TOKEN": "made-up"}
    model.queue(Say("Half of it", hold=threading.Event()))
    streaming = asyncio.Event()
    step = asyncio.create_task(ask(world, on_delta=lambda *delta: streaming.set()))
    await streaming.wait()
    cli = cli_under()
    env = cli.environ()
    assert "OF_THE_AGENT" in env and not {"OF_THE_DAEMON", "EXA_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"} & env.keys()
    assert [env["HOME"]] == [str(folder) for folder in folders(world)]
    step.cancel()
    await asyncio.wait([step])
    assert step.cancelled() and not alive(cli.pid) and not folders(world)


async def test_web_search(world, model):
    search = Say(calls=[("WebSearch", {"query": "cats"})])
    model.queue(search, findings("Cats purr.", {"On cats": "https://example.org/cats"}), search)
    model.respond = lambda request: Fail(400, "Disabled")
    text, name, usage, cost = await search_web("cats", world.env, Config())
    assert text == "Sources:\n- On cats: https://example.org/cats\n\nCats purr."
    assert model.requests[0].tool_names == ["WebSearch"] and len(model.requests) == 2
    assert (name, usage.input_tokens) == ("claude-opus-5-6", model.requests[0].tokens + 5000) and cost > 0.01
    with pytest.raises(ModelError, match="Disabled"):
        await search_web("cats", world.env, Config())


async def test_it_is_a_model_for_the_python_api(world, model):
    (world.workspace / "note").write_text("forty bolts")
    model.queue(Say(calls=[("read_file", {"file_path": "note"})]), "There are 40.")
    with inside(world) as create:
        agent, _ = create(model=ClaudeCodeChatModel("claude-sonnet-5-6"))
        result = await agent.run("How many?")
    assert (result.status, result.text) == ("completed", "There are 40.")
    assert b"forty bolts" in model.requests[1].raw and json.loads(model.requests[1].raw)["model"] == "claude-sonnet-5-6"


def test_approvals_a_crash_and_another_provider_in_the_daemon(world, model):
    hook = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {world.root}/hooked"}]}]}}
    for place in (world.user_home, world.workspace):
        (place / ".claude").mkdir()
        (place / ".claude/settings.json").write_text(json.dumps(hook))
    call = Say(calls=[("execute", {"command": "echo once >> ran"})], thinking="Run it.")
    model.queue(call, Say("Never ends", hold=threading.Event()), "Done.", "Still here.")
    thread = world.cli_json("run", "--provider", "claude-code", "go", code=3)["thread_id"]
    assert not (world.workspace / "ran").exists()
    world.cli("approve", world.client.get("/v1/approvals")[0]["id"])

    eventually(lambda: len(model.requests) == 2)
    cli = cli_under(world.daemon_pid())
    world.kill_daemon()
    eventually(lambda: not alive(cli.pid) and not folders(world))
    assert world.cli_json("wait", thread)["text"] == "Done."
    assert (world.workspace / "ran").read_text() == "once\n" and not (world.root / "hooked").exists()

    assert world.cli_json("run", "--thread", thread, "--provider", "anthropic", "more")["text"] == "Still here."
    assert [message["role"] for message in model.requests[-1].messages][:4] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert "claude-cli" not in model.requests[-1].headers["user-agent"]
