import pytest

from deep_worker.config.file import Config
from deep_worker.config.settings import Settings
from deep_worker.models import facts, ollama

INFO = {"general.architecture": "smollm3", "smollm3.context_length": 65_536, "general.parameter_count": 3_075_098_624}


@pytest.fixture(autouse=True)
def unloaded(server, monkeypatch):
    monkeypatch.setattr(facts, "_windows", {})
    monkeypatch.setattr(ollama, "_cards", {})
    server.tell_window, server.window, server.models, server.card = True, 16_384, [], {"model_info": INFO}


async def found(server, model="smol", **options):
    settings = Settings({"provider": "ollama", "model": model, "base_url": f"{server.url}/v1"})
    return await facts.model_facts(settings, Config(), **options)


async def test_a_loaded_model_states_its_window(server):
    server.models = ["smol"]
    assert ((await found(server)).window, server.models) == (16_384, ["smol"])


async def test_an_unloaded_model_is_loaded_to_learn_its_window(server):
    assert ((await found(server)).window, server.models) == (16_384, ["smol"])


async def test_a_mere_look_loads_nothing_and_does_not_hide_the_window(server):
    assert ((await found(server, load=False)).window, server.models) == (None, [])
    assert (await found(server)).window == 16_384


@pytest.mark.parametrize(
    ("model", "card", "window"),
    [
        ("smol", {"parameters": "num_ctx                        32768"}, 32_768),
        ("smol", {"parameters": "num_ctx                        1.048576e+06"}, 65_536),
        ("smol", {"remote_host": "https://ollama.com:443"}, 65_536),
        ("big:120b-cloud", {}, 65_536),
    ],
)
async def test_a_model_that_fixes_its_window_is_not_loaded(server, model, card, window):
    server.card |= card
    assert ((await found(server, model)).window, server.models) == (window, [])


async def test_a_version_that_states_no_window_has_its_old_default(server):
    server.window = None
    assert (await found(server)).window == 4096


async def test_the_last_window_holds_while_the_server_is_away(server, monkeypatch):
    monkeypatch.setattr(facts, "WINDOW_MAX_AGE", 0)
    await found(server)
    server.stop()
    assert (await found(server)).window == 16_384


async def test_the_parameter_count(server):
    assert (await found(server)).parameters == 3_075_098_624
