"""Searching every agent's threads."""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress

from pydantic import Field
from starlette.requests import Request

from deep_worker.client import answers
from deep_worker.config.paths import AgentDir
from deep_worker.config.settings import Settings
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Body, Routes
from deep_worker.daemon.http.visitors import visitor_of
from deep_worker.errors import Conflict, DeepWorkerError, Refused
from deep_worker.log.parts import as_dict
from deep_worker.search import ranking, semantic
from deep_worker.store.schema import StoreError

_catching_up: dict[tuple[str, str], asyncio.Task[None]] = {}  # by agent and model

routes = Routes()


class Search(Body):
    text: str
    agent: str | None = None
    limit: int = Field(20, ge=1, le=ranking.MAX_HITS)
    semantic_model: str = ""  # from the caller's environment


@routes.post("/internal/search", Audience.DASHBOARD, role="viewer", changes=False)
async def search(host: Host, request: Request, body: Search) -> answers.SearchResults:
    session = visitor_of(request.scope).session
    if body.semantic_model and session:  # it would name a download, or a folder on this machine
        raise Refused("The dashboard cannot choose the embedding model.")
    name = body.agent
    dirs = await asyncio.to_thread(lambda: host.agents.dirs(name))
    searching = semantic.Search(body.text, audience=host)
    rankings, problems = [], []
    for dir in dirs:
        try:
            model = _model_of(host, dir, body.semantic_model)
            async with host.agents.locked(dir, with_settings=False) as agent:
                rankings.append(await searching.of(agent.store, model, body.limit))
            if dir.name in searching.behind and (dir.name, model) not in _catching_up:
                _catching_up[dir.name, model] = asyncio.create_task(_catch_up(host, dir, model))
        except (StoreError, Conflict) as error:
            if name:
                raise
            problems.append(f"Skipped agent {dir.name}. {error}")
    found = [as_dict(hit) for hit in ranking.merge(rankings, body.limit)]
    if session:
        found = await lookup.with_forks_marked(host.agents, found)
    return {"hits": found, "problems": problems, "notes": searching.notes}


def _model_of(host: Host, dir: AgentDir, asked: str) -> str:
    """Return the embedding model. The agent's own choice wins, so that a search never rebuilds its index."""
    option = Settings.semantic_model
    chosen = asked or os.environ.get(option.env, "").strip()
    if semantic.is_off(asked):
        return asked
    with suppress(DeepWorkerError):  # damaged settings need not keep a history from being searched
        agent = host.agents.load(dir)
        chosen = agent.settings.flags.get(option.name) or agent.settings.saved.get(option.env, "").strip() or chosen
    with suppress(DeepWorkerError):
        return chosen or Settings(config=host.agents.config.current()).semantic_model
    return "off"


async def _catch_up(host: Host, dir: AgentDir, model: str) -> None:
    """Finish what a search had no time for. The agent may be started, stopped or erased between the batches."""
    try:
        with suppress(DeepWorkerError):  # the next search reports it
            embedder, more = await semantic.embedder_of(model), True
            while more and not host.closing:
                async with host.agents.locked(dir) as agent:
                    more = await semantic.index_some(agent.store, embedder)
    finally:
        del _catching_up[dir.name, model]
