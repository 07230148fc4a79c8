"""Ignored results and running jobs keep a worktree."""

import asyncio
import shutil
from pathlib import Path

from deep_worker.worktrees import ignored, making, record
from deep_worker.worktrees.removing import running_jobs, state_of, unmerged
from tests.fakes.model_server import Say
from tests.worktrees.conftest import commit, put, shell
from tests.worktrees.test_merging import make, plan
from tests.worktrees.test_threads import task


def test_only_what_the_agent_made_and_is_nowhere_else_counts(world, repo):
    commit(repo, {".gitignore": "*.log\nout/\n.env\nenv/\ntarget/\n*.pyc\nnode_modules/\n"})
    agent = world.home.agent("a")
    tree = making.make(agent, plan(world), has_setup=True)
    put(tree.top, {".env": "1", "out/seed": "1"})
    making.finish_setup(agent, tree)
    caches = "node_modules/x/y sub/m.pyc env/pyvenv.cfg env/lib/x target/CACHEDIR.TAG target/debug/x"
    put(tree.top, dict.fromkeys(caches.split(), ""))
    assert state_of(tree)[0] == "untouched"
    put(tree.top, {"out/report.pdf": "result", "out/seed": "2", "new/deep/é.log": ""})
    assert ignored.results(tree) == ["new/deep/é.log", "out/report.pdf", "out/seed"]
    shutil.rmtree(Path(tree.top, "new"))
    (repo / "out").symlink_to(Path(tree.top, "out"))
    assert state_of(tree) == ("unmerged", "ignored files, which no merge takes (out/report.pdf, out/seed)")
    (repo / "out").unlink()
    shutil.copytree(Path(tree.top, "out"), repo / "out")
    assert state_of(tree)[0] == "untouched"


def test_handing_over_replaces_nothing_and_follows_no_link(world, repo, tmp_path):
    tree = make(world)
    put(tree.top, dict.fromkeys(["new/x.log", "taken.log", "same.log", "link/x.log"], "child"))
    put(repo, {"taken.log": "mine", "same.log": "child"})
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (repo / "link").symlink_to(elsewhere)
    assert ignored.hand_over(tree, tree.checkout) == ["new/x.log"] and (repo / "new/x.log").read_text() == "child"
    assert ignored.results(tree) == ["link/x.log", "taken.log"]
    assert (repo / "taken.log").read_text() == "mine" and not any(elsewhere.iterdir())


def test_no_removal_takes_an_ignored_result_unasked(world, repo, model):
    model.queue(shell("echo result > report.log; touch new"), "Done.")
    id = world.cli_json("run", "-sp", "--worktree", "go")["thread_id"]
    assert "report.log" in world.cli_json("merge", id)["left"]
    assert "report.log" in world.cli("rm", id, code=2).stderr
    assert [thread["fate"] for thread in world.cli_json("prune", "2999-01-01", "--force")["threads"]] == ["kept"]
    [report] = world.user_home.rglob("report.log")
    world.cli("rm", id, "--drop-worktree")
    assert not report.exists()


async def test_a_subagents_job_keeps_its_worktree_and_its_result_comes_home(rig, repo, model):
    gate = rig.world.root / "gate"
    command = f"until [ -e {gate} ]; do sleep 0.05; done; echo result > late.log"
    model.queue(task(), Say(calls=[("execute", {"command": command, "server": True})]), "Started.", "Done.")
    row = await rig.turn("go")
    [child] = record.thread_ids(rig.dir)
    assert "still runs there" in model.requests[-1].last_text and "still runs" in unmerged(rig.dir, [child])[1]
    model.queue(task(resume=child), "Made.", "Done.")
    gate.touch()
    while len(model.requests) < 7:
        await asyncio.sleep(0.02)
    await rig.idle(row.id)
    assert "now among yours: late.log" in model.requests[-1].last_text and not running_jobs(rig.dir)
    assert (repo / "late.log").read_text() == "result\n" and not record.thread_ids(rig.dir)
