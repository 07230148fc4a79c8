"""Which worktree a thread works in, and how its project's settings follow it there."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from deep_worker.agent.prompt.sources import PromptSources
from deep_worker.agent.settings import AgentSettings
from deep_worker.config.paths import AgentDir
from deep_worker.config.settings import Flags, Settings
from deep_worker.engine.snapshots import close_window, open_window
from deep_worker.engine.thread import Thread
from deep_worker.errors import DeepWorkerError, Refused
from deep_worker.safety.paths import Linked
from deep_worker.store.log import read_settings
from deep_worker.tools.base import CallContext, ToolError
from deep_worker.worktrees import record
from deep_worker.worktrees.record import Worktree


def check_worktree(agent: AgentDir, settings: Settings, state: Path) -> None:
    """Raise what stands in the way of these settings' worktrees. This blocks."""
    if settings.worktree:
        from deep_worker.worktrees import making

        making.check(agent, settings, state)
    elif settings.setup:
        raise Refused("--setup prepares a new worktree, so it needs --worktree. Add that, or --no-setup.")


def refuse_moving(thread: Thread, flags: Flags) -> None:
    """Refuse the flags that would take a thread away from its work."""
    if flags and (tree := record.nearest(thread.store.agent, [*thread.settings.ancestors, thread.id])):
        leaves = flags.get("worktree") is False or flags.get("workspace_per_thread")
        if leaves or flags.get("dir", tree.dir) != tree.dir:
            raise Refused(
                f"Thread {thread.id} works in the worktree {tree.top}, and stays there. "
                f"To go on elsewhere, run `dwcli merge {thread.root_id}` and start a new thread."
            )


def require_files(thread: Thread) -> None:
    """Refuse to undo in a fork whose files are still to come: they would arrive with the undone changes in them."""
    tree = None
    with suppress(DeepWorkerError):  # a damaged record must not stand in the way of an undo
        tree = record.nearest(thread.store.agent, [thread.id])
    if tree and thread.row.steps and tree.stage != "ready":
        raise Refused(
            f"Nothing was changed. Thread {thread.id} is a fork that gets its files after --setup, at its first turn. "
            "Send it a message first, or undo or rewind to that step in the thread that it was made from."
        )


def note_on_tools(tree: Worktree, names: Sequence[str]) -> str:
    """Tell the model which of the user's own tools do not move to the worktree whole."""
    return (
        f"These MCP servers and Python tools are loaded from the user's checkout {tree.checkout}, where a relative "
        f"path may lead them: {', '.join(names)}. Give them absolute paths under {tree.workspace}."
    )


async def enter_worktree(thread: Thread, agent: AgentSettings) -> Worktree | None:
    """Return the worktree that a thread works in, made now if need be. Once it has one, no setting moves it."""
    settings, lineage = agent.current(thread.settings), [*thread.settings.ancestors, thread.id]
    wants_one = settings.worktree and len(lineage) == 1
    if not (wants_one or any(record.path_of(agent.dir, id).exists() for id in lineage)):
        return None
    from deep_worker.worktrees import making

    def enter() -> Worktree | None:
        tree = record.nearest(agent.dir, lineage)
        if not tree and wants_one:
            tree = making.plan(agent.dir, thread.id, settings, agent.config.home.root)
        try:
            return tree and making.make(agent.dir, tree, bool(settings.setup))
        except OSError as error:
            raise DeepWorkerError(f"Cannot make the worktree: {error}. Check --worktrees-dir and the disk.") from None

    tree = await asyncio.to_thread(enter)
    if tree and len(lineage) == 1:  # the agent's own flags may change, and the project's rules go by `dir`
        pinned = {"worktree": True, "dir": tree.dir, "workspace_per_thread": False}
        await thread.change_settings(replace(thread.settings, flags=thread.settings.flags | pinned))
    return tree


def linked(tree: Worktree, tools_in_checkout: Iterable[str] = ()) -> Linked:
    folders = tree.top, tree.checkout, tree.dir, tree.common, tree.admin
    top, checkout, dir, common, admin = map(Path, folders)
    found = Linked(top, checkout, dir, common, admin, tree.private, tree.origin, of_subagent=bool(tree.parent_id))
    return replace(found, tools_in_checkout=frozenset(tools_in_checkout))


def sources_for(sources: PromptSources, tree: Linked) -> PromptSources:
    """Take the checkout's instructions and skills, committed or not, but name the worktree's copy where it has one."""

    def moved(path: Path) -> Path:
        twin = Path(tree.in_worktree(path))
        return twin if os.path.isfile(twin) else path

    skills = [replace(skill, path=moved(skill.path)) for skill in sources.skills]
    left = (skill.path.parent for skill in skills if skill.path.is_relative_to(tree.checkout))
    instructions = [(moved(path), text) for path, text in sources.instructions]
    return replace(sources, instructions=instructions, skills=skills, readable=(*sources.readable, *left))


async def give_worktree(parent: Thread, child_id: str, context: CallContext) -> None:
    """Give a sub-agent a worktree with its parent's present files, unless it has one."""
    from deep_worker.worktrees import making

    agent, settings = parent.store.agent, context.settings

    def give() -> None:
        if not record.nearest(agent, [child_id]):
            source = record.nearest(agent, [*parent.settings.ancestors, parent.id])
            tree = making.plan_for_subagent(agent, child_id, parent.id, source, settings, context.workspace.state)
            making.make(agent, tree, bool(settings.setup))

    try:
        await asyncio.to_thread(give)
    except DeepWorkerError as error:
        raise ToolError(f"The sub-agent did not start. {error} It can work without `worktree`.") from None


async def take_work(parent: Thread, child: Thread, context: CallContext) -> str:
    """Merge a finished sub-agent's worktree into its parent's files, as the parent's change. Returns what to tell."""
    from deep_worker.worktrees import merging

    agent = parent.store.agent
    if not (tree := record.nearest(agent, [child.id])):
        return ""
    if child.row.status != "completed" or context.settings.plan:
        return "\n[deep-worker] Its changes stay in its worktree until it finishes."

    async def whole() -> str:
        await open_window(parent, context)
        try:
            target = record.nearest(agent, [*parent.settings.ancestors, parent.id])
            told = await asyncio.to_thread(merging.into_parent, agent, tree, target, await _job_of(child))
        except (DeepWorkerError, OSError) as error:
            told = f"Its work in {tree.top} could not be merged: {error}"
        finally:
            changed = await close_window(parent.snapshots, context.tag)
        return f"\n[deep-worker] {told}{changed}"

    merge = asyncio.create_task(whole())
    try:
        return await asyncio.shield(merge)
    except asyncio.CancelledError:  # the turn must not end while its files still change
        await asyncio.wait([merge])
        raise


async def _job_of(child: Thread) -> str:
    """Return the id of a running job that a sub-agent, or one of its own sub-agents, has started."""
    from deep_worker.worktrees.removing import running_jobs

    for job in await asyncio.to_thread(running_jobs, child.store.agent):
        ancestors = (await child.store.run(partial(read_settings, thread_id=job.thread_id))).ancestors
        if child.id in (job.thread_id, *ancestors):
            return job.id
    return ""
