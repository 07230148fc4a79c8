import socket

import pytest

from deep_worker.config.file import Config
from deep_worker.config.settings import Settings, variable
from deep_worker.models import facts
from deep_worker.models.facts import model_facts


@pytest.fixture(autouse=True)
def nothing_cached(monkeypatch):
    monkeypatch.setattr(facts, "_windows", {})


async def window(url, provider, model):
    flags = {"provider": provider, "model": model, "base_url": f"{url}/v1"}
    return (await model_facts(Settings(flags, {variable(provider, "API_KEY"): "made-up"}), Config())).window


@pytest.mark.parametrize(
    ("provider", "model", "route", "otherwise"),
    [
        ("anthropic", "claude-opus-5-6", "/v1/models/claude-opus-5-6", 1_000_000),
        ("openrouter", "anthropic/claude-opus-5.6", "/v1/models", 1_000_000),
        ("openai-compatible", "smol", "/v1/models", None),
        ("openai-compatible", "smol", "/props", None),
        ("openai-compatible", "smol", "/api/ps", None),
    ],
)
async def test_a_local_servers_figure_wins_and_is_kept(server, provider, model, route, otherwise):
    server.window, server.models, server.window_route = 12_345, ["other", model], route
    assert await window(server.url, provider, model) == otherwise
    facts._windows.clear()
    server.tell_window = True
    assert await window(server.url, provider, model) == 12_345
    server.window = 99
    assert await window(server.url, provider, model) == 12_345
    assert all(key == ("made-up" if path.startswith("/v1/") else None) for path, key in server.lookups)
    assert server.requests == server.refused == []


@pytest.mark.parametrize("name", ["fake-model", "any-other"])
async def test_llama_cpp_states_the_size_of_its_one_model(server, name):
    server.tell_window, server.window, server.meta = True, 8192, {"n_params": 1_711_376_384}
    flags = {"provider": "openai-compatible", "model": name, "base_url": f"{server.url}/v1"}
    found = await model_facts(Settings(flags), Config())
    assert (found.window, found.parameters) == (8192, 1_711_376_384)


@pytest.mark.parametrize("figure", [None, 0, -1, True, "big", [1]])
async def test_a_senseless_figure_is_unknown(server, figure):
    server.tell_window, server.window = True, figure
    assert await window(server.url, "openai-compatible", "fake-model") is None


async def test_a_silent_or_absent_server_is_unknown(server, monkeypatch):
    monkeypatch.setattr(facts, "WINDOW_TIMEOUT", 0.05)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert await window(url, "openai-compatible", "refused") is None
        silent.listen()
        assert await window(url, "openai-compatible", "ignored") is None
