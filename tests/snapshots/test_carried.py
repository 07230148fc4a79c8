"""Ignored files go back with the folder that carried them off."""

import random

import pytest

from tests.snapshots.desk import tree
from tests.snapshots.test_mishaps import Crash, crash
from tests.snapshots.test_random_changes import either_way  # noqa: F401


@pytest.fixture
def before(desk):
    desk.write(".gitignore", "*.log\nbuild/\n/dir/local\n")
    for name in ("dir/a", "dir/a.log", "dir/local/x", "dir/local/x.log", "dir/sub/build/out", "other/b", "other/a.log"):
        desk.write(name, name)
    return tree(desk.root)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    "commands",
    [
        ["mv dir dir2"],
        ["mv dir dir2; mkdir dir"],
        ["mv dir dir2", "mkdir deep; mv dir2 deep/dir3", "mv deep/dir3/sub up"],
        ["mv dir dir2", "mv other dir"],
    ],
)
def test_undo_and_redo_move_them(desk, before, commands):
    for command in commands:
        desk.run(command)
    after = tree(desk.root)
    assert not any("log" in path or "build" in path for path in desk.changed())
    for _ in range(2):
        assert desk.undo()["warnings"] == [] and tree(desk.root) == before
        assert desk.redo()["warnings"] == [] and tree(desk.root) == after


@pytest.mark.parametrize("seed", range(3))
def test_random_renames(desk, before, seed):
    rng, states = random.Random(seed), [before]
    for number in range(4):
        folder = rng.choice(
            [
                path
                for path in sorted(states[-1])
                if path.rpartition("/")[2][0] in "dosn" and (desk.root / path).is_dir()
            ]
        )
        desk.run(f"mv {folder} n{number}")
        states.append(tree(desk.root))
    assert desk.undo(step := rng.randrange(4))["applied"] and tree(desk.root) == states[step]


def test_nothing_is_overwritten(desk, before):
    desk.run("mv dir dir2")
    desk.write("dir/a.log", "mine")
    [warning] = desk.undo()["warnings"]
    assert "dir/a.log" in warning and (desk.read("dir/a.log"), desk.read("dir2/a.log")) == ("mine", "dir/a.log")


def test_a_new_folder_is_not_taken_for_a_deleted_one(desk, before):
    desk.run("rm -r other; sleep 0.03; mkdir new; echo new > new/a.log")
    assert desk.undo()["applied"] and desk.read("new/a.log") == "new\n"


def test_a_crash_among_the_moves_is_finished(desk, before):
    desk.run("mv dir dir2")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Crash):
        patch.setattr("deep_worker.snapshots.carried.sync_dir", lambda folder: crash())
        desk.undo()
    desk.restart()
    assert desk.undo()["applied"] and tree(desk.root) == before
