import asyncio
import json
import threading
import time
from email.utils import formatdate

import pytest

from deep_worker.log.parts import Text
from tests.fakes.model_server import Fail, Say
from tests.providers.talk import (
    KEY,
    answer,
    ask,
    both_protocols,
    conversation,
    every_protocol,
    every_provider,
    failure,
    picture,
)

CALLS = [("ls", {"path": "a"}), ("ls", {"path": "b"})]
FAULTS = [
    *((Fail(status), "transient") for status in (408, 409, 429, 500, 504, 529)),
    (Fail(502, raw=b"<html>\x1b[2JBad gateway</html>"), "transient"),
    (Fail(500, headers={"x-should-retry": "false"}), "fatal"),
    (Fail(429, extra={"details": {"error_code": "enforced_spend_limit_reached"}}), "account"),
    (Fail(429, extra={"details": {"error_code": "contract_spend_limit_reached"}}), "account"),
    (Fail(400, raw=b'[{"error": {"code": 400, "message": "API key not valid."}}]'), "account"),
    (Fail(400, "Failed to call a function", extra={"code": "tool_use_failed"}), "transient"),
    (Fail(429, extra={"code": "insufficient_quota"}), "account"),
    (Fail(429, extra={"code": "billing_not_active"}), "account"),
    (Fail(429, "Insufficient balance or no resource package."), "account"),
    (Fail(429, "Quota exceeded for metric: generate_content_free_tier_requests, limit: 0, model: m"), "account"),
    (Fail(429, "Quota exceeded for metric: generate_content_free_tier_requests, limit: 10, model: m"), "transient"),
    (Fail(429, "(TPM): Limit 30000, Requested 45000. The input or output tokens must be reduced."), "overflow"),
    (Fail(402), "account"),
    (Fail(403), "account"),
    (Fail(413, raw=b"<html>Too large</html>"), "overflow"),
    (Fail(400, "input length and `max_tokens` exceed context limit: 9 + 9 > 10"), "overflow"),
    (Fail(404, "No endpoints found that support image input"), "images"),
    (Fail(400, "messages: roles must alternate"), "history"),
    (Fail(400, "Something new"), "fatal"),
    (Fail(307, headers={"location": "/elsewhere"}), "fatal"),
    (Fail(200, "No credit", extra={"code": 402}), "account"),
    (Fail(200, "No credit", extra={"code": "402"}), "account"),
    (Fail(200, raw=b"<html>Welcome</html>"), "fatal"),
    (Fail(200, raw=b"data: {broken\n\n"), "transient"),
    (Fail(200, raw=b"data: [DONE]\n\n"), "transient"),
    (Say("Some text", cut=True), "transient"),
    (Say("Some text", CALLS, cut=True), "transient"),
    (Say("Some text", error="Overloaded"), "transient"),
]


@every_protocol
async def test_every_failure_has_its_fault_and_is_tried_once(server, provider):
    for reply, fault in FAULTS:
        server.queue(reply)
        error = await failure(server, provider)
        assert (error.fault, str(error).isprintable()) == (fault, True), (reply, error)
    assert len(server.requests) == len(FAULTS)


@pytest.mark.parametrize(
    ("provider", "reason"),
    [
        ("anthropic", "schema_enforcement_failed"),
        ("deepseek", "insufficient_system_resource"),
        ("deepseek", "aborted"),
        ("openai-compatible", "abort"),
        ("openai-compatible", "network_error"),
    ],
)
async def test_an_abandoned_reply_is_discarded(server, provider, reason):
    server.queue(Say("So", CALLS, stop=reason))
    error = await failure(server, provider)
    assert error.fault == "transient" and reason in str(error)


async def test_a_reply_that_was_stopped_is_not_whole_in_any_servers_words(server):
    for reason, stop in [
        ("content_filter: RECITATION", "refusal"),
        ("sensitive", "refusal"),
        ("MAX_TOKENS", "max_tokens"),
        ("repetition", "max_tokens"),
        ("eos", "end"),
    ]:
        server.queue(Say("The first half", stop=reason))
        assert (await ask(server, "openai-compatible")).stop == stop, reason


@both_protocols
async def test_a_call_that_the_server_announces_but_does_not_send_is_noticed(server, provider):
    server.queue(Say("I will look.", stop="tool_use"), Say("I will look.", CALLS))
    assert [(await ask(server, provider)).call_as_text for _ in range(2)] == ["maybe", ""]


@both_protocols
async def test_retry_after(server, provider):
    for headers, seconds in [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "7", "retry-after-ms": "250"}, 0.25),
        ({"Retry-After": formatdate(time.time() + 3600, usegmt=True)}, pytest.approx(3600, abs=180)),
        ({"Retry-After": "nan"}, None),
    ]:
        server.queue(Fail(429, headers=headers))
        assert (await failure(server, provider)).retry_after == seconds


@pytest.mark.parametrize("provider", ["openai", "openai-compatible"])
async def test_a_rate_limit_inside_a_stream_states_its_wait(server, provider):
    for words, seconds in [("1.5s.", 1.5), ("250ms.", 0.25), ("1m3s.", 63), ("7 seconds.", 7), ("a while.", None)]:
        error = {"type": "tokens", "code": "rate_limit_exceeded", "message": f"Please try again in {words}"}
        event = {"type": "response.failed", "response": {"error": error}} if provider == "openai" else {"error": error}
        server.queue(Fail(200, raw=f"data: {json.dumps(event)}\n\n".encode()))
        found = await failure(server, provider)
        assert (found.fault, found.status, found.retry_after) == ("transient", 429, seconds)


async def test_every_wording_of_an_overflow(server):
    for words, window in [
        ("Input length 9100 exceeds the maximum allowed input length of 9000 tokens", 9000),
        ("You passed 9100 input tokens. However, the model's context length is only 9000 tokens", 9000),
        ("The input token count (9100) exceeds the maximum number of tokens allowed (9000).", 9000),
        ("This model's maximum prompt length is 9000 but the request contains 9100 tokens.", 9000),
        ("Your request exceeded model token limit: 9000 (requested: 9100)", 9000),
        ("The input (9100 tokens) is longer than the model's context length (9000 tokens).", 9000),
        ("Input length (9100 tokens) exceeds the maximum allowed length (9000 tokens).", 9000),
        ("Prompt contains 9100 tokens, too large for model with 9000 maximum context length", 9000),
        ("prompt token count of 9100 exceeds the limit of 9000", 9000),
        ("This model's maximum context length is 128,000 tokens", None),
        ("prompt too long; exceeded max context length by 100 tokens", None),
        ("the input length exceeds the context length", None),
        ("Please reduce the length of the messages or completion.", None),
        ("The number of tokens to keep from the initial prompt is greater than the context length", None),
    ]:
        server.queue(Fail(400, words))
        error = await failure(server, "openai-compatible")
        assert (error.fault, error.window) == ("overflow", window), words


@every_provider
async def test_overflow_states_the_window(server, provider):
    server.window = 123
    error = await failure(server, provider, conversation("word " * 200))
    assert (error.fault, error.window, server.refused) == ("overflow", None if provider == "openai" else 123, [])


@both_protocols
@pytest.mark.parametrize("key", [KEY, KEY + "\nmore", KEY + "…"])
async def test_a_wrong_key_gets_the_remedy_and_is_not_shown(server, provider, key):
    server.keys = {"another"}
    error = await failure(server, provider, key=key)
    assert error.fault == "account"
    assert f"dwcli config set apiKeys.{provider}" in str(error) and KEY not in str(error)


@pytest.mark.parametrize(
    ("provider", "model", "remedy"),
    [
        ("anthropic", "claude-sonnet-4-5-20250929", "retired or misspelt"),
        ("deepseek", "deepseek-chat", "--model"),
        ("ollama", "retired-1", "ollama pull retired-1"),
    ],
)
async def test_a_missing_model_gets_the_remedy(server, provider, model, remedy):
    error = await failure(server, provider, model=model)
    assert error.fault == "fatal" and remedy in str(error)


@pytest.mark.parametrize(("provider", "remedy"), [("anthropic", "is running"), ("ollama", "ollama serve")])
async def test_a_server_that_is_not_running(server, provider, remedy):
    server.stop()
    error = await failure(server, provider)
    assert error.fault == "transient" and server.url in str(error) and remedy in str(error)


async def test_thinking_under_a_changed_prompt_is_a_signature_fault(server):
    server.queue(Say("Hi", thinking="Hm"))
    talk = answer(conversation(), await ask(server, "anthropic"))
    talk.system = "Be long."
    error = await failure(server, "anthropic", talk)
    assert (error.fault, error.message_index) == ("signature", 1)


@pytest.mark.parametrize("provider", ["anthropic", "openai", "deepseek"])
async def test_a_refused_image_names_its_message(server, provider):
    server.queue(Say(calls=CALLS))
    error = await failure(server, provider, answer(conversation(), await ask(server, provider), [picture(9000)]))
    assert (error.fault, error.message_index) == ("images", 2)


@both_protocols
@pytest.mark.parametrize("say", [Say("Some text", hold=threading.Event()), Say("Some text", pings=True)])
async def test_silence_and_keep_alives_meet_the_idle_deadline(server, provider, say):
    server.queue(say)
    error = await failure(server, provider, idle_timeout=0.2)
    assert error.fault == "transient" and "--idle-timeout" in str(error)


@both_protocols
async def test_a_steady_stream_outlives_the_idle_deadline(server, provider):
    server.queue(Say("x" * 60, chunk=1, delay=0.02))
    assert (await ask(server, provider, idle_timeout=1)).parts == [Text("x" * 60)]


@both_protocols
async def test_an_interrupt_hangs_up(server, provider):
    server.queue(Say("Some text", hold=threading.Event()))
    deltas = []
    task = asyncio.create_task(ask(server, provider, deltas=deltas))
    while not deltas and not task.done():
        await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    async with asyncio.timeout(30):
        while server.connections:
            await asyncio.sleep(0.01)
