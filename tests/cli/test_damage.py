"""An emptied or misspelt file is damage. Nothing runs without the budget and the rules that it held."""

import sqlite3
from contextlib import closing

import pytest


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (" \n", "is empty"),
        ('{\n  // a cap\n  "budget": 1\n}', "line 2 has a comment"),
        ('{\n  "budget": 1,\n}', "line 2 has a trailing comma"),
        ('{"budegt": 1}', '"budget" at the top level'),
        ('{"daily_budget": 1}', '"dailyBudget" at the top level'),
        ('{"permissions": {"Deny": ["execute"]}}', '"deny" inside "permissions"'),
        ('{"permissions.deny": ["execute"]}', '"deny" inside "permissions"'),
        ('{"permissions": {"deny": ["execute"]}, "permissions": {}}', "is there twice"),
    ],
)
def test_the_fault_of_a_config_is_named(world, text, cause):
    world.write_config()
    world.home.config.write_text(text)
    assert cause in world.cli("config", "show", code=2).stderr


def test_nothing_runs_on_an_emptied_config_with_no_good_one_known(world, model):
    world.dw("a")
    world.home.config.write_text("")
    assert "Restore it from a backup" in world.cli("run", "--agent", "a", "go", code=1).stderr
    assert not model.requests


def test_the_doctor_reports_each_emptied_file(world):
    names = ["config.json", "a/checkpoints.db", "b/schedules.json", "c/session_metadata.json"]
    for agent in "abc":
        (world.state / agent / "summaries").mkdir(parents=True)
    for name in names:
        (world.state / name).write_text("\n")
    report = world.dw("--doctor", code=1).stdout.splitlines()
    assert all(any(name in line and "is empty" in line for line in report) for name in names)


def test_nothing_runs_on_an_emptied_database(world, model):
    world.dw("a")
    world.dw("--stop", "a")
    (world.state / "a" / "checkpoints.db").write_bytes(b"")
    assert "move it away" in world.cli("run", "--agent", "a", "go", code=1).stderr
    assert not model.requests


def test_what_a_crash_leaves_of_a_new_database_is_no_damage(world):
    for name in ("a", "b"):
        (world.state / name / "summaries").mkdir(parents=True)
    (world.state / "a" / "checkpoints.db.tmp").write_bytes(b"SQL")
    with closing(sqlite3.connect(world.state / "b" / "checkpoints.db")) as db:
        db.execute("PRAGMA journal_mode = WAL")
    for name in ("a", "b"):
        world.cli("run", "--agent", name, "go")


def test_a_backup_names_the_damaged_thread_that_it_copies(world):
    bad, good = (world.cli_json("run", "go")["thread_id"] for _ in range(2))
    world.cli("backup", world.root / "sound")
    with closing(sqlite3.connect(world.state / "default" / "checkpoints.db")) as db, db:
        db.execute("DELETE FROM entries WHERE thread_id = ? AND seq = 2", (bad,))
    said = world.cli("backup", world.root / "copy", code=1).stderr
    assert f"Thread {bad} of default is damaged" in said and good not in said
    assert (world.root / "copy" / "default" / "checkpoints.db").exists()
