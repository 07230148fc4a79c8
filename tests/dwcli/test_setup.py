import json

import pytest

from dwcli.setup.panel import print_panel
from tests.fakes.catalogue import KEY
from tests.terminal import CTRL_C

DOWN, ESC = "\x1b[B", "\x1b"
PROVIDERS = "Where does your model run?"


def answer(screen, *pairs):
    for question, typed in pairs:
        screen.see(question)
        screen.enter(typed)


def saved(world):
    assert world.home.config.stat().st_mode & 0o777 == 0o600
    return json.loads(world.home.config.read_text())


def test_first_launch_leads_from_no_key_to_the_panel(world, terminal, catalogue):
    world.write_config(model="claude-opus-5-6", mine={"kept": 1})
    screen = terminal(env=catalogue.env | {"SHELL": "/bin/zsh"})
    answer(screen, (PROVIDERS, DOWN), ("(hidden)", "sk-mistyped"))
    screen.see("does not accept the key")
    screen.see("(hidden): ***********\nopenrouter does not accept")
    screen.see_last("(hidden):")
    screen.enter(f"\x1b[200~ {KEY}\r\n\x1b[201~")
    answer(screen, ("400 of 400", "CODER vendor7" + DOWN))
    screen.see("~/.deep_worker/config.json")
    for fact in ("zsh", "default · thread", "openrouter:vendor7/model-207", "openrouter, openalex"):
        assert fact in screen.text
    assert KEY not in screen.raw and "mistyped" not in screen.raw
    chosen = {"provider": "openrouter", "model": "vendor7/model-207", "apiKeys": {"openrouter": KEY}}
    assert saved(world) == chosen | {"mine": {"kept": 1}}
    assert {provider for provider, _, _ in catalogue.asked} == {"openrouter"}


def test_wd_agents_config_is_taken_over_only_at_the_end(world, terminal, catalogue):
    theirs = {"anthropicApiKey": KEY, "apiKeys": {"exa": "exa-key"}, "model": "claude-retired", "maxSteps": 7}
    (world.user_home / ".wdagent").mkdir()
    (world.user_home / ".wdagent/config.json").write_text(json.dumps(theirs) + "\r\n", "utf-8-sig")
    for last_key, code in ((CTRL_C, 130), ("\r", 0)):
        assert not world.home.config.exists()
        screen = terminal("setup", env=catalogue.env)
        answer(screen, ("Take these over?", "Y"), (PROVIDERS, ""), ("(hidden)", ""))
        screen.see("5 of 5")
        screen.press(last_key)
        assert screen.exit_code() == code and KEY not in screen.raw and "exa-key" not in screen.raw
    keys = {"anthropic": KEY, "exa": "exa-key"}
    assert saved(world) == {"apiKeys": keys, "provider": "anthropic", "model": "claude-opus-5-6", "maxSteps": 7}


def test_keys_in_the_environment_and_local_servers(world, terminal, catalogue):
    env = catalogue.env | {"ANTHROPIC_API_KEY": "sk-stale", "DEEPSEEK_API_KEY": KEY, "OLLAMA_BASE_URL": None}
    screen = terminal("setup", env=env)
    answer(screen, ("key in ANTHROPIC_API_KEY", ""))
    screen.see("Correct or unset ANTHROPIC_API_KEY")
    answer(screen, (PROVIDERS, "deepseek"))
    screen.see("1 of 1")
    screen.press(ESC)
    typed = catalogue.url("ollama").removeprefix("http://")
    answer(screen, (PROVIDERS, "ollama"), ("Server address", typed), ("2 of 2", DOWN))
    assert screen.exit_code() == 0
    urls = {"ollama": catalogue.url("ollama")}
    assert saved(world) == {"provider": "ollama", "model": "ollama:deepseek:7b", "baseUrls": urls}


def test_words_that_name_no_agent_and_setup_without_a_terminal(world):
    assert "needs a terminal" in world.cli("setup", code=2).stderr
    assert "Did you mean models?" in world.cli("modles", code=1).stderr
    assert "dwcli run 'fix the bug'" in world.cli("fix the bug", code=2).stderr


def test_the_agent_picker_and_flags_that_stay_with_the_thread(world, terminal):
    for name in ("alpha", "beta"):
        world.dw(name)
    screen = terminal("--model", "other-model")
    answer(screen, ("Attach to which agent?", DOWN))
    screen.see("openai-compatible:other-model")
    assert "beta · thread" in screen.text
    body = {"cwd": str(world.workspace), "env": world.env, "flags": {}, "thread": "main"}
    assert world.client.post("/internal/agents/beta/open", body)["model"] == "other-model"


@pytest.mark.parametrize("columns", [40, 80, 160])
def test_the_panel_fits_and_keeps_text_as_text(world, columns, monkeypatch, capsys):
    for name, value in {"COLUMNS": str(columns), "NO_COLOR": "1", "FORCE_COLOR": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    folder = "/[bold]/" + "long/" * 20 + "end"
    print_panel(world.home, {"agent": "a", "thread_id": "1", "provider": "p", "model": "m\x1b[2J", "dir": folder})
    shown = capsys.readouterr().out
    assert "\x1b" not in shown and max(map(len, shown.splitlines())) <= columns
    assert folder in "".join(shown.replace("│", "").split())


def test_setup_reaches_an_agent_that_already_runs_without_a_key(world, terminal, catalogue):
    world.dw("alpha", "--provider", "anthropic", env=catalogue.env)
    screen = terminal("alpha", env=catalogue.env)
    answer(screen, (PROVIDERS, "deepseek"), ("(hidden)", KEY), ("1 of 1", ""))
    screen.see("~/.deep_worker/config.json")
    assert "Model      deepseek:deepseek-flash" in screen.text and "Warning" not in screen.text


@pytest.mark.parametrize("keep", ["", "y"])
def test_a_saved_key_goes_to_a_new_server_only_if_the_user_says_so(world, terminal, catalogue, keep):
    name, url = "openai-compatible", catalogue.url("openai-compatible")
    world.write_config(provider=name, baseUrls={name: "http://127.0.0.1:1/v1"}, apiKeys={name: "old-servers-key"})
    screen = terminal("setup", env=catalogue.env | {"OPENAI_COMPATIBLE_BASE_URL": None})
    answer(screen, (PROVIDERS, ""), ("Server address", url), ("The saved key is for", keep), ("(hidden)", KEY))
    answer(screen, ("1 of 1", ""))
    assert screen.exit_code() == 0 and saved(world)["apiKeys"] == {name: KEY}
    assert ("old-servers-key" in {key for _, _, key in catalogue.asked}) == bool(keep)


def test_a_provider_that_the_user_backs_out_of_is_left_as_it_was(world, terminal, catalogue):
    before = {"baseUrls": {"ollama": "http://127.0.0.1:1/v1"}}
    world.write_config(**before)
    screen = terminal("setup", env=catalogue.env | {"DEEPSEEK_API_KEY": KEY, "OLLAMA_BASE_URL": None})
    answer(screen, (PROVIDERS, "ollama"), ("Server address", catalogue.url("ollama")))
    screen.see("2 of 2")
    screen.press(ESC)
    answer(screen, (PROVIDERS, "deepseek"), ("1 of 1", ""))
    assert screen.exit_code() == 0 and saved(world)["baseUrls"] == before["baseUrls"]


def test_a_key_that_was_typed_for_a_base_url_flag_is_saved_with_that_address(world, terminal, catalogue):
    url = catalogue.url("deepseek")
    elsewhere = catalogue.env | {"DEEPSEEK_BASE_URL": "http://127.0.0.1:1"}
    screen = terminal("--provider", "deepseek", "--base-url", url, env=elsewhere)
    answer(screen, (PROVIDERS, ""), ("(hidden)", KEY), ("1 of 1", ""))
    screen.see("default · thread")
    assert saved(world).get("baseUrls") == {"deepseek": url}
