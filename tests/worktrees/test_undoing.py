"""What an undo does in a worktree, and what it cannot reach from there."""

from pathlib import Path

from deep_worker.log.entries import Notice
from tests.worktrees.conftest import shell


def names(folder):
    return {path.name for path in Path(folder).glob("*.new")}


def test_an_undo_stays_in_its_own_worktree_and_says_so(world, repo, model):
    model.queue(shell("touch a.new"), "Done.", "Here.")
    source = world.cli_json("run", "-sp", "--worktree", "--setup", "true", "go")["thread_id"]
    fork = world.cli_json("fork", source)["thread_id"]
    assert "gets its files after --setup" in world.cli("undo", fork, code=2).stderr
    world.cli("run", "--thread", fork, "hello")
    assert world.cli_json("undo", fork)["warnings"] == []
    paths = {row["thread_id"]: row["path"] for row in world.cli_json("worktrees")}
    assert (names(paths[fork]), names(paths[source])) == (set(), {"a.new"})

    world.cli("merge", source)
    [warning] = world.cli_json("undo", source)["warnings"]
    assert f"dwcli merge {source}" in warning and names(repo) == {"a.new"}
    world.cli("merge", source)
    assert not names(repo)


async def test_the_user_and_the_model_hear_of_tools_that_stay_in_the_checkout(rig, repo, model, tmp_path):
    (file := tmp_path / "mine.py").write_text(
        'def stamp(path: str) -> str:\n    """Stamp a file."""\n    return path\n'
    )
    for worktree in (False, True):
        await rig.start(worktree=worktree, tools=[f"{file}:stamp"])
        model.queue("Done.")
        notices = [entry.text for entry in rig.entries((await rig.turn("go")).id) if isinstance(entry, Notice)]
        for told in (notices, model.requests[-1].body):
            assert ("do not run in the worktree: stamp." in str(told)) == worktree
