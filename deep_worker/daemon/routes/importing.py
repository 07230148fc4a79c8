"""The route that stores an imported conversation as an agent's main thread."""

from __future__ import annotations

import asyncio
import json
import time
from sqlite3 import Connection
from typing import Any

from starlette.requests import Request

from deep_worker.agent import launch
from deep_worker.agent.settings import Caller
from deep_worker.client import answers
from deep_worker.config.paths import DEFAULT_AGENT, new_id
from deep_worker.config.settings import saved_environment
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Routes
from deep_worker.daemon.routes.bodies import Start
from deep_worker.errors import Refused
from deep_worker.log.entries import Entry, parse_entry
from deep_worker.log.state import ThreadRow
from deep_worker.store import log as sql
from deep_worker.store import metadata

routes = Routes()


class Import(Start):
    file: Any  # the entries, already checked and one to a line, since they may outgrow a request
    title: str
    import_only: bool


@routes.post("/internal/agents/{name}/import", Audience.SOCKET)
async def import_thread(host: Host, request: Request, body: Import) -> answers.Imported:
    name, caller = request.path_params["name"], body.caller()
    row, entries = await asyncio.to_thread(_read, body.file, body.title)
    report = host.report(host.home.agent(name), "imported")
    if not body.import_only:
        report = await host.start(name, caller, body.restart, body.clean)
    async with host.agents.locked(host.home.agent(name), with_settings=False) as agent:
        dir = agent.dir
        if body.import_only and name in host.agents.running:
            launch.refuse_different(agent.settings, caller)
        elif body.import_only:
            plan = await asyncio.to_thread(host.plan, name, caller, False)
            if plan.memory_only:
                raise Refused("A memory-only agent keeps nothing while stopped. Drop --import-only, or --use-sqlite.")
            saved = metadata.Metadata(plan.flags, saved_environment(plan.env), running=False)
            await asyncio.to_thread(metadata.save, dir, saved)
            report["dropped"] = plan.dropped
        await agent.store.write(lambda db: _store(db, row, entries, caller if name == DEFAULT_AGENT else None))
    return {
        **report,
        "agent": host.agents.status(dir),
        "thread_id": row.id,
        "messages": row.messages,
        "steps": row.steps,
    }


def _read(path: str, title: str) -> tuple[ThreadRow, list[Entry]]:
    with open(path, "rb") as file:
        entries = [parse_entry(*json.loads(line)) for line in file]
    row = ThreadRow(new_id(), title=title)
    for entry in entries:
        row.add(entry)
    row.updated = time.time()  # otherwise the next prune would take it for an old thread
    return row, entries


def _store(db: Connection, row: ThreadRow, entries: list[Entry], owner: Caller | None) -> None:
    """`owner` is given for the default agent, whose threads each belong to a folder."""
    sql.append(db, row, entries)
    if owner:
        sql.save_settings(db, row.id, sql.ThreadSettings({"dir": owner.folder}, saved_environment(owner.env)))
    folder = owner.folder if owner else ""
    db.execute("DELETE FROM mains WHERE thread_id = ?", (sql.main_thread(db, folder, row.id),))
    sql.main_thread(db, folder, row.id)
