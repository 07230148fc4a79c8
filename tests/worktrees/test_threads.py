"""Threads and sub-agents at work in worktrees, with the real sandbox."""

import asyncio
import re
from pathlib import Path

import pytest

from deep_worker.agent.settings import Caller
from deep_worker.config.rule_syntax import for_workspace
from deep_worker.errors import Refused
from deep_worker.log.entries import Notice, Result, TurnEnd
from deep_worker.store.reader import list_threads
from deep_worker.worktrees import record
from deep_worker.worktrees.merging import into_checkout
from deep_worker.worktrees.removing import state_of
from tests.fakes.model_server import Say
from tests.worktrees.conftest import COMMIT, commit, git, put, shell


def of_kind(rig, row, kind):
    return [entry for entry in rig.entries(row.id) if isinstance(entry, kind)]


def task(**more):
    return Say(calls=[("task", {"description": "Do it.", "worktree": True, **more})])


async def test_the_projects_rules_and_instructions_follow_a_thread_that_no_flag_moves(rig, repo, model):
    put(repo, {"sub/AGENTS.md": "Not committed yet.", "sub/c": "dirty\n"})
    rules = {"deny": [f"write_file({repo}/sub/closed)"], "allow": [for_workspace("execute(touch x)", f"{repo}/sub")]}
    await rig.start(worktree=True, dir=f"{repo}/sub", skip_permissions=False, unattended=True, **rules)
    model.queue(Say(calls=[("write_file", {"file_path": "closed", "content": ""})]), shell("touch x"), "Done.")
    row = await rig.turn("go")
    tree = record.load(rig.dir, row.id)
    assert [result.status for result in of_kind(rig, row, Result)] == ["denied", "ok"]
    assert git(tree.top, "status", "-s") == "?? sub/x" and not (repo / "sub/x").exists()
    assert "Not committed yet." in str(model.requests[0].body)
    assert any(tree.workspace in n.text and "Uncommitted" in n.text for n in of_kind(rig, row, Notice))
    with pytest.raises(Refused, match="stays there"):
        await rig.agent.inbox.send(row.id, "more", Caller(str(repo), {}, {"worktree": False}))
    await rig.start(worktree=False, dir=str(repo), skip_permissions=True)
    model.queue(shell("pwd"), "Done.")
    await rig.turn("more", row.id)
    assert model.requests[-1].last_text == tree.workspace


async def test_git_reads_unasked(rig, repo, model):
    await rig.start(worktree=True, skip_permissions=False, unattended=True)
    model.queue(shell("git status -sb && git log --oneline"), "Done.")
    row = await rig.turn("go")
    assert f"## deep-worker/{row.id}" in model.requests[-1].last_text


async def test_a_sandboxed_command_commits_and_reaches_nothing_else(rig, repo, model, bubblewrap):
    put(repo, {".env": "SECRET"})
    await rig.start(worktree=True, sandbox=True, setup='cp "$DEEP_WORKER_CHECKOUT/.env" . && echo set >> b')
    model.queue("Done.")
    other = record.load(rig.dir, (await rig.turn("go")).id)
    assert state_of(other)[0] == "untouched" and Path(other.top, ".env").read_text() == "SECRET"
    main, stored = git(repo, "rev-parse", "main"), next(repo.glob(".git/objects/??/*"))
    closed = [f"{repo}/.git/{name}" for name in ("config", "hooks/new", "refs/heads/main")]
    closed += [stored, ".git", f"{other.top}/a", f"{other.admin}/commondir"]
    probes = "".join(f"touch {path} && echo OPEN; " for path in closed) + f"cat .env {other.top}/.env {repo}/.env; "
    steer = "d=$(git rev-parse --git-dir); for f in gitdir config.worktree; do echo /nowhere > $d/$f; done"
    work = f"echo 1 > a && git add -A && {COMMIT} -m First && git branch -f main HEAD && git branch -f main HEAD~"
    model.queue(shell(f"exec 2>/dev/null; {probes}{steer}"), shell(work), "Done.")
    row = await rig.turn("go")
    tree, (probed, worked) = record.load(rig.dir, row.id), of_kind(rig, row, Result)
    assert not re.search("OPEN|SECRET", probed.text) and worked.status == "ok", worked.text
    assert "nowhere" not in Path(tree.admin, "gitdir").read_text() and not Path(tree.admin, "config.worktree").exists()
    assert git(repo, "log", "-1", "--format=%s", tree.branch) == "First" and git(repo, "rev-parse", "main") == main
    assert [file["path"] for file in of_kind(rig, row, TurnEnd)[-1].changes] == ["a"]
    assert into_checkout(tree, "", False)["files"] == ["a"]

    commit(repo, {"later": ""})
    commit(tree.top, {"by-hand": ""})
    more = f"{COMMIT.replace('commit', 'merge')} main && ls later by-hand && echo 2 > a && git checkout -qb side"
    model.queue(shell(f"{more} && {COMMIT} -m Aside a && git checkout -q -"), "Done.")
    await rig.turn("more", row.id)
    assert of_kind(rig, row, Result)[-1].status == "ok", model.requests[-1].last_text
    assert "another branch" in into_checkout(tree, "", False)["left"] and (repo / "by-hand").exists()
    git(repo, "fsck", "--no-dangling")


async def test_a_setup_that_fails_or_is_cut_off_runs_again_and_then_never(rig, repo, model):
    runs = rig.world.root / "runs"
    script = f"echo >> {runs}; case $(wc -l < {runs}) in *1) echo broken; exit 3;; *2) sleep 60;; esac"
    await rig.start(worktree=True, setup=script)
    row = await rig.turn("go")
    assert row.status == "failed" and "broken\n[exit code 3]" in row.reason and not model.requests
    await rig.agent.inbox.resume(row.id)
    while len(runs.read_text()) < 2:
        await asyncio.sleep(0.01)
    model.queue("Done.", "Done.")
    await rig.start()
    assert (await rig.idle(row.id)).status == (await rig.turn("more", row.id)).status == "completed"
    assert len(runs.read_text()) == 3


@pytest.mark.parametrize("flags", [{}, {"worktree": True, "setup": "test ! -e by-parent && echo set >> a"}])
async def test_a_subagents_work_becomes_its_parents_change(rig, repo, model, bubblewrap, flags):
    await rig.start(sandbox=True, **flags)
    child = shell(f"cat by-parent a > by-child && git add by-child && {COMMIT} -m Child && rm b")
    model.queue(shell("echo 1 > by-parent"), task(), child, "Made.", "Done.")
    row = await rig.turn("go")
    folder = Path(tree.top) if (tree := record.load(rig.dir, row.id)) else repo
    assert "merged into your files" in model.requests[-1].last_text
    assert (folder / "by-child").read_text() == "1\none\n" + "set\n" * bool(flags)
    assert not (folder / "b").exists()
    assert record.thread_ids(rig.dir) == [row.id] * bool(tree) and "Child" not in git(repo, "log", "--all")
    diff = await rig.agent.changes.diff(row.id, None, 2, False)
    assert [file["path"] for file in diff["files"]] == ["b", "by-child"]


async def test_a_subagents_conflict_changes_nothing_until_it_is_resumed(rig, repo, model):
    model.queue(task(), shell(f"echo child > a; touch new; echo user > {repo}/a"), "Made.", "Done.")
    row = await rig.turn("go")
    [child] = record.thread_ids(rig.dir)
    assert "conflict with yours in: a." in model.requests[-1].last_text and not (repo / "new").exists()
    assert state_of(record.load(rig.dir, child))[0] == "unmerged"
    model.queue(task(resume=child), shell("git checkout a"), "Made.", "Done.")
    await rig.turn("more", row.id)
    assert (repo / "new").exists() and (repo / "a").read_text() == "user\n" and not record.thread_ids(rig.dir)


def test_no_removal_takes_unmerged_work_and_a_fork_has_its_own(world, repo, model):
    world.dw("job", "--worktree", "-sp")
    model.queue(shell("echo 1 > new"), "Done.", shell("sleep 60"))
    source = world.cli_json("run", "--agent", "job", "go")["thread_id"]
    fork = world.cli_json("fork", source)["thread_id"]
    paths = {row["thread_id"]: row["path"] for row in world.cli_json("worktrees") if row["state"] == "unmerged"}
    assert git(paths[fork], "status", "-s") == git(paths[source], "status", "-s") == "?? new"
    world.detach("more", "--thread", source)
    assert "is at work" in world.cli("merge", source, code=2).stderr
    world.cli("interrupt", source)
    assert "--drop-worktree" in world.cli("rm", source, code=2).stderr
    assert "Nothing was erased" in world.dw("job", "--restart", "--clean", code=2).stderr
    assert [thread["fate"] for thread in world.cli_json("prune", "2999-01-01", "--force")["threads"]] == ["kept"] * 2
    world.cli("merge", fork)
    world.dw("job", "--restart", "--clean")
    assert git(repo, "branch") == "* main" and not any(Path(path).exists() for path in paths.values())


def test_a_fork_that_git_fails_is_either_not_made_or_gets_its_files_later(world, repo, model):
    world.dw("job", "--worktree", "-sp")
    model.queue(shell("echo 1 > new"), "Done.", shell("cp new seen"), "Done.")
    source = world.cli_json("run", "--agent", "job", "go")["thread_id"]
    agent = world.home.agent("job")

    def threads():
        return sorted(row["thread_id"] for row in list_threads([agent])[0])

    index = Path(record.load(agent, source).admin, "index")
    whole = index.read_bytes()
    index.write_bytes(b"no index" * 10)
    assert world.cli("fork", source, code=None).returncode
    index.write_bytes(whole)
    assert "has 2 steps" in world.cli("fork", source, "--at", "9", code=2).stderr
    assert threads() == record.thread_ids(agent) == [source]

    (refs := repo / ".git/refs/deep-worker").rename(aside := repo / ".git/aside")
    refs.write_text("no folder")
    assert world.cli("fork", source, code=None).returncode
    refs.unlink()
    aside.rename(refs)
    [fork] = set(threads()) - {source}
    world.cli("run", "--thread", fork, "more")
    assert Path(record.load(agent, fork).top, "seen").read_text() == "1\n" and not (repo / "seen").exists()


@pytest.mark.parametrize("flags", [(), ("--worktree", "--setup", "test ! -e new")])
def test_a_forks_subagent_has_its_own_worktree_and_still_its_unmerged_work(world, repo, model, flags):
    world.dw("job", "-sp", *flags)
    agent = world.home.agent("job")

    def folder(thread_id):
        return Path(tree.top) if (tree := record.load(agent, thread_id)) else repo

    def child_of(thread_id):
        [tree] = [tree for id in record.thread_ids(agent) if (tree := record.load(agent, id)).parent_id == thread_id]
        return tree

    def clash(request):
        [parent] = [row["thread_id"] for row in list_threads([agent])[0] if not row["parent_id"]]
        put(folder(parent), {"a": "parent\n"})
        return "Made."

    model.queue(shell("echo 2 > b"), task(), shell("echo child > a; touch new"), clash, "Done.")
    source = world.cli_json("run", "--agent", "job", "go")["thread_id"]
    before = record.thread_ids(agent)
    early = world.cli_json("fork", source, "--at", 1)["thread_id"]
    assert {*record.thread_ids(agent)} - {early} == {*before}

    fork = world.cli_json("fork", source)["thread_id"]
    old, new = child_of(source), child_of(fork)
    assert state_of(new)[0] == "unmerged" and "--drop-worktree" in world.cli("rm", fork, code=2).stderr
    assert git(old.top, "status", "-s") == " M a\n M b\n?? new"
    world.cli("rm", source, "--drop-worktree")
    git(repo, "gc", "-q", "--prune=now")
    model.queue(task(resume=new.thread_id), shell("git checkout a"), "Made.", "Done.")
    world.cli("run", "--thread", fork, "more")
    assert "merged into your files" in model.requests[-1].last_text and not Path(new.top).exists()
    assert [(folder(fork) / name).read_text() for name in ("a", "b", "new")] == ["parent\n", "2\n", ""]
