"""Short ways to talk to the fake model through a real provider."""

import base64
import struct

import pytest

from deep_worker.config.settings import Settings
from deep_worker.log.entries import Reply
from deep_worker.log.parts import Call, Image, ToolSpec
from deep_worker.providers.base import (
    AssistantMessage,
    CallResult,
    Conversation,
    ModelError,
    ResultsMessage,
    UserMessage,
)
from deep_worker.providers.registry import open_model

KEY = "sk-made-up-for-tests"
MODELS = {
    "anthropic": "claude-opus-5-6",
    "openrouter": "anthropic/claude-opus-5.5",
    "deepseek": "deepseek-flash",
    "openai": "gpt-5.6",
    "ollama": "llama3:8b",
    "openai-compatible": "smol",
}
MORE_MODELS = {
    "gemini": "gemini-3-pro-preview",
    "groq": "groq-oss",
    "mistral": "mistral-small-latest",
    "xai": "grok-4.3",
    "azure": "gpt-5.6",
}
every_provider = pytest.mark.parametrize("provider", MODELS)
both_protocols = pytest.mark.parametrize("provider", ["anthropic", "openai-compatible"])
every_protocol = pytest.mark.parametrize("provider", ["anthropic", "openai-compatible", "openai"])


def png(side=10):
    return base64.b64encode(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", side, side)).decode()


def picture(side=10):
    return Image("image/png", png(side), "shot.png")


def conversation(text="Hello"):
    return Conversation("Be brief.", [ToolSpec("ls", "List.", {"type": "object"})], [UserMessage(text)], "t1")


def answer(talk, completion, images=()):
    """Append a reply, as it comes back from storage, and its results."""
    parts = Reply.parse(Reply(1, completion.parts).data()).parts
    results = [CallResult(p.id, p.name, "done", images=list(images)) for p in parts if isinstance(p, Call)]
    talk.messages += [AssistantMessage(parts), ResultsMessage(results) if results else UserMessage("More")]
    return talk


async def ask(server, provider, talk=None, *, key=KEY, deltas=None, larger_output=False, **flags):
    url = server.url if provider in ("anthropic", "azure") else server.url + "/v1"
    settings = Settings({"provider": provider, "model": (MODELS | MORE_MODELS)[provider], "base_url": url} | flags)
    settings.api_key = key
    seen = [] if deltas is None else deltas
    model = await open_model(settings)
    return await model.complete(talk or conversation(), lambda *delta: seen.append(delta), larger_output=larger_output)


async def failure(*args, **options):
    with pytest.raises(ModelError) as caught:
        await ask(*args, **options)
    return caught.value
