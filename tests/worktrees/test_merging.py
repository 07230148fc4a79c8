"""Making, merging and removing worktrees of real repositories, with no daemon."""

import os
import random
import shutil
from pathlib import Path

import pytest

from deep_worker.config.settings import Settings
from deep_worker.errors import CapabilityError, Conflict, Refused
from deep_worker.snapshots import git as git_program
from deep_worker.worktrees import making, record
from deep_worker.worktrees.merging import into_checkout
from deep_worker.worktrees.removing import drop, state_of
from tests.worktrees.conftest import commit, git, put


def plan(world, id="aaaa", memory_only=False, **flags):
    settings = Settings({"dir": str(world.workspace), **flags}, world.env)
    return making.plan(world.home.agent("a", memory_only), id, settings, world.state)


def make(world, id="aaaa"):
    return making.make(world.home.agent("a"), plan(world, id), has_setup=False)


def merge(tree):
    return into_checkout(tree, "The job", dry_run=False)


def standing(repo):
    files = {path: path.read_bytes() for path in repo.rglob("*") if path.is_file() and ".git" not in path.parts}
    return files, git(repo, "for-each-ref"), git(repo, "ls-files", "--stage")


def test_what_cannot_have_a_worktree_is_told_why(world, monkeypatch):
    with pytest.raises(Refused, match="Run `git init`"):
        plan(world)
    git(world.workspace, "init", "-q")
    with pytest.raises(Refused, match="Commit first"):
        plan(world)
    commit(world.workspace, {"a": ""})
    with pytest.raises(Refused, match="--memory-only"):
        plan(world, memory_only=True)
    with pytest.raises(Refused, match="--workspace-per-thread"):
        plan(world, workspace_per_thread=True)
    for folder in (world.workspace / "trees", world.state / "trees"):
        with pytest.raises(Refused, match="--worktrees-dir"):
            plan(world, worktrees_dir=str(folder))
    monkeypatch.setattr(git_program, "FOLDERS", (str(world.root),))
    with pytest.raises(CapabilityError, match="no git"):
        plan(world)


def test_a_half_made_worktree_is_made_again(world, repo):
    tree, agent = make(world), world.home.agent("a")
    tree.stage = "planned"
    tree.save(agent)
    os.unlink(f"{tree.top}/a")
    put(tree.admin, {"index.lock": "", "locked": "initializing"})
    assert making.make(agent, tree, has_setup=False).stage == "ready"
    assert git(tree.top, "status", "-sb") == "## deep-worker/aaaa"
    assert len(git(repo, "worktree", "list").splitlines()) == 2


def test_a_merge_keeps_the_users_work_and_can_be_repeated(world, repo):
    tree = make(world)
    assert state_of(tree)[0] == "untouched"
    commit(tree.top, {"a": "committed\n"})
    put(tree.top, {"new file": "1\n", "node_modules/x": "left out"})
    commit(repo, {"mine": "later\n"})
    put(repo, {"b": "staged\n", "notes": "untracked\n"})
    git(repo, "add", "b")
    put(repo, {"b": "staged, and more\n"})
    assert state_of(tree)[0] == "unmerged"
    before = standing(repo)
    assert into_checkout(tree, "", dry_run=True)["files"] == ["a", "new file"] and standing(repo) == before
    assert merge(tree)["files"] == ["a", "new file"] and state_of(tree)[0] == "merged"
    assert git(repo, "status", "-s") == "MM b\n?? notes" and git(repo, "show", ":b") == "staged"
    assert git(repo, "log", "-1", "--format=%an") == "deep-worker"  # the user has no identity
    assert merge(tree)["commit"] is None
    put(tree.top, {"new file": "2\n"})
    assert merge(tree)["files"] == ["new file"] and (repo / "new file").read_text() == "2\n"
    drop(world.home.agent("a"), tree)
    assert git(repo, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert not os.listdir(Path(tree.top).parent) and not record.thread_ids(world.home.agent("a"))
    git(repo, "fsck", "--no-dangling")


def test_what_is_in_the_way_stops_a_merge_that_then_changes_nothing(world, repo):
    tree = make(world)
    put(tree.top, {"a": "theirs\n", "b": "theirs\n", "x.log": "theirs\n", "d/e": "", "f": "", ".gitignore": ""})
    put(repo, {"b": "dirty\n", "x.log": "ignored, but mine\n", "d": "a file\n", "f/g": ""})
    before = standing(repo)
    with pytest.raises(Conflict, match=r"uncommitted changes: b, d, f/g, x.log\."):
        merge(tree)
    assert standing(repo) == before
    commit(repo, {"a": "ours\n"})
    before = standing(repo)
    with pytest.raises(Conflict, match=r"conflicts with main in: a\."):
        merge(tree)
    assert standing(repo) == before


def test_a_squashed_branch_is_merged_and_a_nested_repository_is_not(world, repo):
    commit((tree := make(world)).top, {"a": "new\n"})
    git(repo, "merge", "--squash", tree.branch)
    git(repo, "commit", "-qm", "Squashed")
    assert state_of(tree)[0] == "merged"
    git(tree.top, "init", "-q", "inner")
    assert state_of(tree)[0] == "unmerged" and "inner/" in merge(tree)["left"]


def test_commits_that_cancel_out_are_still_work(world, repo):
    commit((tree := make(world)).top, {"a": "new\n"})
    put(tree.top, {"a": "one\n"})
    assert state_of(tree)[0] == "unmerged"


def test_files_folders_and_links_may_change_places(world, repo):
    top = Path((tree := make(world)).top)
    (top / "a").unlink()
    put(top, {"a/x": "", ":(odd)*": ""})
    (top / "b").chmod(0o755)
    (top / "sub").rename(top / "moved")
    (top / "sub").symlink_to("moved")
    assert merge(tree)["files"] == [":(odd)*", "a", "a/x", "b", "moved/c", "sub", "sub/c"]
    assert (repo / "sub").is_symlink() and os.access(repo / "b", os.X_OK)
    shutil.rmtree(top / "a")
    (top / "sub").unlink()
    put(top, {"a": "", "sub/d": ""})
    assert merge(tree)["files"] == ["a", "a/x", "sub", "sub/d"] and not git(repo, "status", "-s")


def test_no_program_of_the_repository_runs(world, repo):
    ran, lines = world.root / "ran", "".join(f"{n}\n" for n in range(9))
    commit(repo, {".gitattributes": "b filter=f\nboth merge=m\n", "both": lines})
    tree = make(world, "bbbb")
    commit(repo, {"both": f"first\n{lines}"})
    put(world.root, {"program": f"#!/bin/sh\ntouch {ran}\ncat\n"})
    (program := world.root / "program").chmod(0o755)
    for hook in ("post-checkout", "post-merge", "pre-commit", "post-index-change", "reference-transaction"):
        (world.root / hook).symlink_to(program)
    settings = "core.fsmonitor filter.f.clean filter.f.smudge merge.m.driver gpg.program"
    for key, value in {**dict.fromkeys(settings.split(), program), "core.hooksPath": world.root}.items():
        git(repo, "config", key, str(value))
    git(repo, "config", "commit.gpgSign", "true")
    put((other := make(world)).top, {"a": "new\n"})
    assert merge(other)["files"] == ["a"]
    put(other.top, {"b": "filtered\n"})
    with pytest.raises(Conflict, match="git filter"):
        merge(other)
    put(tree.top, {"both": f"{lines}last\n"})
    with pytest.raises(Conflict, match="in: both"):
        merge(tree)
    drop(world.home.agent("a"), other)
    assert not ran.exists()


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_all_come_home_or_none(world, repo, seed):
    rng, tree = random.Random(seed), make(world)

    def change(top, who):
        path = Path(top, rng.choice(["a", "b", "sub/c", "sub/-d", "é\n", "e"]))
        path.unlink(missing_ok=True)
        if rng.random() < 0.8:
            path.write_bytes(who + rng.randbytes(4))
        return path.relative_to(top), content(path)

    def content(path):
        return path.read_bytes() if path.exists() else None

    theirs = dict(change(tree.top, b"agent") for _ in range(3))
    mine = dict([change(repo, b"user")])
    git(repo, *rng.choice([("status",), ("add", "-A"), ("commit", "-qam", "Mine", "--allow-empty")]))
    before = standing(repo)
    try:
        merge(tree)
    except Conflict:
        assert mine.keys() & theirs.keys() and standing(repo) == before
    else:
        expected = {name: data for name, data in theirs.items() if data or name not in mine} | mine
        assert {name: content(repo / name) for name in expected} == expected
