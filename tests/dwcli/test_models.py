import json
import random
import sys

import pytest

from deep_worker.models.listing import Model, list_models
from deep_worker.models.server import NoAnswer
from dwcli.setup.columns import cells
from dwcli.setup.guide import check_key
from tests.fakes.catalogue import KEY
from tests.terminal import Terminal

DOWN, PAGE_DOWN, CTRL_U = "\x1b[B", "\x1b[6~", "\x15"


@pytest.fixture
def listed(world, catalogue):
    return lambda provider: list_models(provider, catalogue.url(provider), KEY, world.home)


def test_anthropics_pages_are_joined_and_priced(listed):
    claude = listed("anthropic")
    assert len(claude.models) == 5  # over three pages
    assert claude.find("claude-haiku-4-5-20251001")[2:] == (200_000, 1, 5, True, True)
    assert claude.find("claude-unheard-of")[2:] == (None, None, None, True, True)


def test_openrouter_states_prices_and_tool_support(listed):
    routed = listed("openrouter")
    assert routed.find("vendor3/model-003:nitro") == Model("vendor3/model-003", "Model 3", 4000, 0.03, 0.15, True, True)
    assert routed.find("vendor2/model-002").tools is False


def test_bare_ids_are_filtered_and_priced(listed):
    assert [model[:5] for model in listed("openai").models] == [("gpt-4o", "gpt-4o", 128_000, 2.5, 10)]
    assert listed("deepseek").find("deepseek-flash")


def test_ollama_is_asked_about_each_model(listed):
    local = listed("ollama")
    assert [(m.id, m.context, m.tools) for m in local.models] == [
        ("qwen3:latest", 40960, True),
        ("deepseek:7b", 40960, False),
    ]
    assert local.find("qwen3").tools


def test_a_compatible_server_states_its_window(listed):
    assert listed("openai-compatible").models == [Model("served", "served", 32768)]


def test_an_unknown_provider_has_no_list(world):
    with pytest.raises(NoAnswer, match="no list"):
        list_models("from-the-future", None, None, world.home)


def test_the_cache_stands_in_for_a_broken_server(world, catalogue):
    def listed(url=None, **options):
        return list_models("openrouter", url or catalogue.url("openrouter"), KEY, world.home, **options)

    live = listed()
    assert listed(max_age=60) == live and len(catalogue.asked) == 1 and not live.notice
    (kept,) = world.state.glob(".cache/models/*")
    assert KEY not in kept.read_text()
    for catalogue.broken in [(503, b""), (200, b"<html>"), (200, b'{"error": {}}'), (200, b"[" * 100_000)]:
        assert (old := listed()).models == live.models and "cached at" in old.notice
    with pytest.raises(NoAnswer):
        listed(catalogue.url("openrouter") + "/elsewhere")
    kept.write_text('{"fetched_at": 1, "models": [{"id": 5, "name": null}]}')
    with pytest.raises(NoAnswer):
        listed()


def test_odd_fields_never_break_a_list(world, catalogue):
    rng = random.Random(6)
    odd = [None, True, -1, "-1", "nan", "1e999", 10**400, "", "\x1b[2J", "\ud800", [], {}, {"prompt": "inf"}]
    for item in catalogue.routed[1:]:
        item[rng.choice(list(item))] = rng.choice(odd)
    catalogue.routed += odd
    models = list_models("openrouter", catalogue.url("openrouter"), None, world.home).models
    assert len(models) > 300 and all("".join(cells(model)).isprintable() for model in models)
    json.dumps(models, allow_nan=False)


def test_a_key_is_checked_where_it_counts(world, catalogue, monkeypatch):
    monkeypatch.setenv("DEEP_WORKER_HOME", str(world.state))
    monkeypatch.setenv("OPENROUTER_BASE_URL", catalogue.url("openrouter"))
    assert check_key("openrouter", f" {KEY}\n") is None
    problem = check_key("openrouter", "sk-wrong")
    assert "does not accept" in problem and "sk-wrong" not in problem
    assert "ASCII" in check_key("openrouter", "sk-…")
    assert check_key("exa", "anything") is None
    catalogue.broken = (503, b"")
    assert check_key("openrouter", "sk-wrong") is None


def test_the_models_command(world, catalogue):
    lines = world.cli("models", "--provider", "OpenRouter", "CODER", env=catalogue.env).stdout.splitlines()
    assert len(lines) == 5 and lines[2].split() == ["vendor3/model-107", "108K", "1.07", "5.35", "yes"]
    assert "No API key for anthropic" in world.cli("models", env=catalogue.env, code=2).stderr
    catalogue.stop()
    offline = world.cli("models", "--provider", "openrouter", "--format", "json", env=catalogue.env)
    assert len(json.loads(offline.stdout)) == 400 and "cached at" in offline.stderr


def test_the_browser_changes_provider_off_the_main_thread_in_a_narrow_window(world, catalogue):
    code = (
        "import asyncio; from dwcli.setup.browser import choose_model;"
        "print(asyncio.run(asyncio.to_thread(choose_model, 'claude-code', None)))"
    )
    env = world.environment(catalogue.env | {"OPENROUTER_API_KEY": KEY})
    screen = Terminal([sys.executable, "-c", code], env, world.workspace, rows=16, columns=40, forks=world.forks)
    try:
        screen.see("has no list")
        screen.press("\t")
        screen.see("Whose models?")
        assert "anthropic" not in screen.text  # it has no key
        screen.enter("router")
        screen.see("400 of 400")
        screen.press(PAGE_DOWN * 40)
        screen.see("> vendor7/model-399     400K    3.99")
        screen.press("no such" + CTRL_U + "coder" + DOWN)
        screen.see("4 of 400")
        screen.enter("")
        screen.see("('openrouter', 'vendor3/model-107')")
        assert {provider for provider, _, _ in catalogue.asked} == {"openrouter"}
    finally:
        screen.close()
