"""How the servers that speak OpenAI's formats differ from each other."""

import pytest

from deep_worker.config.paths import Home
from deep_worker.log.parts import Call, Text
from deep_worker.models.listing import fetch_listing
from deep_worker.models.server import KeyRejected
from deep_worker.providers.base import Completion, UserMessage
from tests.fakes import catalogue, chat_rules
from tests.fakes.model_server import Say
from tests.providers.talk import KEY, MORE_MODELS, answer, ask, conversation, picture

CALLS = [("ls", {"path": "a"}), ("ls", {"path": "b"})]


def foreign(*images):
    """A history that another provider's model made."""
    return answer(conversation(), Completion([Call("call_12_0", "ls", {}), Call("call_120", "ls", {})]), images)


@pytest.mark.parametrize("provider", MORE_MODELS)
async def test_a_round_of_calls_with_reasoning_and_an_image(server, provider):
    server.queue(Say("Looking.", CALLS, thinking="Hm."))
    await ask(server, provider, answer(conversation(), await ask(server, provider), [picture()]))
    assert server.requests[1].messages[1]["calls"] == CALLS


@pytest.mark.parametrize("provider", ["gemini", "openai-compatible"])
async def test_opaque_data_on_a_call_is_stored_and_returned(server, provider):
    server.queue(Say(calls=CALLS))
    talk = answer(conversation(), await ask(server, provider, model="gemini-3"))
    await ask(server, provider, talk, model="gemini-3")
    first, second = server.requests[1].body["messages"][2]["tool_calls"]
    assert first["extra_content"] == chat_rules.sign(first["id"]) and "extra_content" not in second


@pytest.mark.parametrize("provider", MORE_MODELS)
async def test_another_providers_calls_are_accepted(server, provider):
    assert (await ask(server, provider, foreign())).parts[-1] == Text("ok")


async def test_a_user_message_never_follows_a_result_on_mistral(server):
    talk = foreign()
    talk.messages.append(UserMessage("Stop."))
    await ask(server, "mistral", talk)
    assert [message["role"] for message in server.requests[0].messages[-3:]] == ["tool", "assistant", "user"]


async def test_a_mistral_model_keeps_its_quirks_on_another_server(server):
    await ask(server, "openai-compatible", foreign(picture()), model="devstral-small")
    assert len(server.requests[0].body["messages"][3]["tool_call_id"]) == 9


async def test_reasoning_in_typed_chunks_is_shown_and_returned(server):
    server.queue(Say("Hi", thinking="Hm."))
    reply = await ask(server, "mistral", deltas=(deltas := []))
    await ask(server, "mistral", answer(conversation(), reply))
    assert deltas[0] == ("thinking", "Hm.")
    assert [chunk["type"] for chunk in server.requests[1].body["messages"][2]["content"]] == ["thinking", "text"]


@pytest.mark.parametrize("calls", [[], CALLS])
async def test_a_reply_with_no_finish_reason_is_whole(server, calls):
    server.queue(Say("Hi", calls, stop="unstated"))
    reply = await ask(server, "openai-compatible")
    assert (reply.stop, len(reply.parts)) == ("end", 1 + len(calls))


async def test_reasoning_that_only_the_total_counts_is_output(server):
    server.queue(Say("Hi", usage={"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 905}))
    assert (await ask(server, "xai")).usage.output_tokens == 805


@pytest.mark.parametrize(("model", "sent"), [("deepseek-flash", True), ("deepseek-v4-pro", False)])
async def test_only_a_model_with_vision_gets_images(server, model, sent):
    await ask(server, "deepseek", foreign(picture()), model=model)
    assert (b"image_url" in server.requests[0].raw) == sent


async def test_azure_gets_its_key_in_its_own_header(server):
    await ask(server, "azure")
    assert server.requests[0].headers["api-key"] == KEY and "authorization" not in server.requests[0].headers


@pytest.fixture(scope="module")
def lists():
    fake = catalogue.FakeCatalogue()
    yield fake
    fake.stop()


@pytest.mark.parametrize(
    ("provider", "name", "window"),
    [
        ("gemini", "gemini-2.5-pro", None),
        ("groq", "openai/gpt-oss-120b", 131_000),
        ("mistral", "mistral-small-latest", 262_000),
        ("xai", "grok-4.3", 1_000_000),
    ],
)
async def test_a_list_holds_the_chat_models_with_window_and_price(server, lists, tmp_path, provider, name, window):
    (model,) = (await fetch_listing(provider, lists.url(provider), catalogue.KEY, Home(tmp_path), 0, {})).models
    assert (model.id, model.context) == (name, window) and model.output_price > 0


async def test_a_400_can_reject_a_key(server, lists, tmp_path):
    with pytest.raises(KeyRejected):
        await fetch_listing("gemini", lists.url("gemini"), "wrong", Home(tmp_path), 0, {})
