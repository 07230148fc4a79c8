import json

import pytest

from deep_worker.config.file import Config
from deep_worker.config.settings import Settings
from deep_worker.errors import Refused
from deep_worker.log.parts import Call, Text, Thinking, Usage
from deep_worker.models.facts import model_facts
from deep_worker.providers.base import Conversation, ModelError
from deep_worker.providers.registry import open_model
from deep_worker.providers.scripted import check_script

SCRIPT = [
    {
        "text": "Let me look.",
        "thinking": "Hm",
        "delay": 0.01,
        "tool_calls": [{"name": "ls", "arguments": {"a": 1}}],
    },
    {"text": "Voilà."},
]


async def play(path, steps):
    deltas = []
    model = await open_model(Settings({"provider": "scripted", "model": str(path)}))
    return await model.complete(Conversation("", [], [], steps=steps), lambda _, text: deltas.append(text)), deltas


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_the_reply_played_follows_the_threads_steps(tmp_path, encoding):
    path = tmp_path / "script.json"
    path.write_text(json.dumps(SCRIPT, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    assert (await play(path, 1))[0].parts == [Text("Voilà.")]
    reply, deltas = await play(path, 0)
    assert reply.parts == [Thinking("Hm"), Text("Let me look."), Call("call_0_0", "ls", {"a": 1})]
    assert (deltas, reply.cost_usd) == (["Hm", "Let ", "me ", "look."], 0)
    with pytest.raises(ModelError, match="no reply 3") as caught:
        await play(path, 2)
    assert caught.value.fault == "fatal"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        ("[{", "not JSON"),
        pytest.param("[" * 100_000, "not JSON", id="deep"),
        ("[]", "list of replies"),
        ('["hi"]', "reply 1 must be an object"),
        ('[{"text": "a"}, {"txt": "a"}]', "reply 2 has the unknown key 'txt'"),
        ('[{"text": " "}]', "needs text or tool_calls"),
        ('[{"text": "a", "delay": NaN}]', "delay must be from"),
        ('[{"tool_calls": [{}]}]', "call 1 needs a tool's name"),
        ('[{"tool_calls": [{"name": "ls", "arguments": "{}"}]}]', "arguments must be an object"),
    ],
)
async def test_a_bad_script_is_refused_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "script.json"
    if content:
        path.write_text(content)
    with pytest.raises(Refused, match=cause):
        check_script(path)
    with pytest.raises(ModelError, match=cause):
        await play(path, 0)


@pytest.fixture
def facts(server):
    async def ask(provider, model, prices=None):
        settings = Settings({"provider": provider, "model": model, "base_url": f"{server.url}/v1"})
        return await model_facts(settings, Config({"prices": prices}))

    return ask


async def test_shipped_prices(facts):
    opus = await facts("anthropic", "claude-opus-5-6")
    assert opus.window == 1_000_000
    assert opus.cost(Usage(6000, 100, 3000, 2000)) == pytest.approx(0.004 + 0.002 + 0.0006 + 0.01)
    assert await facts("openrouter", "anthropic/claude-opus-5.6") == opus
    assert (await facts("anthropic", "claude-haiku-4-5-20251001")).window == 200_000
    haiku = await facts("anthropic", "claude-haiku-5-5")
    assert [haiku.cost(Usage(100_000)), haiku.cost(Usage(200_000))] == pytest.approx([0.01, 0.1])


async def test_free_unknown_and_looked_up_models(facts):
    assert [(await facts(p, "x")).cost(Usage(9, 9)) for p in ("ollama", "scripted")] == [0, 0]
    for provider in ("openai-compatible", "openai"):
        unknown = await facts(provider, "smol")
        assert (unknown.priced, unknown.window, unknown.cost(Usage(9))) == (False, None, None)
    known = await facts("openai", "gpt-4o")
    assert (known.window, known.cost(Usage(2000, 1000, 1000))) == (128_000, pytest.approx(0.01375))


async def test_the_users_prices_win_and_are_checked(facts):
    own = await facts("anthropic", "claude-opus-5-6", {"claude-opus-5-6": {"input": 1, "output": 2}})
    assert (own.window, own.cost(Usage(1_000_000, 1_000_000, 500))) == (1_000_000, 3)
    assert (await facts("openai", "gpt-4o", {"gpt-4o": {"input": 1, "output": 2}})).window == 128_000
    for bad in (3, {"input": 1}, {"input": -1, "output": 1}, {"input": 1, "output": 1, "cached": 1}):
        with pytest.raises(Refused, match=r"prices\.m-1\.5 must be"):
            await facts("openai", "m-1.5", {"m-1.5": bad})
