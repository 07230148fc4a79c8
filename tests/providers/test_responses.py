import json

import pytest

from deep_worker.log.parts import Call, Text, Thinking
from deep_worker.providers.base import AssistantMessage, UserMessage
from tests.fakes.model_server import Fail, FakeModel, Request, Say
from tests.fakes.responses_rules import encrypt
from tests.providers.talk import answer, ask, conversation, failure

CALLS = [("ls", {"path": "a"}), ("ls", {"path": "b"})]


async def test_a_stateless_round_keeps_reasoning_and_phase(server):
    server.queue(Say("Looking.", CALLS[:1], thinking="Hm"))
    talk, deltas = conversation(), []
    reply = await ask(server, "openai", talk, deltas=deltas)
    assert deltas[0] == ("thinking", "Hm") and reply.parts[0].signed
    await ask(server, "openai", answer(talk, reply))
    body = server.requests[1].body
    assert (body["store"], body["prompt_cache_key"], body["tools"][0]["strict"]) == (False, "t1", False)
    assert body["input"][1]["encrypted_content"] == encrypt("rs_1")
    assert body["input"][2] == {"role": "assistant", "content": "Looking.", "phase": "commentary"}
    assert (await ask(server, "openai", model="gpt-4o")).parts == [Text("ok")]


async def test_reasoning_that_led_nowhere_is_left_out_and_a_refused_one_can_be_dropped(server):
    server.queue(Say(thinking="Hm", stop="max_tokens"))
    [thought] = (await ask(server, "openai")).parts
    talk = conversation()
    talk.messages += [AssistantMessage([Text("So"), thought]), UserMessage("More")]
    await ask(server, "openai", talk)
    assert b"rs_1" not in server.requests[1].raw
    foreign = Thinking("", {"item": thought.replay["item"] | {"encrypted_content": "other"}}, signed=True)
    talk.messages += [AssistantMessage([foreign, Text("So")]), UserMessage("More")]
    assert (await failure(server, "openai", talk)).fault == "signature"


async def test_incomplete_refused_and_failed_replies(server):
    for word, stop, kept, detail in [
        ("max_tokens", "max_tokens", 1, ""),
        ("content_filter", "refusal", 0, ""),
        ("refusal", "refusal", 0, "Against policy."),
    ]:
        server.queue(Say("So", CALLS, stop=word))
        reply = await ask(server, "openai")
        assert (reply.stop, sum(isinstance(p, Call) for p in reply.parts), reply.stop_detail) == (stop, kept, detail)
    faults = {
        "server_error": "transient", "rate_limit_exceeded": "transient", "context_length_exceeded": "overflow",
        "invalid_image": "images", "insufficient_quota": "account", "invalid_prompt": "fatal",
    }  # fmt: skip
    for code, fault in faults.items():
        server.queue(Say("So", CALLS, stop=code))
        assert (await failure(server, "openai")).fault == fault, code


async def test_an_unverified_organisation_goes_without_summaries(server):
    server.queue(Fail(400, "Your organization must be verified to generate reasoning summaries."))
    for _ in range(2):
        await ask(server, "openai", key="sk-made-up-unverified")
    assert ["summary" in request.body["reasoning"] for request in server.requests] == [True, False, False]


HI = {"role": "user", "content": "Hi"}
CALL = {"type": "function_call", "call_id": "c", "name": "ls", "arguments": "{}"}
DONE = {"type": "function_call_output", "call_id": "c", "output": "x"}
THOUGHT = {"type": "reasoning", "id": "rs", "summary": []}
OPTIONAL = {"type": "object", "properties": {"a": {}}}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"input": [HI, CALL, HI]}, "No tool output"),
        ({"input": [HI, DONE]}, "No tool call"),
        ({"input": [HI, THOUGHT, CALL, DONE]}, "not persisted"),
        ({"input": [HI, THOUGHT | {"encrypted_content": encrypt("rs")}, HI]}, "required following item"),
        ({"tools": [{"type": "function", "name": "a", "parameters": OPTIONAL, "strict": True}]}, "every key"),
        ({"model": "gpt-4o", "reasoning": {"summary": "auto"}}, "not supported"),
        ({"max_tokens": 5}, "Extra inputs"),
    ],
)
def test_the_fake_is_strict(fields, expected):
    body = {"model": "gpt-6", "stream": True, "store": False, "input": [HI]} | fields
    headers = {"authorization": "Bearer k", "content-type": "application/json"}
    assert expected in FakeModel().answer(Request("responses", headers, json.dumps(body).encode(), 0)).message
