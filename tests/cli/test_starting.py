"""What a start compares, saves and makes private."""

import json

from deep_worker.cli.suggest import SUBCOMMANDS
from dwcli.subcommands import COMMANDS


def test_a_running_agent_refuses_other_flags_and_accepts_its_own(world):
    world.write_config(permissions={"deny": ["glob"]})
    flags = ["-sp", "--deny", "ls", "--deny", "grep", "--provider", "anthropic"]
    world.dw("status", *flags)
    for same in ([], flags, ["--provider", "anthropic", "--deny", "grep", "--deny", "ls", "-sp", "--max-steps", 50]):
        done = world.dw("status", *same)
        assert "already running" in done.stdout and not done.stderr
    assert "running, with --skip-permissions." in world.dw("status", *flags[1:], code=2).stderr
    assert "without --deny ls and with" in world.dw("status", "--deny", "ls", code=2).stderr
    assert "add --restart" in world.dw("status", env={"ANTHROPIC_API_KEY": "sk-ant-another-made-up-key"}).stderr


def test_every_switch_can_be_undone(world):
    world.dw("a", "-sp", "-m", "--use-sqlite", "--disable-web-search")
    world.dw("a", "--restart", "--no-sp", "--no-m", "--no-use-sqlite", "--no-disable-web-search")
    assert saved(world) == {"skip_permissions": False, "history_memory": False}
    world.dw("a", "--restart", "--enable-web-search")
    world.dw("a", "--restart", "--no-enable-web-search")
    assert "web_search" not in saved(world)


def saved(world):
    settings = json.loads(world.home.agent("a").metadata.read_text())["settings"]
    return {name: value for name, value in settings.items() if name != "dir"}


def test_a_login_in_an_address_is_not_saved(world, model):
    env = {"OLLAMA_BASE_URL": model.url.replace("//", "//me:made-up@password@")}
    world.dw("a", env=env)
    text = world.home.agent("a").metadata.read_text()
    assert "password" not in text and json.loads(text)["environment"]["OLLAMA_BASE_URL"] == model.url


def test_a_state_folder_made_by_hand_becomes_private_and_its_summaries_count(world):
    (folder := world.state / "old" / "summaries").mkdir(parents=True)
    (folder / "t.md").write_text("## Summarized at 2020-01-01T00:00:00Z\n\nlong ago\n")
    world.write_config()
    world.state.chmod(0o755), world.home.config.chmod(0o644)
    assert [found["sections"] for found in world.dw_json("--list-summaries")] == [1]
    world.dw("a")
    assert [path.stat().st_mode & 0o777 for path in (world.state, world.home.config)] == [0o700, 0o600]
    assert world.dw_json("--remove-before", "1y")["totals"]["sections"] == 1 and not (folder / "t.md").exists()


def test_prices_as_the_file_has_them(world):
    prices = {"input": 3, "output": 15, "cacheWrite": 3.75}
    assert world.cli_json("config", "set", "prices.m", json.dumps(prices)) == {"prices.m": prices}
    assert "input and output" in world.cli("config", "set", "prices.m", '{"input": "3"}', code=2).stderr


def test_an_agent_named_as_a_subcommand_is_attached_in_the_long_form(world):
    assert world.dw("list").stdout.endswith("Attach with: dwcli attach list\n")
    assert set(SUBCOMMANDS.split()) == {*COMMANDS, "summarise"}
