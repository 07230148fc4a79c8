"""The route that stores an imported conversation as an agent's main thread."""

from __future__ import annotations

import asyncio
import json
import time
from sqlite3 import Connection
from typing import Any

from starlette.requests import Request

from deep_worker.agent import launch
from deep_worker.agent.environments import saved_part
from deep_worker.agent.settings import Caller
from deep_worker.client import answers
from deep_worker.config.paths import new_id
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Routes
from deep_worker.daemon.routes.bodies import Start
from deep_worker.errors import Refused
from deep_worker.log.entries import Entry, parse_entry
from deep_worker.log.state import ThreadRow
from deep_worker.safety.secrets import learn, mask_value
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
    learn(host.agents.config.current(), caller.env)
    row, entries = await asyncio.to_thread(_read, body.file, body.title)
    report = await host.report(host.home.agent(name), "imported")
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
            saved = metadata.Metadata(plan.flags, saved_part(plan.env), running=False)
            await asyncio.to_thread(metadata.save, dir, saved)
            report["dropped"] = plan.dropped
        overrides = await agent.settings.for_thread(Caller(caller.folder, caller.env, {}), sql.ThreadSettings(), True)
        await agent.store.write(lambda db: _store(db, row, entries, overrides, agent.settings.folder(caller)))
    return {
        **report,
        "agent": await asyncio.to_thread(host.agents.status, dir),
        "thread_id": row.id,
        "messages": row.messages,
        "steps": row.steps,
    }


def _read(path: str, title: str) -> tuple[ThreadRow, list[Entry]]:
    with open(path, "rb") as file:
        entries = [mask_value(parse_entry(*json.loads(line))) for line in file]
    row = ThreadRow(new_id(), title=mask_value(title))
    for entry in entries:
        row.add(entry)
    row.updated = time.time()  # otherwise the next prune would take it for an old thread
    return row, entries


def _store(db: Connection, row: ThreadRow, entries: list[Entry], overrides: sql.ThreadSettings, folder: str) -> None:
    sql.append(db, row, entries)
    sql.save_settings(db, row.id, overrides)
    sql.set_main(db, folder, row.id)
