"""What an undo does in a worktree, and what it cannot reach from there."""

from pathlib import Path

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
