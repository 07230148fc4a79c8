"""Making a worktree, in stages that can each be repeated after a crash. All of it blocks."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from deep_worker.config.paths import AgentDir, make_private_dir
from deep_worker.config.settings import Settings
from deep_worker.errors import Refused
from deep_worker.safety.paths import inside
from deep_worker.worktrees import files, ignored, private, record
from deep_worker.worktrees.git import Git, Repository, find_repository, lock_of, variables
from deep_worker.worktrees.record import Worktree
from deep_worker.worktrees.removing import delete_folder, drop


def check(agent: AgentDir, settings: Settings, state: Path) -> tuple[Repository, str]:
    """Return the repository and the folder for its worktrees, or raise why there can be none."""
    if agent.memory_only:
        raise Refused("A worktree outlasts a stop, and a --memory-only agent would lose track of it. Use one of them.")
    if settings.workspace_per_thread:
        raise Refused("A worktree and --workspace-per-thread each give a thread a folder. Use one of them.")
    repository = find_repository(settings.dir, variables(settings.env))
    home = settings.env.get("HOME") or os.path.expanduser("~")
    folder = os.path.realpath(os.path.join(home, settings.worktrees_dir.removeprefix("~/")))
    for closed in (repository.top, state):
        if inside(folder, [closed]) or inside(closed, [folder]):
            raise Refused(f"The folder for worktrees, {folder}, overlaps {closed}. Choose another: --worktrees-dir.")
    return repository, folder


def plan(agent: AgentDir, thread_id: str, settings: Settings, state: Path) -> Worktree:
    """Describe a worktree at the present commit of the user's checkout. Nothing is made or saved yet."""
    (checkout, admin, common), folder = check(agent, settings, state)
    git = Git(admin, checkout, env := variables(settings.env))
    head, top = git.resolve("HEAD"), _top(folder, checkout, thread_id)
    return Worktree(thread_id, top, settings.dir, checkout, admin, common, env, head, git.branch(), head, head)


def plan_copy(source: Worktree, thread_id: str, message: str, *kept: str) -> Worktree:
    """Describe a worktree with the commits and the present files of another. Git will not collect `kept` commits."""
    top = _top(os.path.dirname(source.top), source.checkout, thread_id)
    copy = replace(source, thread_id=thread_id, top=top, parent_id="", stage="planned", announced=False)
    copy.from_setup, copy.set_up_ns = {}, 0
    if source.stage != "ready":
        return copy
    require(source)
    private.sync(source)
    return _with_files(copy, Git(source.admin, source.top, source.env), source, message, *kept)


def plan_for_subagent(
    agent: AgentDir, thread_id: str, parent_id: str, source: Worktree | None, settings: Settings, state: Path
) -> Worktree:
    """Describe a worktree with the present files of a parent, which works in `source` or else in the checkout."""
    message = f"Files of thread {parent_id}"
    if source:
        return replace(plan_copy(source, thread_id, message), parent_id=parent_id)
    tree = replace(plan(agent, thread_id, settings, state), parent_id=parent_id)
    if settings.sandbox and not _is_own_repository(tree):
        raise Refused(f"{tree.checkout}/.git leads to a repository elsewhere, which the sandbox does not open.")
    return _with_files(tree, Git(tree.checkout_admin, tree.checkout, tree.env), None, message)


def make(agent: AgentDir, tree: Worktree, has_setup: bool) -> Worktree:
    """Make the worktree, or go on with the one that the thread has. It is then ready, or waits for its set-up."""
    with lock_of(tree.common):
        if (saved := record.load(agent, tree.thread_id)) and saved.stage == "dropped":
            drop(agent, saved)
        elif saved:
            tree = saved
        if tree.stage == "planned":
            tree.save(agent)
            _check_out(tree)
            tree.stage = "made"
            tree.save(agent)
        require(tree)
        if tree.stage == "set up" or (tree.stage == "made" and not has_setup):
            _fill(agent, tree)
        return tree


def finish_setup(agent: AgentDir, tree: Worktree) -> None:
    with lock_of(tree.common):
        private.sync(tree)
        names = files.differing(Git(tree.admin, tree.top, tree.env))
        tree.from_setup, tree.stage = {name: files.stamp(tree.top, name) for name in names}, "set up"
        tree.set_up_ns = ignored.last_change(tree)
        tree.save(agent)
        _fill(agent, tree)


def require(tree: Worktree) -> None:
    if gone := next((path for path in (tree.top, tree.admin) if not os.path.isdir(path)), None):
        raise Refused(
            f"The worktree of thread {tree.thread_id} needs {gone}, which is gone. Restore it, or start a new thread. "
            f"Its commits are on the branch {tree.branch}."
        )


def _top(folder: str, checkout: str, thread_id: str) -> str:
    """The name is also that of its git folder, so it has only characters that git leaves as they are."""
    name = re.sub(r"[^A-Za-z0-9_]+", "-", os.path.basename(checkout)).strip("-")[:40]
    return os.path.join(folder, f"{name or 'repository'}-{thread_id}")


def _with_files(tree: Worktree, git: Git, source: Worktree | None, message: str, *kept: str) -> Worktree:
    with lock_of(tree.common), files.present(git, source) as now:
        head = git.resolve("HEAD")
        parents = dict.fromkeys([head, *kept])
        base = head if not kept and now.tree == git.tree_of(head) else git.commit(now.tree, message, *parents)
    return replace(tree, start=head, base=base)


def _is_own_repository(tree: Worktree) -> bool:
    """A sandboxed command can write a `.git` that points at a hidden repository, but no pointer back from there."""
    if not inside(tree.checkout, [tree.dir]) or inside(tree.common, [tree.dir]):
        return True
    with suppress(OSError):
        back = os.path.join(tree.checkout_admin, Path(tree.checkout_admin, "gitdir").read_text().strip())
        return inside(tree.checkout_admin, [tree.common]) and os.path.samefile(back, f"{tree.checkout}/.git")
    return False


def _check_out(tree: Worktree) -> None:
    """No command has run there yet, so what an earlier try left can go."""
    make_private_dir(Path(tree.top).parent)
    delete_folder(tree.top)
    shutil.rmtree(tree.admin, ignore_errors=True)
    git = Git(tree.checkout_admin, tree.checkout, tree.env)
    for ref in (f"refs/heads/{tree.branch}", f"{tree.refs}/base"):
        Path(tree.common, f"{ref}.lock").unlink(missing_ok=True)
    git.run("update-ref", f"{tree.refs}/base", tree.first_files)
    git.run("worktree", "add", "--quiet", "--no-checkout", "--no-track", "-B", tree.branch, tree.top, tree.origin)
    Git(tree.admin, tree.top, tree.env).run("read-tree", "--reset", "-u", "HEAD")
    os.makedirs(tree.workspace, exist_ok=True)  # git may track nothing in it


def _fill(agent: AgentDir, tree: Worktree) -> None:
    """Another thread's files come only after the set-up, which has the network and so must not run an agent's code."""
    if tree.first_files != tree.origin:
        git = Git(tree.admin, tree.top, tree.env)
        git.run("read-tree", "--reset", tree.origin)
        git.run("read-tree", "--reset", "-u", tree.origin, tree.first_files)  # the set-up's other edits stay
        git.run("read-tree", "--reset", tree.start)
        git.run("update-ref", "HEAD", tree.start)
        os.makedirs(tree.workspace, exist_ok=True)
    for path in private.paths(tree):  # the next one is made with what is known now
        delete_folder(str(path))
    tree.stage, tree.files = "ready", ""
    tree.save(agent)
