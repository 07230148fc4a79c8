"""Bringing a worktree's work home. Each merge is worked out in full before a file changes. All of it blocks."""

from __future__ import annotations

import os

from deep_worker.client.answers import Merged
from deep_worker.config.paths import AgentDir
from deep_worker.errors import Conflict, Refused
from deep_worker.worktrees import files, ignored, private
from deep_worker.worktrees.git import Git, listed, lock_of
from deep_worker.worktrees.making import require
from deep_worker.worktrees.record import Worktree
from deep_worker.worktrees.removing import drop, state_of

_UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_LOG", "rebase-merge", "rebase-apply")


def into_checkout(tree: Worktree, title: str, dry_run: bool) -> Merged:
    """Merge the commits and the uncommitted files into the branch that the user has checked out."""
    with lock_of(tree.common):
        if tree.stage != "ready":
            raise Refused(f"The worktree is not set up yet. Go on with: dwcli resume {tree.thread_id}")
        require(tree)
        private.sync(tree)
        own, home = Git(tree.admin, tree.top, tree.env), Git(tree.checkout_admin, tree.checkout, tree.env)
        _require_settled(home, home.admin)
        _require_settled(own, own.admin, str(tree.private))
        if not (ours := home.resolve("HEAD")):
            raise Refused(f"The branch in {tree.checkout} has no commit yet. Check out the one to merge into.")
        branch = home.branch().removeprefix("refs/heads/") or "HEAD"
        with files.present(own, tree) as now:
            head = own.resolve("HEAD")
            message = title or f"Work of thread {tree.thread_id}"
            work = head if now.tree == own.tree_of(head) else own.commit(now.tree, message, head)
        if home.contains(ours, work):
            result = ours
        elif home.contains(work, ours):
            result = work
        else:
            merged, conflicts = files.merged(home, ours, work)
            if conflicts:
                raise Conflict(
                    f"Nothing was merged. The work conflicts with {branch} in: {listed(conflicts)}. In {tree.top}, "
                    f"commit, merge {ours[:12] if branch == 'HEAD' else branch} and resolve that, or ask the agent to. "
                    "Then merge again."
                )
            result = home.commit(merged, f"Merge {tree.branch}\n\n{title}".strip(), ours, work)
        changed = files.check_way(home, ours, result)
        if result != ours and not dry_run:
            if work != head:  # a later merge must start from what this one took
                own.run("update-ref", "-m", "deep-worker: merge", "HEAD", work, head)
                own.run("read-tree", "--reset", work)
                private.sync(tree)
            files.switch(home, ours, result)
            home.run("update-ref", "ORIG_HEAD", ours)
            home.run("update-ref", "-m", f"merge {tree.branch}", "HEAD", result, ours)
        return {
            "thread_id": tree.thread_id,
            "checkout": tree.checkout,
            "branch": branch,
            "commit": None if result == ours or dry_run else result,
            "files": changed,
            "dry_run": dry_run,
            "left": "" if dry_run else state_of(tree)[1],
        }


def into_parent(agent: AgentDir, tree: Worktree, parent: Worktree | None, job: str) -> str:
    """Merge a sub-agent's changes into its parent's files, with no commit, and return what to tell the parent.

    `job` is the id of a background job that still runs in the worktree, if there is one.
    """
    with lock_of(tree.common):
        require(tree)
        private.sync(tree)
        git = Git(parent.admin, parent.top, tree.env) if parent else Git(tree.checkout_admin, tree.checkout, tree.env)
        with files.present(Git(tree.admin, tree.top, tree.env), tree) as child:
            work = git.commit(child.tree, f"Work of sub-agent {tree.thread_id}", tree.base)
        git.run("update-ref", f"{tree.refs}/base", work)
        try:
            with files.present(git, parent) as now:
                ours = git.commit(now.tree, "Present files", tree.base)
                merged, conflicts = files.merged(git, ours, work)
                if conflicts:
                    raise Conflict(f"Nothing was merged. Its changes conflict with yours in: {listed(conflicts)}.")
                changed = files.check_way(now.git, ours, merged)
                files.switch(now.git, ours, merged)
        except Conflict as error:
            return (
                f"{error} See its changes with `git diff {tree.base[:12]} {work[:12]}`, and make them yourself. Or "
                f"call task with resume={tree.thread_id!r} to have it change them; the merge is then tried again."
            )
        tree.base = work
        tree.save(agent)
        told = "Its changes are merged into your files, uncommitted." if changed else "It left no changes to merge."
        if job:
            return (
                f"{told} Its worktree {tree.top} stays, since the job {job} still runs there. To get its ignored files "
                f"and what the job writes, call task with resume={tree.thread_id!r} once the job has ended."
            )
        if moved := ignored.hand_over(tree, git.top):
            told += f" These ignored files of its own are now among yours: {listed(moved, 20)}."
        if left := state_of(tree)[1]:
            return f"{told} Its worktree {tree.top} still holds {left}."
        drop(agent, tree)
        return told


def _require_settled(git: Git, *admins: str) -> None:
    marks = (os.path.join(admin, name) for admin in admins for name in _UNDER_WAY)
    if any(map(os.path.lexists, marks)) or git.run("ls-files", "--unmerged"):
        raise Conflict(f"Nothing was merged. A merge, a rebase or the like is under way in {git.top}. Finish it first.")
