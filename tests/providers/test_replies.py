import asyncio
import json
import random
import threading

import pytest

from deep_worker.log.parts import Call, Text, Thinking, Usage
from deep_worker.providers import wire
from deep_worker.providers.base import Conversation
from tests.fakes.model_server import Say
from tests.providers.talk import (
    KEY,
    answer,
    ask,
    both_protocols,
    conversation,
    every_protocol,
    every_provider,
    picture,
    png,
)

TWO_CALLS = [("ls", {"path": "a"}), ("ls", {"path": "b"})]


def calls(completion):
    return [(part.name, part.arguments) for part in completion.parts if isinstance(part, Call)]


@every_provider
async def test_a_tool_round_streams_and_replays(server, provider):
    server.queue(Say("Let me look, café 🙂.", TWO_CALLS, thinking="The user wants a list of files.", cached=7))
    talk, deltas = conversation(), []
    reply = await ask(server, provider, talk, deltas=deltas)
    assert "".join(text for kind, text in deltas if kind == "text") == "Let me look, café 🙂."
    assert calls(reply) == TWO_CALLS
    assert reply.usage == Usage(server.requests[0].tokens, reply.usage.output_tokens, 7)
    assert reply.usage.output_tokens > 1

    assert (await ask(server, provider, answer(talk, reply))).parts[-1] == Text("ok")
    first, second = server.requests
    assert (second.key, second.system, second.tool_names) == (KEY, "Be brief.", ["ls"])
    assert second.messages[1] == {"role": "assistant", "text": "Let me look, café 🙂.", "calls": TWO_CALLS}
    assert [message["role"] for message in second.messages[2:]] == ["tool", "tool"]
    assert b"The user wants a list of files." in second.raw
    assert second.raw.startswith(first.raw[:-2])
    assert second.port == first.port, "the connection is kept"


@every_provider
async def test_random_threads_are_valid_and_the_cache_equals_a_rebuild(server, provider):
    rng, talk = random.Random(provider), conversation()

    def text():
        return "".join(rng.choices('ab "\\\n\r\0é🙂\u2028', k=rng.randrange(12)))

    for _ in range(12):
        wanted = [("ls", {text(): text()}) for _ in range(rng.randrange(3))]
        said = text() if wanted else text() + "."
        server.queue(Say(said, wanted, rng.choice([None, text()]), chunk=rng.randint(1, 9)))
        reply = await ask(server, provider, talk)
        assert calls(reply) == wanted
        assert "".join(part.text for part in reply.parts if isinstance(part, Text)) == said
        answer(talk, reply)
    await ask(server, provider, talk)
    await ask(server, provider, Conversation(talk.system, talk.tools, talk.messages, talk.thread_id))
    assert server.requests[-1].raw == server.requests[-2].raw


@every_protocol
async def test_old_messages_are_not_serialised_again(server, provider):
    talk = conversation("first")
    reply = await ask(server, provider, talk)
    talk.messages[0].text = "changed"
    await ask(server, provider, answer(talk, reply))
    assert server.requests[1].messages[0]["text"] == "first"


@pytest.mark.parametrize("index", ["count", "zero", "none"])
@pytest.mark.parametrize("ids", ["unique", "same", "none"])
async def test_calls_stay_apart_whatever_their_ids_and_indexes(server, ids, index):
    server.queue(Say(calls=TWO_CALLS, ids=ids, index=index, chunk=3))
    reply = await ask(server, "ollama")
    assert calls(reply) == TWO_CALLS
    assert len({call.id for call in reply.parts} - {""}) == 2


@every_protocol
async def test_arguments_that_are_no_object_are_marked(server, provider):
    bad = ['{"path": ', "[1]", '{"n": NaN}', '{"n": 1e999}', '{"a":' * 200 + "1" + "}" * 200]
    server.queue(Say(calls=[("ls", raw) for raw in [*bad, ""]]))
    reply = await ask(server, provider)
    assert [(call.arguments, call.malformed) for call in reply.parts] == [({}, raw) for raw in [*bad, None]]


@both_protocols
async def test_lone_surrogates_are_replaced_both_ways(server, provider):
    server.queue(Say("a\ud800b", [("ls", {"path": "\udc00"})]))
    reply = await ask(server, provider, conversation("x\udfff"))
    assert (reply.parts[0], calls(reply)) == (Text("a\ufffdb"), [("ls", {"path": "\ufffd"})])
    assert server.requests[0].last_text == "x\ufffd"


def test_a_surrogate_pair_split_over_deltas_is_joined():
    assert wire.join([json.loads('"\\ud83d"'), json.loads('"\\ude42"')]) == "🙂"


@both_protocols
@pytest.mark.parametrize(
    ("reason", "stop", "kept"),
    [
        ("max_tokens", "max_tokens", 1),
        ("model_context_window_exceeded", "context_full", 1),
        ("refusal", "refusal", 0),
        ("end_turn", "end", 2),
        ("stop_sequence", "end", 2),
    ],
)
async def test_stop_reasons(server, provider, reason, stop, kept):
    server.queue(Say("So", TWO_CALLS, stop=reason))
    reply = await ask(server, provider)
    assert (reply.stop, calls(reply)) == (stop, TWO_CALLS[:kept])


async def test_anthropic_pause_and_refusal_detail(server):
    server.queue(Say("So", stop="pause_turn"), Say(stop="refusal"))
    assert (await ask(server, "anthropic")).stop == "pause"
    assert (await ask(server, "anthropic")).stop_detail == "Against policy."


@pytest.mark.parametrize(
    ("model", "thinks", "most"),
    [
        ("claude-opus-5-6", True, 128_000),
        ("claude-opus-4-6", True, 128_000),
        ("claude-sonnet-5", True, 128_000),
        ("claude-haiku-4-5", False, 64_000),
        ("claude-haiku-4-5-20251001", False, 64_000),
        ("smol", False, 64_000),
    ],
)
async def test_anthropic_thinking_room_and_caching(server, model, thinks, most):
    await ask(server, "anthropic", model=model, larger_output=True)
    body = server.requests[0].body
    assert body.get("thinking") == ({"type": "adaptive", "display": "summarized"} if thinks else None)
    assert body["max_tokens"] == most
    assert body["cache_control"] == body["system"][0]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize("say", [Say("Hi", redacted=True), Say("Hi", thinking="")])
async def test_thinking_without_text_is_replayed(server, say):
    server.queue(say)
    reply = await ask(server, "anthropic")
    assert isinstance(reply.parts[0], Thinking) and reply.parts[0].signed
    await ask(server, "anthropic", answer(conversation(), reply))
    assert "thinking" in server.requests[1].body["messages"][1]["content"][0]["type"]


async def test_openrouter_states_the_cost_and_caches_claude(server):
    server.queue(Say("Hi", thinking="Hm", cost=0.25))
    reply = await ask(server, "openrouter")
    assert (reply.cost_usd, reply.parts[0].signed) == (0.25, True)
    assert server.requests[0].body["session_id"] == "t1"
    assert "cache_control" in server.requests[0].body


@every_protocol
async def test_images_in_results_reach_the_model(server, provider):
    server.queue(Say(calls=TWO_CALLS))
    await ask(server, provider, answer(conversation(), await ask(server, provider), [picture()]))
    assert server.requests[1].raw.count(png().encode()) == 2


@both_protocols
async def test_no_pool_limit_and_each_request_has_its_own_key(server, provider):
    everyone = threading.Barrier(110)

    def respond(request):
        everyone.wait(60)
        return Say(request.key)

    server.respond = respond
    keys = [f"key-{i}" for i in range(110)]
    replies = await asyncio.gather(*(ask(server, provider, key=key) for key in keys))
    assert [reply.parts[0].text for reply in replies] == keys


@both_protocols
async def test_nothing_comes_from_the_daemons_environment(server, provider, monkeypatch):
    for name in ("API_KEY", "AUTH_TOKEN", "PROFILE"):
        monkeypatch.setenv(f"ANTHROPIC_{name}", "leaked")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Extra: leaked\nX-Api-Key: leaked")
    for name in ("ANTHROPIC_BASE_URL", "HTTP_PROXY", "http_proxy"):
        monkeypatch.setenv(name, server.url + "/leaked")
    await ask(server, provider)
    assert server.requests[0].key == KEY
    assert "leaked" not in str(server.requests[0].headers)
