"""The routes that list worktrees and merge one."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from starlette.requests import Request

from deep_worker.client import answers
from deep_worker.config.paths import AgentDir
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Body, Routes
from deep_worker.daemon.http.visitors import visitor_of
from deep_worker.errors import Refused
from deep_worker.log.audit import touched
from deep_worker.log.entries import Notice
from deep_worker.store.reader import collect, list_threads
from deep_worker.worktrees import merging, record
from deep_worker.worktrees.removing import state_of

routes = Routes()


class Scope(Body):
    agent: str | None = None


class Merge(Body):
    dry_run: bool = False


@routes.post("/internal/worktrees", Audience.SOCKET)
async def list_worktrees(host: Host, request: Request, body: Scope) -> answers.Worktrees:
    rows, problems = await asyncio.to_thread(lambda: collect(host.agents.dirs(body.agent), _rows))
    return {"worktrees": rows, "problems": problems}


@routes.post("/internal/threads/{id}/merge", Audience.SOCKET)
async def merge(host: Host, request: Request, body: Merge) -> answers.Merged:
    dir, thread_id = await lookup.requested(host.agents, request)

    async def whole() -> answers.Merged:
        async with (
            host.agents.locked(dir, with_settings=False) as agent,
            agent.threads.open(thread_id) as runner,
            runner.kept_idle(),
        ):
            if (root := runner.thread.root_id) != thread_id:
                raise Refused(
                    f"Thread {thread_id} is a sub-agent, whose work goes to its parent when it finishes. "
                    f"Ask thread {root} to resume it."
                )
            if not (tree := record.nearest(dir, [thread_id])):
                raise Refused(f"Thread {thread_id} has no worktree, so its changes are in its workspace already.")
            merged = await asyncio.to_thread(merging.into_checkout, tree, runner.thread.row.title, body.dry_run)
            if merged["commit"] and not tree.merged:
                tree.merged = True
                with suppress(OSError):  # the merge is done, and this only serves a warning
                    await asyncio.to_thread(tree.save, dir)
            if merged["commit"]:
                await runner.thread.commit(_record_of(merged, visitor_of(request.scope).name))
            return merged

    return await asyncio.shield(whole())  # no turn may start in the middle, even if the client hangs up


def _record_of(merged: answers.Merged, by: str) -> Notice:
    audit = touched([{"path": path, "status": "written", "unsure": False} for path in merged["files"]])
    audit |= {"kind": "merge", "subject": f"{merged['commit']} into {merged['branch']}", "grounds": by}
    return Notice(f"Merged into {merged['branch']}{f' by {by}' if by else ''}.", audit=audit)


def _rows(dir: AgentDir) -> list[answers.WorktreeRow]:
    trees = [tree for id in record.thread_ids(dir) if (tree := record.nearest(dir, [id]))]
    threads = {row["thread_id"]: row for row in list_threads([dir])[0]} if trees else {}
    return [
        {
            "thread_id": tree.thread_id,
            "agent": dir.name,
            "parent_id": tree.parent_id or None,
            "title": threads.get(tree.thread_id, {}).get("title", ""),
            "status": threads.get(tree.thread_id, {}).get("status", "gone"),
            "state": state_of(tree)[0],
            "path": tree.top,
            "branch": tree.branch,
            "checkout": tree.checkout,
        }
        for tree in trees
    ]
