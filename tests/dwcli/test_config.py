import json

import pytest

from deep_worker.errors import Refused
from dwcli.commands.config import save_settings, spelling

KEY = "sk-made-up-0123456789abcd"


def test_set_keeps_unknown_keys_and_show_masks_secrets(world):
    world.write_config(theme={"dark": True}, anthropicApiKey="old", mine={"authToken": KEY})
    done = world.cli("config", "set", "apikeys.Anthropic", "-", input=f"\ufeff{KEY}\r\n")
    assert "ANTHROPIC_API_KEY is set" in done.stderr
    world.cli("config", "set", "maxSteps", "7")
    world.cli("config", "set", "confirmShell", "False")
    assert json.loads(world.home.config.read_text()) == {
        "theme": {"dark": True},
        "mine": {"authToken": KEY},
        "anthropicApiKey": KEY,
        "apiKeys": {"anthropic": KEY},
        "maxSteps": 7,
        "confirmShell": False,
    }
    assert world.home.config.stat().st_mode & 0o777 == 0o600
    shown = world.cli("config", "show").stdout
    assert "apiKeys.anthropic = ****abcd" in shown and "maxSteps = 7" in shown
    assert KEY not in done.stdout + shown + json.dumps(world.cli_json("config", "show"))
    assert not world.client.running()


def test_show_names_the_provider_in_force(world):
    world.write_config(model="ollama:qwen3")
    shown = world.cli("config", "show").stdout
    assert "provider = ollama (named by the model)" in shown and "provider = anthropic" not in shown


def test_setting_hooks_says_how_to_add_them():
    with pytest.raises(Refused, match="with an editor"):
        spelling("Hooks.Stop")


def test_bad_values_change_nothing(world):
    world.write_config(maxSteps=3)
    for key, value, cause in [
        ("maxSteps", "ten", "whole number"),
        ("provider", "acme", "not one of"),
        ("baseUrls.ollama", "localhost:1", "not a URL"),
        ("apiKeys.openai", "two words", "one word"),
        ("maxStep", "1", "maxSteps"),
    ]:
        assert cause in world.cli("config", "set", key, value, code=2).stderr
    assert json.loads(world.home.config.read_text()) == {"maxSteps": 3}
    world.home.config.write_text("{broken")
    assert "Cannot read" in world.cli("config", "set", "maxSteps", "1", code=2).stderr
    assert world.home.config.read_text() == "{broken"


def test_a_key_reaches_a_turn_that_paused_for_it(world, model):
    paused = world.cli_json("run", "--model", "deepseek:deepseek-flash", "go", code=3)
    assert "config set apiKeys.deepseek" in paused["reason"] and not paused["text"]
    assert paused["thread_id"] in world.cli("config", "set", "apiKeys.deepseek", KEY).stderr
    assert world.cli("wait", paused["thread_id"]).stdout == "ok\n"
    assert model.requests[0].key == KEY


def test_saving_several_settings_and_removing_some(world):
    world.write_config(theme="dark", model="old", anthropicApiKey="old", apiKeys={"anthropic": "old"})
    values = {"model": None, "apiKeys.anthropic": None, "baseUrls.ollama": None, "prices.a.b": {"input": 1}}
    assert save_settings(world.home, values | {"provider": "ollama"}) == []
    saved = json.loads(world.home.config.read_text())
    assert saved == {"theme": "dark", "prices": {"a.b": {"input": 1}}, "provider": "ollama"}


@pytest.mark.parametrize("typed", [KEY, f"apiKeys.exa={KEY}", f"apiKeys.exa:{KEY}"])
def test_a_key_in_the_wrong_place_is_not_repeated(typed):
    with pytest.raises(Refused, match="is not a setting") as refusal:
        spelling(typed)
    assert KEY not in str(refusal.value)
