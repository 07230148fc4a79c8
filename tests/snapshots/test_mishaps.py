"""Undo and its record under a crash, a full disk, a cancel and a race."""

import errno
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from deep_worker.client.routes import RemoteThread
from deep_worker.errors import DeepWorkerError
from deep_worker.snapshots import journal, moves, restore, undo
from tests.fakes.model_server import Say
from tests.snapshots.desk import Desk, tree
from tests.snapshots.test_in_daemon import paths, run, shell
from tests.world import eventually

LINES = "first\n2\n3\n4\nlast\n"


class Crash(BaseException):
    pass


@contextmanager
def at_sync(numbers, act):
    """Act when an undo has written its nth draft, which has yet to take its file's place."""
    calls = []

    def sync(descriptor):
        calls.append(descriptor)
        if len(calls) in numbers:
            act()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(restore, "sync_file", sync)
        yield


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def crash():
    raise Crash


@pytest.fixture
def edited(desk):
    for name in "abc":
        desk.write(name, LINES)
    desk.run("sed -i s/first/agent/ a b c; touch new")
    return desk


def crash_in_undo(desk):
    with at_sync([2], crash), pytest.raises(Crash):
        desk.undo()
    desk.restart()


def test_an_undo_or_a_redo_that_fails_midway_changes_nothing(edited):
    for act in (edited.undo, edited.redo):
        before, record = tree(edited.root), edited.changed()
        with at_sync([2], fill_disk), pytest.raises(DeepWorkerError, match=r"No space left.*No file was changed"):
            act()
        assert (tree(edited.root), edited.changed()) == (before, record)
        assert act()["applied"] and tree(edited.root) != before
    assert len(journal.untold(edited.recorder, "t")) == 2


def test_an_undo_that_can_go_neither_on_nor_back_says_so(edited):
    with at_sync(range(2, 9), fill_disk), pytest.raises(DeepWorkerError, match="half done"):
        edited.undo()
    with pytest.raises(DeepWorkerError, match="half done"):
        edited.undo(dry_run=True)
    assert edited.undo()["applied"] and [edited.read(name) for name in "abc"] == [LINES] * 3


def test_the_request_that_finishes_an_undo_can_be_repeated(desk):
    desk.run("touch earlier")
    desk.write("a", LINES), desk.write("b", LINES)
    desk.run("sed -i s/first/agent/ a b")
    with at_sync([2], crash), pytest.raises(Crash):
        desk.undo(to=1)
    for _ in range(2):
        assert undo.undo(desk.recorder, undo.Request("t", "again"), None, [0, 1])["step"] == 1
    assert (desk.root / "earlier").exists()


def test_what_the_user_edits_after_a_crash_in_an_undo_is_merged_or_else_not_called_undone(edited):
    crash_in_undo(edited)
    edited.write("b", edited.read("b").replace("last", "user"))
    edited.write("c", edited.read("c").replace("agent", "agent and user"))
    report = edited.undo()
    assert edited.read("b") == LINES.replace("last", "user") and "agent and user" in edited.read("c")
    assert paths(report, "files").keys() == {"a", "b", "new"} and len(report["warnings"]) == 1
    assert edited.changed() == {"c": "modified"}


def test_a_save_while_an_undo_writes_that_file_is_kept(edited):
    with at_sync([1], lambda: edited.write("a", edited.read("a").replace("last", "user"))):
        edited.undo()
    assert edited.read("a") == LINES.replace("last", "user")


def test_two_agents_can_undo_in_one_folder_at_once(desk, tmp_path):
    other = Desk(tmp_path, agent="b")
    desk.write("a", "a\n"), desk.write("b", "b\n")
    desk.run("rm a")
    other.run("rm b", thread="u")
    with at_sync([1], lambda: other.undo(thread="u")):
        desk.undo()
    other.recorder.close()
    assert (desk.read("a"), desk.read("b")) == ("a\n", "b\n")


def test_a_file_tool_that_is_killed_leaves_no_draft(desk):
    tag = desk.open(file="new/a")
    dies = "import os, sys; from deep_worker.tools.files import store; store.sync_file = os._exit; "
    dies += "store.store(store.Path(sys.argv[1]), 'a', None, b'text', False)"
    subprocess.run([sys.executable, "-c", dies, desk.root / "new/a"], env={})
    assert os.listdir(desk.root / "new")
    desk.restart()
    desk.recorder.finish(tag)
    assert desk.undo()["applied"] and not tree(desk.root)


@pytest.mark.parametrize("source", ["build/only", "../only"])
@pytest.mark.parametrize("target", ["new", "existing"])
def test_the_only_copy_of_a_file_that_was_moved_in_is_not_destroyed_unasked(desk, source, target):
    for name, text in {".gitignore": "build/\n", source: "mine\n", "existing": "1", "a": "2", "b": "3"}.items():
        desk.write(name, text)
    time.sleep(2 * moves.TICK_NS / 1e9)
    desk.run(f"mv {source} {target}; mv a renamed; chmod +x b; ln .gitignore linked")
    assert [(each["path"], each["unsure"]) for each in desk.undo()["conflicts"]] == [(target, True)]


def test_a_copy_with_an_old_date_is_not_taken_for_a_move(desk):
    desk.run("echo x > unpacked; touch -t 200001010000 unpacked")
    if moves.birth(os.fsencode(desk.root / "unpacked")) is None:
        pytest.skip("this file system keeps no time of birth")
    assert desk.undo()["applied"]


def test_a_folder_that_is_replaced_by_a_link_comes_back(desk):
    desk.write("lib/a", "one\n"), desk.write("other/a", "two\n")
    before = tree(desk.root)
    desk.run("rm -r lib; ln -s other lib")
    assert desk.changed() == {"lib": "added", "lib/a": "deleted"}
    assert desk.undo()["applied"] and tree(desk.root) == before


def test_the_diff_after_a_redo_is_what_the_files_hold(edited):
    edited.undo()
    edited.run("sed -i s/last/later/ a")
    assert edited.redo(keep=["b"])["applied"] and edited.changed().keys() == {"a", "c", "new"}
    assert b"+agent\n 2\n 3\n 4\n-last\n+later\n" in edited.patch()
    assert edited.undo()["applied"] and edited.read("a") == LINES


def test_steps_that_a_full_disk_kept_from_being_recorded_are_named_once_there_is_room(desk):
    db, tag = desk.recorder.store.db, desk.open()
    desk.write("unrecorded", "x")
    db.set_authorizer(lambda action, *_: action in (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_DELETE))  # 1 denies
    with pytest.raises(DeepWorkerError):
        desk.recorder.finish(tag)
    desk.open()
    assert desk.warning
    db.set_authorizer(None)
    assert "steps 1 to 2 are missing" in desk.undo()["warnings"][0]
    desk.restart()
    assert not desk.recorder.windows


SLOW_WRITE = """
import pathlib, time
from deep_worker.daemon.__main__ import main
from deep_worker.tools.files import store
store.sync_file = lambda descriptor: time.sleep(0.5)
main()
"""


def test_a_write_that_an_interrupt_comes_too_late_for_is_recorded(world, model):
    world.patched_daemon("-c", SLOW_WRITE)
    eventually(world.client.running)
    model.queue(Say(calls=[("write_file", {"file_path": "a", "content": "a\n"})]), "Done.")
    thread = RemoteThread(world.client, "default", world.detach("go", "-sp"))
    eventually(lambda: os.listdir(world.workspace))
    thread.interrupt()
    eventually((world.workspace / "a").exists)
    assert paths(thread.diff(), "files").keys() == {"a"}


def test_the_model_is_told_of_an_undo_after_the_snapshots_were_started_afresh(world, model):
    model.queue(shell("touch a"), "Done.", shell("touch b"), "Done.")
    thread, _ = run(world)
    thread.undo(None, {})
    (world.state / "default/snapshots").rename(world.root / "away")
    run(world, "--thread", thread.id)
    thread.undo(None, {})
    assert sum("has undone" in message["content"] for message in world.history(thread.id)) == 2


def test_a_store_of_the_first_format_still_undoes(edited):
    store = edited.recorder.store
    store.objects.export(
        [oid for (oid,) in store.db.execute("SELECT oid FROM blobs")], store.objects.folder / "objects"
    )
    store.db.executescript("DROP TABLE blobs; ALTER TABLE files DROP is_private; PRAGMA user_version = 1")
    edited.restart()
    edited.run("rm a")
    assert edited.undo()["applied"] and [edited.read(name) for name in "abc"] == [LINES] * 3
