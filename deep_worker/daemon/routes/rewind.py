"""The route that takes a thread's files and its conversation back together: an undo, and then a fork."""

from __future__ import annotations

import asyncio
from sqlite3 import Connection
from typing import NamedTuple

from starlette.requests import Request

from deep_worker.client import answers
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Routes
from deep_worker.daemon.routes.changes import Undo, if_merged, take_back
from deep_worker.daemon.routes.threads import Fork, fork_thread
from deep_worker.engine.thread import note
from deep_worker.errors import DeepWorkerError, Refused
from deep_worker.log.entries import Input, Reply
from deep_worker.snapshots.upkeep import out_of_step
from deep_worker.store import log as sql
from deep_worker.worktrees.record import folder_of

_MAX_TOLD = 50  # files in the note to the model

routes = Routes()


class Cut(NamedTuple):
    step: int
    before: int | None  # the first entry that the fork leaves out, if there is one
    message: str  # what the user said there


@routes.post("/internal/threads/{id}/rewind", Audience.SOCKET)
async def rewind(host: Host, request: Request, body: Undo) -> answers.Rewound:
    dir, thread_id = await lookup.requested(host.agents, request)
    cut = await lookup.read(dir, lambda db: _find_cut(db, thread_id, body.to))
    undone = await take_back(host, request, body.model_copy(update={"to": cut.step}))
    is_whole = not undone["warnings"]
    undone["warnings"] += await if_merged(host, request, undone)
    if body.dry_run or undone["conflicts"]:
        return {"undone": undone, "fork_id": None, "message": cut.message}
    if undone["redo"] or undone["step"] != cut.step:
        raise Refused("An earlier undo had been cut off, and was finished first. Rewind again.")
    try:
        # A thread with a folder of its own gives the fork a copy of it, so the undo must come first.
        fork_id = (await fork_thread(host, request, Fork(before=cut.before)))["thread_id"]
        paths = await asyncio.to_thread(out_of_step, dir, thread_id, cut.step)
        async with host.agents.locked(dir) as agent, agent.threads.open(fork_id) as runner:
            settings = agent.settings.current(runner.thread.settings)
            moved_to = (
                "" if (folder := folder_of(dir, settings, fork_id)) == folder_of(dir, settings, thread_id) else folder
            )
            await runner.thread.commit(note(_told(paths, moved_to, is_whole)))
    except (DeepWorkerError, OSError) as error:
        if not undone["applied"]:
            raise
        raise DeepWorkerError(
            f"The files were taken back, but the conversation was not: {error}\nRewind again, or redo the changes."
        ) from error
    return {"undone": undone, "fork_id": fork_id, "message": cut.message}


def _find_cut(db: Connection, thread_id: str, step: int | None) -> Cut:
    """Find the end of a step, or with no step the place before the user's last message."""
    reached, cut = 0, None
    for entry in sql.read_entries(db, thread_id):
        said = entry.text if isinstance(entry, Input) and entry.source == "user" else ""
        if isinstance(entry, Reply):
            if step is not None and entry.step > step:
                return cut or Cut(step, entry.seq, "")
            reached, cut = entry.step, cut if step is None else None
        elif step is None and said:
            cut = Cut(reached, entry.seq, said)
        elif isinstance(entry, Input) and reached == step:
            cut = cut._replace(message=cut.message or said) if cut else Cut(reached, entry.seq, said)
    if cut:
        return cut
    if step is None:
        raise Refused("This thread has no message of yours to go back to. Name a step, as in: /rewind 0")
    return Cut(step, None, "")  # the undo refuses a step that does not exist


def _told(paths: list[str], moved_to: str, is_whole: bool) -> str:
    more = f", and {len(paths) - _MAX_TOLD:,} more" * (len(paths) > _MAX_TOLD)
    parts = [
        "The user has taken the conversation back to this point, and the workspace's files with it.",
        "What the dropped steps did outside the workspace, and any commits, remain.",
        "Some of their changes to files could not be taken back." * (not is_whole),
        f"Your workspace is now {moved_to}." * bool(moved_to),
        f"These files may not be as you left them: {', '.join(map(repr, paths[:_MAX_TOLD]))}{more}." * bool(paths),
        "Read a file again before you rely on it.",
    ]
    return " ".join(filter(None, parts))
