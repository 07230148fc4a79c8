"""The temperature, output limit and effort of OpenAI-style requests."""

import pytest

from deep_worker.config.settings import OPTIONS, Settings, parse_value
from deep_worker.engine.estimates import most_cost
from deep_worker.models import ollama
from deep_worker.models.prices import ModelFacts
from deep_worker.providers import tuning
from tests.fakes.model_server import Fail, Say
from tests.providers.talk import ask, conversation, failure


@pytest.fixture(autouse=True)
def nothing_learnt(monkeypatch):
    monkeypatch.setattr(tuning, "_lessons", {})
    monkeypatch.setattr(ollama, "_cards", {})


async def sent(server, *args, **flags):
    await ask(server, *args, **flags)
    return server.requests[-1].body


async def after_refusal(server, *args, **flags):
    assert (await failure(server, *args, **flags)).adapted
    return await sent(server, *args, **flags)


@pytest.mark.parametrize(
    ("provider", "effort", "name", "value"),
    [
        ("openai", None, "reasoning", {"summary": "auto", "effort": "medium"}),
        ("openai", "xhigh", "reasoning", {"summary": "auto", "effort": "xhigh"}),
        ("openrouter", "low", "reasoning", {"effort": "low"}),
        ("deepseek", "none", "thinking", {"type": "disabled"}),
        ("deepseek", "medium", "reasoning_effort", "high"),
        ("gemini", "max", "reasoning_effort", "high"),
        ("mistral", "low", "reasoning_effort", "high"),
        ("ollama", None, "reasoning_effort", None),
    ],
)
async def test_the_effort_is_mapped(server, provider, effort, name, value):
    assert (await sent(server, provider, effort=effort)).get(name) == value


async def test_a_refused_effort_becomes_the_nearest_that_the_server_names(server):
    assert (await after_refusal(server, "openai", effort="max"))["reasoning"]["effort"] == "xhigh"


async def test_a_model_that_cannot_reason_gets_no_effort(server):
    server.queue(Fail(400, '"smol3" does not support thinking'))
    assert "reasoning_effort" not in await after_refusal(server, "ollama", effort="high")


async def test_a_new_setting_reaches_a_conversation_under_way(server):
    await ask(server, "gemini", talk := conversation())
    assert (await sent(server, "gemini", talk, effort="low"))["reasoning_effort"] == "low"


@pytest.mark.parametrize(("provider", "flags"), [("openai", {"model": "gpt-4o"}), ("ollama", {}), ("groq", {})])
async def test_a_temperature_of_zero_is_sent(server, provider, flags):
    assert (await sent(server, provider, temperature=0.0, **flags))["temperature"] == 0


async def test_the_users_temperature_wins_over_that_of_a_reply_schema(server):
    talk = conversation()
    talk.reply_schema = {"type": "object"}
    assert (await sent(server, "ollama", talk, temperature=0.9))["temperature"] == 0.9


async def test_a_refused_temperature_is_left_out(server):
    assert "temperature" not in await after_refusal(server, "openai", temperature=0.5)


@pytest.mark.parametrize("text", ["-1", "2.5", "nan", "warm"])
def test_a_senseless_temperature_is_refused(text):
    with pytest.raises(ValueError, match="from 0 to 2"):
        parse_value(OPTIONS["temperature"], text)


@pytest.mark.parametrize(("own", "expected"), [("temperature   0.6\ntop_p   0.95", (0.6, 0.95)), ("", (0.8, 0.9))])
async def test_ollama_gets_the_models_own_sampling(server, own, expected):
    server.card = {"parameters": own}
    body = await sent(server, "ollama")
    assert (body["temperature"], body["top_p"]) == expected


@pytest.mark.parametrize(
    ("provider", "name"), [("openai", "max_output_tokens"), ("groq", "max_completion_tokens"), ("ollama", "max_tokens")]
)
async def test_the_users_limit_is_never_raised(server, provider, name):
    assert (await sent(server, provider, max_output_tokens=500, larger_output=True))[name] == 500


async def test_groq_gets_a_limit_which_is_raised_to_the_models_ceiling(server):
    assert (await sent(server, "groq"))["max_completion_tokens"] == 8192
    assert (await after_refusal(server, "groq", larger_output=True))["max_completion_tokens"] == 32_768


async def cut_off(server):
    server.queue(Say("So", stop="max_tokens", usage={"completion_tokens": 2048}))
    await ask(server, "openai-compatible", talk := conversation())
    return talk


async def test_a_servers_own_limit_is_raised(server):
    assert (await sent(server, "openai-compatible", await cut_off(server), larger_output=True))["max_tokens"] == 8192


async def test_a_raised_limit_that_does_not_fit_is_no_overflow(server):
    talk = await cut_off(server)
    server.queue(Fail(400, "This model's maximum context length is 8000 tokens. However, you requested 8300."))
    assert "max_tokens" not in await after_refusal(server, "openai-compatible", talk, larger_output=True)


async def test_the_limits_newer_name_is_learnt(server):
    body = await after_refusal(server, "openai-compatible", model="gpt-4o", max_output_tokens=500)
    assert body["max_completion_tokens"] == 500


async def test_refused_stream_options_are_left_out(server):
    assert "stream_options" not in await after_refusal(server, "openai-compatible", model="mistral-large")


@pytest.mark.parametrize(
    ("flags", "larger_output", "tokens"),
    [
        ({"provider": "groq"}, False, 8192),
        ({"provider": "groq"}, True, 65_536),
        ({"provider": "openai", "max_output_tokens": 500}, True, 500),
        ({"provider": "xai"}, True, 100_000),
    ],
)
def test_the_budget_reserves_for_the_limit_that_is_sent(flags, larger_output, tokens):
    facts = ModelFacts(100_000, lambda usage: usage.output_tokens)
    assert most_cost(Settings(flags), facts, conversation(), larger_output) == tokens
