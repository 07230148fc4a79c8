"""Snapshots around the calls of real turns."""

import base64
import json

import pytest

from deep_worker.client.routes import RemoteThread
from deep_worker.errors import Conflict
from tests.fakes.model_server import Say
from tests.snapshots.desk import contents, tree
from tests.world import eventually


def shell(command, **more):
    return Say(calls=[("execute", {"command": command, **more})])


def run(world, *flags):
    result = world.cli_json("run", "-sp", *flags, "go")
    return RemoteThread(world.client, result["agent"], result["thread_id"]), result


def paths(result, key="changes"):
    return {file["path"]: (file["added"], file["removed"]) for file in result[key]}


def test_a_turn_tells_what_every_kind_of_step_changed(world, model):
    (world.workspace / "a").write_text("one\ntwo\n")
    (functions := world.root / "functions.py").write_text(
        "def make(path: str) -> int:\n    return open(path, 'wb').write(b'\\0')\n"
    )
    write = Say(
        calls=[
            ("write_file", {"file_path": "new/b", "content": "b\n"}),
            ("make", {"path": str(world.workspace / "by-function")}),
        ]
    )
    model.queue(shell("sed -i s/one/1/ a"), write, Say(calls=[("task", {"description": "x"})]))
    model.queue(shell("echo c > by-child"), "Made.", "Done.")
    before, told = tree(world.workspace), world.root / "told"
    flags = (
        "--tools",
        f"{functions}:make",
        "--verify",
        "touch by-check",
        "--notify",
        f"cat > {told}.x; mv {told}.x {told}",
    )
    thread, result = run(world, *flags)
    expected = {"a": (1, 1), "new/b": (1, 0), "by-function": (None, None), "by-child": (1, 0), "by-check": (0, 0)}
    assert paths(result) == expected and result["files_changed"] == 5
    assert model.requests[1].last_text.endswith("[deep-worker] Changed files: a (modified).")
    assert eventually(told.exists) and paths(json.loads(told.read_text())) == expected
    assert paths(thread.diff(step=3), "files") == {"by-child": (1, 0)}
    assert b"-one\n+1\n" in base64.b64decode(thread.diff()["patch"])
    assert thread.undo(None, {})["applied"] and tree(world.workspace) == before


def test_undo_takes_one_turn_at_a_time_and_the_model_is_told(world, model):
    model.queue(shell("touch first"), "Done.", shell("touch second"), "Done.", "Nothing to do.", "Noted.")
    thread, _ = run(world)
    for _ in range(2):
        run(world, "--thread", thread.id)
    assert paths(thread.diff(turn=2), "files").keys() == {"second"}
    assert thread.undo(None, {})["step"] == 2 and tree(world.workspace).keys() == {"first"}
    assert thread.undo(None, {})["step"] == 0 and not thread.undo(None, {})["applied"]
    assert thread.redo({})["applied"] and tree(world.workspace).keys() == {"first"}
    run(world, "--thread", thread.id)
    sent = model.requests[-1].raw.decode()
    assert sent.count("The user has undone") == 2 and sent.count("The user has brought back") == 1


def test_a_jobs_changes_are_told_and_undone_only_when_asked(world, model):
    wait = "until [ -e ../go ]; do sleep 0.01; done; echo x > by-job"
    model.queue(shell(wait, background=True), "Waiting.", "Done.")
    thread = RemoteThread(world.client, "default", world.detach("go", "-sp"))
    eventually(lambda: thread.state()["code"] == "jobs")
    with pytest.raises(Conflict, match="dwcli interrupt"):
        thread.undo(None, {})
    (world.workspace / "by-user").write_text("mine\n")
    world.kill_daemon()
    (world.root / "go").touch()
    assert paths(world.cli_json("wait", thread.id)).keys() == {"by-job", "by-user"}
    assert "by-job (added)" in model.requests[-1].last_text
    assert [each["unsure"] for each in thread.undo(None, {})["conflicts"]] == [True, True]
    assert thread.undo(None, {"keep": ["by-user"], "unsure": "undo"})["applied"]
    assert tree(world.workspace).keys() == {"by-user"}


@pytest.mark.parametrize("how", ["interrupt", "crash"])
def test_a_command_that_is_cut_off_can_be_undone(world, model, how):
    model.queue(shell("touch half; sleep 30"), "Done.")
    thread = RemoteThread(world.client, "default", world.detach("go", "-sp"))
    eventually((world.workspace / "half").exists)
    thread.interrupt() if how == "interrupt" else world.kill_daemon()
    assert paths(world.cli_json("wait", thread.id, code=None)).keys() == {"half"}
    assert thread.undo(None, {"unsure": "undo"})["applied"] and not tree(world.workspace)


DIES_IN_AN_UNDO = """
import os
from deep_worker.daemon.__main__ import main
from deep_worker.snapshots import restore
write = restore._write
restore._write = lambda *arguments: (write(*arguments), os._exit(9))
main()
"""


def test_an_undo_that_a_crash_cuts_off_is_finished_once(world, model):
    for name in "abc":
        (world.workspace / name).write_text("old\n")
    before = tree(world.workspace)
    world.patched_daemon("-c", DIES_IN_AN_UNDO)
    eventually(world.client.running)
    model.queue(shell("touch earlier"), "Done.", shell("sed -i s/old/new/ a b c"), "Done.")
    thread, pid = run(world)[0], world.daemon_pid()
    run(world, "--thread", thread.id)
    assert thread.undo(None, {})["applied"] and world.daemon_pid() != pid
    assert tree(world.workspace, skip=["earlier"]) == before and (world.workspace / "earlier").exists()
    assert sum("has undone" in message["content"] for message in world.history(thread.id)) == 1


def test_two_threads_that_write_in_one_folder_are_told_of_each_other(world, model):
    model.queue(shell("touch a; until [ -e b ]; do sleep 0.01; done; sleep 0.1"), shell("touch b"), "Done.", "Done.")
    first = world.detach("go", "-sp")
    eventually((world.workspace / "a").exists)
    second = run(world)[0].id
    world.until_status(first, "completed")
    for one, other in ((first, second), (second, first)):
        assert any(f"Thread {other} is changing files" in message["content"] for message in world.history(one))


@pytest.mark.parametrize("with_daemon", [True, False])
def test_snapshots_go_with_their_thread_and_a_fork_keeps_its_own(world, model, with_daemon):
    for number in range(40):
        (world.workspace / f"f{number}").write_text(f"text {number}\n")
    model.queue(shell("echo changed > f0"), shell("echo changed too > f1"), "Done.")
    thread, _ = run(world)
    fork, store = RemoteThread(world.client, "default", thread.fork(1)["thread_id"]), world.state / "default/snapshots"

    def remove(id):
        if not with_daemon:
            world.dw("--shutdown")
        world.cli("rm", id)
        return contents(store)

    assert world.cli_json("storage")["agents"][0]["snapshots"] > 0
    saved = remove(thread.id)
    assert b"text 0\n" in saved and b"text 1\n" not in saved
    world.client.ensure_daemon()
    assert fork.undo(None, {})["applied"] and (world.workspace / "f0").read_text() == "text 0\n"
    assert remove(fork.id) == b""


def test_a_backup_has_the_snapshots_only_with_the_keys(world, model):
    model.queue(shell("touch made"), "Done.")
    thread, _ = run(world)
    world.cli("backup", world.root / "plain")
    world.cli("backup", world.root / "whole", "--with-keys")
    world.dw("--shutdown")
    assert not (world.root / "plain/default/snapshots").exists()
    world.state.rename(world.root / "old")
    (world.root / "whole").rename(world.state)
    world.client.ensure_daemon()
    assert thread.undo(None, {})["applied"] and not tree(world.workspace)


async def test_a_turn_that_only_reads_takes_no_snapshot_and_nor_does_one_that_is_told_not_to(rig, model):
    model.queue(Say(calls=[("ls", {})]), shell("ls"), "Done.", shell("touch made"), "Done.")
    for flags in ({"skip_permissions": False}, {"skip_permissions": True, "snapshots": False}):
        await rig.start(**flags)
        row = await rig.turn("go")
        assert (row.status, row.turn.changes) == ("completed", [])
    assert not rig.dir.snapshots.exists()
