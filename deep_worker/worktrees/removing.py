"""Whether a worktree holds work that exists nowhere else, and removing one. All of it blocks."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from deep_worker.config.paths import AgentDir
from deep_worker.errors import Conflict, DeepWorkerError
from deep_worker.execution.job_files import Job, JobFiles
from deep_worker.worktrees import files, ignored, private, record
from deep_worker.worktrees.git import Git, listed, lock_of
from deep_worker.worktrees.record import Worktree

State = Literal["untouched", "merged", "unmerged"]


def state_of(tree: Worktree) -> tuple[State, str]:
    """Say how a worktree stands and, if it is unmerged, what it holds. In doubt, it is unmerged."""
    brings_no_work = not tree.files and (tree.parent_id or tree.base == tree.origin)
    if tree.stage == "dropped" or (tree.stage != "ready" and brings_no_work):
        return "untouched", ""
    try:
        with lock_of(tree.common), tempfile.TemporaryDirectory() as objects:
            private.sync(tree)
            os.mkdir(f"{objects}/info")  # a mere look adds nothing to the user's repository
            Path(objects, "info/alternates").write_bytes(os.fsencode(f"{tree.common}/objects\n"))
            found = _examine(tree, objects)
            if found[0] != "unmerged" and os.path.isdir(tree.top) and (names := _results(tree)):
                return "unmerged", f"ignored files, which no merge takes ({listed(names, 5)})"
            return found
    except (DeepWorkerError, OSError) as error:
        return "unmerged", f"files that cannot be compared ({error})"


def unmerged(agent: AgentDir, thread_ids: Iterable[str]) -> tuple[str, str] | None:
    """Return the first of these threads whose worktree must stay, and why."""
    for id in (thread_ids := list(thread_ids)):
        try:
            tree = record.load(agent, id)
        except DeepWorkerError as error:
            return id, str(error).rstrip(".")
        if tree and (found := state_of(tree))[0] == "unmerged":
            return id, f"the worktree {tree.top} holds {found[1]}"
        if tree and (job := next((job for job in running_jobs(agent) if job.thread_id in thread_ids), None)):
            return id, f"the background job {job.id} still runs, and may write to the worktree {tree.top}"
    return None


def running_jobs(agent: AgentDir) -> list[Job]:
    jobs = JobFiles(agent)
    return [job for job in jobs.unreported() if jobs.is_running(job)]


def require_merged(agent: AgentDir) -> None:
    if found := unmerged(agent, record.thread_ids(agent)):
        raise Conflict(f"Nothing was erased: {found[1]}. {remedy(found[0])}")


def remedy(thread_id: str) -> str:
    return (
        f"Keep the work with `dwcli merge {thread_id}` and move out what no merge takes, "
        f"or drop it with `dwcli rm {thread_id} --drop-worktree`."
    )


def drop_all(agent: AgentDir) -> None:
    require_merged(agent)
    for tree in filter(None, (record.load(agent, id) for id in record.thread_ids(agent))):
        drop(agent, tree)


def drop(agent: AgentDir, tree: Worktree) -> None:
    """Remove the worktree and its branch, whatever they hold."""
    with lock_of(tree.common):
        tree.stage = "dropped"
        tree.save(agent)
        for path in (tree.top, *private.paths(tree), tree.admin):
            delete_folder(str(path))
        if os.path.isdir(tree.common):
            git = Git(tree.common, tree.checkout, tree.env)
            # A branch that the user has since checked out has a worktree's path, and stays.
            unused = "--format=%(if)%(worktreepath)%(then)%(else)delete %(refname)%(end)"
            orders = git.run("for-each-ref", unused, f"refs/heads/{tree.branch}", tree.refs).splitlines()
            git.run("update-ref", "--stdin", input=b"".join(order + b"\n" for order in orders if order))
        record.path_of(agent, tree.thread_id).unlink()


def delete_folder(path: str) -> None:
    """Delete whatever is there, also read-only folders such as Go's module cache. No link is followed."""
    if os.path.islink(path) or not os.path.isdir(path):
        Path(path).unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        for folder, below, _ in os.walk(path):
            for each in (folder, *(os.path.join(folder, name) for name in below)):
                with suppress(OSError):
                    if not os.path.islink(each):
                        os.chmod(each, stat.S_IRWXU)
        shutil.rmtree(path)


def _results(tree: Worktree) -> list[str]:
    return ignored.results(tree) if tree.stage == "ready" else []  # until then, only the set-up has run


def _examine(tree: Worktree, objects: str) -> tuple[State, str]:
    git = Git(tree.common, tree.checkout, tree.env).using(GIT_OBJECT_DIRECTORY=objects)
    work = tip = git.resolve(f"refs/heads/{tree.branch}") or tree.start
    if tree.stage != "ready":
        work = tree.first_files
    elif os.path.isdir(tree.top):
        own = Git(tree.admin, tree.top, tree.env).using(GIT_OBJECT_DIRECTORY=objects)
        with files.present(own, tree) as now:
            if now.nested:
                return "unmerged", f"repositories of its own, which no merge takes ({listed(now.nested, 3)})"
            head = own.resolve("HEAD")
            work = head if now.tree == git.tree_of(head) else git.commit(now.tree, "Present files", head)
            tip = work if git.contains(work, tip) else tip
    aside = {tip, *git.text("for-each-ref", "--format=%(objectname)", f"{tree.refs}/aside").split()}
    checkout = Git(tree.checkout_admin, tree.checkout, tree.env) if os.path.isdir(tree.checkout_admin) else git
    homes = {checkout.resolve("HEAD"), tree.origin_branch and git.resolve(tree.origin_branch)} - {""}

    def is_home(commit: str) -> bool:
        """A squash or a rebase brings the changes without the commit, and then a merge would add nothing."""
        if any(git.contains(home, commit) for home in homes):
            return True
        if git.tree_of(commit) == git.tree_of(tree.origin):  # its commits cancel out, but exist only here
            return False
        return any(files.merged(git, home, commit) == (git.tree_of(home), []) for home in homes)

    if left := [id for id in sorted(aside) if not (git.contains(work, id) or is_home(id))]:
        return "unmerged", f"a stash or another branch ({listed([id[:12] for id in left], 3)})"
    if work == tree.origin or (tree.parent_id and git.tree_of(work) == git.tree_of(tree.base)):
        return "untouched", ""
    return ("merged", "") if is_home(work) else ("unmerged", "work that is not merged")
