"""A typo in config.json leaves the last good settings in force."""

import json
import random

import pytest

from deep_worker.agent.environments import Environments
from deep_worker.agent.registry import Registry
from deep_worker.config.in_force import ConfigFile, config_in_force, config_warning
from deep_worker.config.paths import Home
from deep_worker.config.settings import Settings
from deep_worker.daemon import housekeeping
from deep_worker.errors import Refused
from tests.fakes.model_server import Say
from tests.removal.test_removal import add_thread, ids

KEY = "made-up-key-in-the-file"
GOOD = {
    "apiKeys": {"openai-compatible": KEY},
    "budget": 5,
    "permissions": {"deny": ["execute(touch *)"]},
    "other": {"token": "made-up-token"},
}
TEXT = json.dumps(GOOD, indent=2)


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    home.config.write_text(TEXT)
    ConfigFile(home).current()
    return home


def test_work_goes_on_under_the_old_rules_even_after_a_reboot(world, model):
    world.write_config(**GOOD, prices={"fake-model": {"input": 1, "output": 1}})
    world.dw("a", "-sp")
    world.home.config.write_text(world.home.config.read_text()[:-1] + ",}")
    world.reboot()
    model.queue(Say(calls=[("execute", {"command": "touch made"})]), "Done.")
    done = world.cli("run", "--agent", "a", "go")
    assert "Done." in done.stdout and not (world.workspace / "made").exists() and model.requests[0].key == KEY
    for said in (done.stderr, world.dw("--status").stderr, world.dw_json("--status")["warnings"][0]):
        assert "trailing comma" in said and "last good settings stay in force" in said
    assert "last good settings stay in force" in world.dw("--doctor", code=1).stdout


def test_the_copy_holds_no_secret_and_a_removed_key_is_gone(home):
    home.config.write_text(TEXT.replace(KEY, "") + ",")
    assert not any("made-up" in path.read_text() for path in home.root.iterdir() if path != home.config)
    assert config_in_force(home).secrets() == [] and config_in_force(home).get("budget") == 5


def test_a_running_process_keeps_the_key_of_an_emptied_file(home):
    (file := ConfigFile(home)).current()
    home.config.write_text("")
    assert file.current().data == GOOD and "is empty" in file.warning
    home.config.write_text('{"budget": 7}')
    assert file.current().data == {"budget": 7} and not file.warning


@pytest.mark.parametrize(
    ("text", "budget", "more"),
    [
        ('{"budget": 2, "permissions": {"deny": ["execute(rm [a]*)", "task",]}}', 2, ["execute(rm [a]*)", "task"]),
        ("{'budegt': '$1.50', 'permissions': {'Deny': 'execute', 'allow': ['read_file']}}", 1.5, ["execute"]),
        ('{"budget": 50,\n// "budget": 1\n"permissions": {"deny": []}}', 5, []),
        ('{"budget": "five"}', 5, []),
        ('{"permissions": ["x"]}', 5, []),
    ],
)  # fmt: skip
def test_a_faulty_file_can_tighten_but_never_loosen(home, text, budget, more):
    home.config.write_text(text)
    settings = Settings(config=config_in_force(home))
    assert (settings.budget, settings.deny, settings.allow) == (budget, ["execute(touch *)", *more], ())


def test_with_no_good_one_known_a_faulty_file_is_refused(home):
    home.config.unlink()
    (file := ConfigFile(home)).current()
    home.config.write_text('{"budget": 1,}')
    with pytest.raises(Refused, match="trailing comma"):
        file.current()
    assert config_warning(home) is None


def test_no_slip_that_is_noticed_drops_the_budget_or_a_rule(home):
    rng, noticed = random.Random(15), 0
    for _ in range(100):
        at = rng.randrange(len(TEXT))
        home.config.write_text(TEXT[:at] + rng.choice(["", *"\"',:[]{}\\\n"]) + TEXT[at + rng.choice([0, 1, 9]) :])
        if config_warning(home):
            noticed += 1
            settings = Settings(config=config_in_force(home))
            assert settings.budget <= 5 and "execute(touch *)" in settings.deny
    assert noticed > 50


async def test_retention_waits_for_the_correction(world):
    dir, agents = world.home.agent("a"), Registry(world.home, Environments())
    add_thread(dir, "old", 10)
    world.write_config(retention="30d")
    agents.config.current()
    world.home.config.write_text('{"retention": "off",}')
    await housekeeping.apply_retention(agents)
    assert ids(dir) == {"old"} and agents.config.current().get("retention") == "30d"


def test_the_doctor_names_a_misspelt_key_that_is_no_fault(world):
    world.write_config(retension="90d", maxsteps=5, limits={"maxStdot": 9, "maxStderr": 900}, theme="dark")
    said = [line for line in world.dw("--doctor", code=None).stdout.splitlines() if "is not a setting" in line]
    assert [line.split()[-1] for line in said] == ["retention?", "maxSteps?", "limits.maxStdout?"]
