"""The routes that show, undo and redo what a thread has changed."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Literal

from pydantic import Field
from starlette.requests import Request

from deep_worker.agent.changes import Changes
from deep_worker.client import answers
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Body, Routes
from deep_worker.errors import DeepWorkerError
from deep_worker.snapshots import undo
from deep_worker.store.log import read_settings
from deep_worker.worktrees import record

_OFF = "Snapshots are off for this thread, so its changes are not recorded. --snapshots turns them on."

routes = Routes()


class Range(Body):
    turn: int | None = None
    step: int | None = None
    with_patch: bool = True


class Redo(Body):
    key: str
    dry_run: bool = False
    keep: list[str] = Field(default_factory=list)
    unsure: Literal["keep", "undo"] | None = None
    folder: str = ""

    def of(self, thread_id: str) -> undo.Request:
        return undo.Request(thread_id, self.key, self.dry_run, self.keep, self.unsure, self.folder)


class Undo(Redo):
    to: int | None = None


@routes.post("/internal/threads/{id}/diff", Audience.SOCKET)
async def diff(host: Host, request: Request, body: Range) -> answers.Diff:
    async with changes_of(host, request) as (changes, thread_id):
        found = await changes.diff(thread_id, body.turn, body.step, body.with_patch)
    found["warnings"] += await if_off(host, request)
    return found


@routes.post("/internal/threads/{id}/undo", Audience.SOCKET)
async def undo_changes(host: Host, request: Request, body: Undo) -> answers.Undone:
    report = await take_back(host, request, body)
    report["warnings"] += await if_merged(host, request, report)
    return report


async def take_back(host: Host, request: Request, body: Undo) -> answers.Undone:
    """Undo. Each warning in the report tells of changes that could not be taken back."""
    async with changes_of(host, request) as (changes, thread_id):
        report = await changes.undo(body.of(thread_id), body.to)
    report["warnings"] += await if_off(host, request)
    return report


@routes.post("/internal/threads/{id}/redo", Audience.SOCKET)
async def redo_changes(host: Host, request: Request, body: Redo) -> answers.Undone:
    async with changes_of(host, request) as (changes, thread_id):
        report = await changes.redo(body.of(thread_id))
    report["warnings"] += await if_merged(host, request, report)
    return report


async def if_merged(host: Host, request: Request, report: answers.Undone) -> list[str]:
    """After a merge, the user would take the listed files for those of the checkout."""
    with suppress(DeepWorkerError):
        dir, thread_id = await lookup.requested(host.agents, request)
        if report["files"] and not report["conflicts"] and (tree := record.nearest(dir, [thread_id])) and tree.merged:
            return [
                f"This changes only the worktree. What was merged stays in {tree.checkout} "
                f"until you merge again: dwcli merge {thread_id}"
            ]
    return []


async def if_off(host: Host, request: Request) -> list[str]:
    """Without this warning, an empty answer would read as if the thread had changed nothing."""
    with suppress(DeepWorkerError):  # damaged settings must not stand in the way of an undo
        dir, thread_id = await lookup.requested(host.agents, request)
        overrides = await lookup.read(dir, lambda db: read_settings(db, thread_id))
        return [] if host.agents.load(dir).settings.current(overrides).snapshots else [_OFF]
    return []


@asynccontextmanager
async def changes_of(host: Host, request: Request) -> AsyncIterator[tuple[Changes, str]]:
    dir, thread_id = await lookup.requested(host.agents, request)
    async with host.agents.locked(dir, with_settings=False) as agent:
        yield agent.changes, thread_id
