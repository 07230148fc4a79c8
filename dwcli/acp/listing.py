"""The threads that an editor can load. Listing them needs no daemon."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import islice

from acp import schema

from deep_worker.cli.output import notes, one_line
from deep_worker.config.paths import AgentDir, Home
from deep_worker.errors import Refused
from deep_worker.store import metadata
from deep_worker.store.log import read_settings
from deep_worker.store.reader import collect, list_threads
from deep_worker.store.schema import reading

PAGE = 100


def list_page(home: Home, agent: str | None, cwd: str | None, cursor: str | None) -> schema.ListSessionsResponse:
    """List the threads of one folder, or of all, newest first. The cursor counts those already listed."""
    if cursor and not (cursor.isdecimal() and len(cursor) < 10):
        raise Refused("That cursor is not from this list. List the threads again from the start.")
    start = int(cursor or 0)
    found = list(islice(_threads(home, agent, cwd and os.path.realpath(cwd)), start, start + PAGE + 1))
    for each in found:
        each.cwd = cwd or each.cwd  # as the editor spells it
    more = str(start + PAGE) if len(found) > PAGE else None
    return schema.ListSessionsResponse(sessions=found[:PAGE], next_cursor=more)


def is_unstarted(agent: AgentDir, id: str) -> bool:
    """A thread with no message is not listed, but its flags are saved, and with them the mode that the user chose."""
    if not (id.isascii() and agent.database.exists()):
        return False
    with reading(agent) as db:
        return bool(read_settings(db, id).flags)


def _threads(home: Home, agent: str | None, wanted: str | None) -> Iterator[schema.SessionInfo]:
    agents = [each for each in home.agents() if agent in (None, each.name)]
    rows, problems = list_threads(agents)
    rows = [row for row in rows if not row["parent_id"] and row["messages"]]

    def read_folders(dir: AgentDir) -> Iterator[tuple[str, str]]:
        own = saved.flags.get("dir", "") if (saved := metadata.load(dir)) else ""
        with reading(dir) as db:
            for id in (row["thread_id"] for row in rows if row["agent"] == dir.name):
                settings, damage = collect([dir], lambda _, id=id: [read_settings(db, id)])  # type: ignore[misc]
                problems.extend(damage)
                yield from ((id, each.flags.get("dir") or own) for each in settings)

    pairs, unreadable = collect(agents, read_folders)
    notes(dict.fromkeys(problems + unreadable), "Warning: ")
    folders = dict(pairs)
    for row in rows:
        if (folder := folders.get(id := row["thread_id"])) and wanted in (None, "", folder):
            yield schema.SessionInfo(session_id=id, cwd=folder, title=one_line(row["title"]), updated_at=row["updated"])
