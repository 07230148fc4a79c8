"""The worktrees of a fork and of its sub-agents. All of it blocks."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from deep_worker.config.paths import AgentDir
from deep_worker.worktrees import making, record
from deep_worker.worktrees.record import Worktree


def plan(
    agent: AgentDir, tree: Worktree | None, source_id: str, subagents: Iterable[str], ids: defaultdict[str, str]
) -> list[Worktree]:
    """Save a record for the copy of `tree`, and for that of each worktree which one of the `subagents` still has.

    `ids` gives the id of each thread's copy.
    """
    copies = [making.plan_copy(tree, ids[source_id], f"Files of thread {source_id}")] if tree else []
    for id in subagents:
        if (own := record.nearest(agent, [id])) and os.path.isdir(own.top):
            copy = making.plan_copy(own, ids[id], f"Files of thread {id}", own.base)
            # What the sub-agent has not handed over yet must count as its change in the copy too.
            copies.append(replace(copy, parent_id=ids[own.parent_id], base=own.base, files=copy.first_files))
    for copy in copies:
        copy.save(agent)
    return copies


def finish(agent: AgentDir, copies: list[Worktree], forked: Collection[str], has_setup: bool) -> None:
    """Make the worktrees of the threads that were `forked`, and forget the others."""
    for copy in copies:
        if copy.thread_id not in forked:
            record.path_of(agent, copy.thread_id).unlink(missing_ok=True)
    for copy in copies:
        if copy.thread_id in forked:
            making.make(agent, copy, has_setup)
