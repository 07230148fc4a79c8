"""The routes behind `/context` and `/hooks`: what fills a thread's window, and which files shape its work."""

from __future__ import annotations

import asyncio
from pathlib import Path

from starlette.requests import Request

from deep_worker.agent.hook_listing import list_hooks
from deep_worker.agent.worktrees import linked
from deep_worker.client import answers
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Routes
from deep_worker.daemon.routes.attach import overrides_for, target
from deep_worker.daemon.routes.bodies import Open
from deep_worker.engine.folder_instructions import told
from deep_worker.log.entries import Notice, Prompt, Result
from deep_worker.worktrees import record

routes = Routes()


@routes.post("/internal/agents/{name}/context", Audience.SOCKET)
async def context(host: Host, request: Request, body: Open) -> answers.ContextUse:
    agent, thread_id, caller = await target(host, request, body)
    settings = agent.settings.current(await overrides_for(agent, thread_id, caller))
    async with agent.threads.open(thread_id) as runner:
        thread = runner.thread
        root = Path(settings.workspace(thread.root_id))
        sources = await agent.builder.sources(settings, root if root.is_dir() else Path(settings.dir))
        held, prompt, later = thread.context, thread.latest(Prompt), told(thread)
        shown = [entry for entry in thread.entries if entry.seq >= thread.row.context_start]
        system, results = len(prompt.text) if prompt else 0, sum(held.size(e) for e in shown if isinstance(e, Result))

    def tokens(chars: int) -> int:
        return round(max(chars, 0) * held.density)

    parts = {
        "System prompt": system,
        "Tools": held.fixed_chars - system,
        "Messages": held.chars - held.fixed_chars - results,
        "Tool results": results,
    }
    start = sources.reader.start
    files = [
        (str(path), "loaded" if path in start.texts else "skipped", tokens(len(start.texts.get(path, ""))), why)
        for path, why in start.why.items()
    ]
    files += [(str(sources.memory), "loaded", tokens(len(sources.remembered)), "memory")] * bool(sources.remembered)
    files += [(path, "loaded", tokens(len(text)), "for a file that was touched") for path, text in later.items()]
    tree = record.nearest(agent.dir, [*thread.settings.ancestors, thread_id])
    arrived = {linked(tree).in_checkout(path) for path in later} if tree else later
    files += [
        (str(rule.path), "waiting", 0, f"for {', '.join(rule.patterns)}")
        for rule in start.scoped
        if str(rule.path) not in arrived
    ]
    said = (entry.text.removeprefix("Warning: ") for entry in shown if isinstance(entry, Notice))
    return {
        "parts": [(name, tokens(chars)) for name, chars in parts.items()] if prompt else [],
        "files": files,
        "warnings": list(dict.fromkeys([*sources.warnings, *(text for text in said if " is skipped" in text)])),
    }


@routes.post("/internal/agents/{name}/hooks", Audience.SOCKET)
async def hooks(host: Host, request: Request, body: Open) -> answers.HookListing:
    agent, thread_id, caller = await target(host, request, body)
    settings = agent.settings.current(await overrides_for(agent, thread_id, caller))
    return await asyncio.to_thread(list_hooks, agent.settings.config.home, settings)
