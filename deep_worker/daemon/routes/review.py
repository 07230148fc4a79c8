"""The routes of the dashboard's Changes page. A path that they take only picks among the thread's own changes."""

from __future__ import annotations

import asyncio
import base64
import hashlib
import json
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from sqlite3 import Connection
from typing import Any

from pydantic import Field
from starlette.requests import Request

from deep_worker.client import answers
from deep_worker.daemon import diff_rows, lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Body, Routes, number
from deep_worker.daemon.http.visitors import visitor_of
from deep_worker.daemon.routes import worktrees
from deep_worker.daemon.routes.changes import changes_of, if_off
from deep_worker.errors import Conflict, DeepWorkerError, NotFound, Refused
from deep_worker.log.entries import Input
from deep_worker.log.events import Json
from deep_worker.safety.secrets import learn, mask, mask_value
from deep_worker.snapshots import undo
from deep_worker.store import log as sql
from deep_worker.worktrees import record

_MAX_ROWS = 5000  # of a diff, in one answer
_TASK_CHARS = 200

routes = Routes()


class Step(Body):
    seen: str | None = None  # the `seen` of the preview that the user confirms; without it, this is a preview


class Redo(Step):
    keep: list[str] = Field(default_factory=list)
    undo_unsure: bool = False


class Undo(Redo):
    to: int | None = None


@routes.get("/internal/threads/{id}/review", Audience.DASHBOARD, role="viewer")
async def get_review(host: Host, request: Request) -> Json:
    """List the changed files of the thread or of one `turn`, and the turns that have changes left."""
    dir, thread_id = await lookup.requested(host.agents, request)
    turn = number(request, "turn")
    async with changes_of(host, request) as (changes, _):
        whole = await changes.diff(thread_id, None, None, with_patch=False)
        part = await changes.diff(thread_id, turn, None, with_patch=False) if turn else whole
    tree = await asyncio.to_thread(record.nearest, dir, [thread_id])
    return _masked(
        {
            "thread": await lookup.read(dir, lambda db: _thread(db, thread_id, whole)),
            "files": [{**file, "steps": part["steps"].get(file["path"], [])} for file in part["files"]],
            "warnings": part["warnings"] + await if_off(host, request),
            "worktree": tree and {"branch": tree.branch, "checkout": tree.checkout, "merged": tree.merged},
        }
    )


@routes.get("/internal/threads/{id}/review/file", Audience.DASHBOARD, role="viewer")
async def get_file(host: Host, request: Request) -> Json:
    """Return `limit` rows of one file's diff, from row `start` on."""
    await asyncio.to_thread(_learn_keys, request.app.state.host)  # also those of agents that the visitor cannot see
    path, start = request.query_params.get("path"), number(request, "start") or 0
    end = start + min(number(request, "limit") or _MAX_ROWS, _MAX_ROWS)
    async with changes_of(host, request) as (changes, thread_id):
        turn = number(request, "turn") or None
        found = await changes.diff(thread_id, turn, None, with_patch=True, only=lambda each: mask(each) == path)
    if not found["files"]:
        raise NotFound("That file is not among these changes. They may have been undone.")
    rows, notes = await asyncio.to_thread(diff_rows.parse, base64.b64decode(found["patch"]))
    if not found["patch"]:
        notes = ["Not shown: it may hold secrets, is too large, or cannot be read."]
    return {"rows": diff_rows.clipped(rows[start:end]), "total": len(rows), "notes": notes}


@routes.post("/internal/threads/{id}/review/undo", Audience.DASHBOARD, role="operator")
async def undo_changes(host: Host, request: Request, body: Undo) -> Json:
    return await _reverse(host, request, body)


@routes.post("/internal/threads/{id}/review/redo", Audience.DASHBOARD, role="operator")
async def redo_changes(host: Host, request: Request, body: Redo) -> Json:
    return await _reverse(host, request, body)


@routes.post("/internal/threads/{id}/review/merge", Audience.DASHBOARD, role="operator")
async def merge(host: Host, request: Request, body: Step) -> Json:
    dir, thread_id = await lookup.requested(host.agents, request)
    async with _masking_refusals():
        preview = await worktrees.merge(host, request, worktrees.Merge(dry_run=True))
        seen = _fingerprint(preview, await lookup.read(dir, lambda db: sql.turn_starts(db, thread_id)), body)
        report = await worktrees.merge(host, request, worktrees.Merge()) if body.seen else preview
    return _masked({**report, "seen": seen})


async def _reverse(host: Host, request: Request, body: Redo) -> Json:
    async with _masking_refusals(), changes_of(host, request) as (changes, thread_id):

        async def run(**choices: Any) -> answers.Undone:
            asked = undo.Request(thread_id, uuid.uuid4().hex, by=visitor_of(request.scope).name, **choices)
            return await (changes.undo(asked, body.to) if isinstance(body, Undo) else changes.redo(asked))

        report = await run(dry_run=True)
        seen = _fingerprint(report, (await changes.diff(thread_id, None, None, with_patch=False))["steps"], body)
        paths = [file["path"] for file in report["files"]] + [file["path"] for file in report["conflicts"]]
        listed = {mask(path): path for path in paths}
        if not listed.keys() >= set(body.keep):
            raise Refused("Only a file that the preview lists can be kept, so nothing was changed.")
        if body.seen:
            report = await run(keep=[listed[path] for path in body.keep], unsure="undo" if body.undo_unsure else None)
    return _masked({**report, "seen": seen})


def _fingerprint(preview: Mapping[str, Any], progress: object, body: Step) -> str:
    """Identify a preview, and refuse to confirm another: a second tab or a repeated request would do unseen work."""
    seen = hashlib.sha256(json.dumps([preview, progress]).encode()).hexdigest()
    if body.seen not in (None, seen):
        raise Conflict("The files have changed since the preview, so nothing was done.")
    return seen


def _thread(db: Connection, thread_id: str, whole: answers.Diff) -> Json:
    if not (row := sql.read_row(db, thread_id)):
        raise NotFound(f"Thread {thread_id} has been removed.")
    inputs = map(sql.to_entry, sql.stored(db, "thread_id = ? AND kind = 'input' ORDER BY seq", thread_id))
    tasks = [input.text for input in inputs if isinstance(input, Input) and input.starts_turn]
    starts, turns = sql.turn_starts(db, thread_id), []
    for turn, (task, after, to) in enumerate(zip(tasks, starts, [*starts[1:], row.steps], strict=False), 1):
        if files := sum(any(after < step <= to for step in steps) for steps in whole["steps"].values()):
            turns.append({"turn": turn, "after": after, "to": to, "task": mask(task)[:_TASK_CHARS], "files": files})
    return {"title": row.title, "status": row.status, "turns": turns}


def _learn_keys(host: Host) -> None:
    """A file may hold what became a key only later, of an agent that has not run since the daemon started."""
    for dir in host.agents.dirs(None):
        with suppress(DeepWorkerError):  # damaged settings must not hide a diff
            settings = host.agents.load(dir).settings.current()
            learn(settings.config, settings.env)


def _masked(answer: Json) -> Json:
    masked: Json = mask_value(answer)
    return masked


@asynccontextmanager
async def _masking_refusals() -> AsyncIterator[None]:
    """A refusal may name files, and quote git."""
    try:
        yield
    except DeepWorkerError as error:
        error.args = (mask(str(error)),)
        raise
