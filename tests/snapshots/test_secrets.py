"""Secrets can be undone, but are never readable in the store or shown."""

import base64
import json

import pytest

from deep_worker.config.paths import SNAPSHOT_KEY
from deep_worker.safety import secrets
from tests.snapshots.desk import contents, rows, tree
from tests.snapshots.test_in_daemon import paths, run, shell

PEM = "-----BEGIN PRIVATE KEY-----\nhush-pem\n"


def readable(store):
    files = b"".join(path.read_bytes() for path in store.rglob("*") if path.is_file())
    return files + contents(store)


@pytest.mark.parametrize("others", [0, 40])  # many files are saved as one pack
def test_secrets_come_back_but_are_not_readable(desk, monkeypatch, others):
    monkeypatch.setattr(secrets, "_keys", ("hush-known",))
    for number in range(others):
        desk.write(f"f{number}", str(number))
    files = {".env": "A=1\n\n\nB=hush-env\n", "deploy": PEM, "app.py": "key = 'hush-known'\n", "a.key": "hush-moved"}
    for name, text in files.items():
        desk.write(name, text)
    before = tree(desk.root)
    desk.run("sed -i s/A=1/A=2/ .env; rm deploy; echo >> app.py; mv a.key plain; echo shown > notes")
    desk.write(".env", desk.read(".env") + "C=hush-mine\n")
    desk.recorder.forget_secrets()
    desk.restart()
    assert b"+shown" in desk.patch() and b"hush" not in desk.patch()
    assert desk.undo()["applied"] and desk.read(".env") == files[".env"] + "C=hush-mine\n"
    assert tree(desk.root, skip=[".env"]) == {name: held for name, held in before.items() if name != ".env"}
    assert b"shown" in readable(desk.agent.snapshots) and b"hush" not in readable(desk.agent.snapshots)


@pytest.mark.parametrize("restarts", [False, True])
def test_an_untouched_secret_is_erased_and_saved_again_for_the_next_command(desk, monkeypatch, restarts):
    monkeypatch.setattr("deep_worker.snapshots.scan._SETTLED_NS", -(10**9))
    desk.write("sub/.env", "A=hush")
    with desk.step():
        desk.recorder.forget_secrets()
        assert desk.recorder.store.objects.vault.oids()
    desk.restart() if restarts else desk.recorder.forget_secrets()
    assert not desk.recorder.store.objects.vault.oids()
    desk.run("rm -r sub")
    assert desk.undo()["applied"] and desk.read("sub/.env") == "A=hush"


def test_a_lost_key_costs_only_the_secrets(desk):
    desk.write(".env", "A=hush")
    desk.run("rm .env; touch made")
    (desk.agent.path.parent / SNAPSHOT_KEY).unlink()
    [conflict] = desk.undo()["conflicts"]
    assert conflict["path"] == ".env" and SNAPSHOT_KEY in conflict["reason"]
    assert desk.undo(keep=[".env"])["applied"] and not tree(desk.root)


def test_no_output_shows_a_secret_and_only_a_backup_with_keys_has_the_key(world, model):
    (world.workspace / ".env").write_text("A=hush\n")
    (world.workspace / "id_rsa").write_text(PEM)
    model.queue(shell("rm .env"), "Done.")
    thread, result = run(world)
    diff = thread.diff()
    assert paths(result) == {".env": (None, None)} and "hush" not in json.dumps(result)
    assert not base64.b64decode(diff["patch"])
    assert diff["warnings"] == [".env was deleted. It may hold secrets, so the patch lacks it."]
    assert b"hush" not in readable(world.state / "default/snapshots")
    assert rows(world.state / "default/snapshots", "SELECT count(*) FROM secrets") == [(1,)]  # id_rsa's went
    world.cli("backup", world.root / "plain")
    world.cli("backup", world.root / "whole", "--with-keys")
    assert [(world.root / name / SNAPSHOT_KEY).exists() for name in ("plain", "whole")] == [False, True]
    world.kill_daemon()
    world.cli("undo", thread.id)
    assert (world.workspace / ".env").read_text() == "A=hush\n"
