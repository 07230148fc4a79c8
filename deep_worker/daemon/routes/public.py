"""The public HTTP API, under /v1/. Programs rely on it, so it only ever grows.

The OpenAPI description is made from each handler's name, docstring and types.
"""

from __future__ import annotations

import asyncio
import os
from functools import partial

from pydantic import Field
from starlette.requests import Request

from deep_worker import __version__
from deep_worker.client.answers import AgentStatus, Health, History, Interrupted, Settled
from deep_worker.client.transport import PROTOCOL
from deep_worker.config.rule_syntax import for_workspace
from deep_worker.config.settings import overlay
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import HEADERS, MAX_KEY_CHARS, Audience, Body, EventStream, Routes, number
from deep_worker.daemon.http.sse import batches, encoded
from deep_worker.daemon.http.visitors import visitor_of
from deep_worker.engine.runner import INTERRUPTED
from deep_worker.errors import Conflict, NotFound, Refused
from deep_worker.log.events import Approval, Json, Receipt, ThreadState
from deep_worker.store.history import history
from deep_worker.store.log import read_receipt

routes = Routes()


class Message(Body):
    text: str = Field(description="What the agent should do. Not blank.")
    thread_id: str | None = Field(None, description="A thread's id or its prefix, or `main`. Default: a new thread.")


class Verdict(Body):
    """`approve` settles an approval, and `answer` a question. `approve: false` declines either."""

    approve: bool | None = None
    text: str = Field("", description="With `approve: false`: the reason, which the model gets.")
    answer: str | None = None
    always: bool = Field(False, description="With `approve: true`: also save the `always` rules for its workspace.")
    similar: bool = Field(False, description="As `always`, but save the `similar` rules, if it has any.")


@routes.get("/v1/health", Audience.PROGRAMS, role="viewer")
async def get_health(host: Host, request: Request) -> Health:
    """Get the daemon's version and addresses."""
    port = request.app.state.port
    return Health(
        status="ok",
        pid=os.getpid(),
        version=__version__,
        protocol=PROTOCOL,
        socket=str(host.home.socket),
        port=port.number,
        port_problem=port.problem,
    )


@routes.get("/v1/agents", Audience.PROGRAMS, role="viewer")
async def list_agents(host: Host, request: Request) -> list[AgentStatus]:
    """List every agent, stopped ones too."""
    return await host.agents.statuses()


@routes.post("/v1/agents/{name}/messages", Audience.PROGRAMS, role="operator", status=202, reads=("Idempotency-Key",))
async def send_message(host: Host, request: Request, body: Message) -> Receipt:
    """Start a turn, or queue one in a busy thread."""
    key, dir, which = _key(request), host.agents.find(request.path_params["name"]), body.thread_id or "new"
    try:
        agent = host.agents.require_running(dir.name)
        if which not in ("new", "main"):
            _, which = await lookup.locate(host.agents, which, dir.name)
        return await agent.inbox.send(which, body.text, key=key, by=visitor_of(request.scope).name)
    except (Refused, NotFound):
        # A refusal would tell a sender who missed the first answer that nothing was started.
        if key and (first := await lookup.read(dir, partial(read_receipt, key=key))):
            return first
        raise


def _key(request: Request) -> str | None:
    """Return the Idempotency-Key, as it is stored."""
    key = request.headers.get("idempotency-key")
    if key is None:
        return None
    if not 0 < len(key := key.strip(" \t")) <= MAX_KEY_CHARS:
        raise Refused(f"An Idempotency-Key has 1 to {MAX_KEY_CHARS} characters. Send such a key, or no such header.")
    return visitor_of(request.scope).own_key("http", key)


@routes.get("/v1/threads/{id}", Audience.PROGRAMS, role="viewer", reads=("agent",))
async def get_thread(host: Host, request: Request) -> ThreadState:
    """Get how the latest turn stands."""
    return await lookup.thread_state(host.agents, *await lookup.requested(host.agents, request))


@routes.get("/v1/threads/{id}/messages", Audience.PROGRAMS, role="viewer", reads=("agent",))
async def get_messages(host: Host, request: Request) -> History:
    """Get every message, summarised and queued ones too."""
    return await asyncio.to_thread(history, *await lookup.requested(host.agents, request))


@routes.get(
    "/v1/threads/{id}/events", Audience.PROGRAMS, role="viewer", reads=("agent", "after", "tail", "Last-Event-ID")
)
async def follow_thread(host: Host, request: Request) -> EventStream:
    """Follow a thread as server-sent events: the stored ones first, then live."""
    thread_id, agent = request.path_params["id"], request.query_params.get("agent")
    if agent and lookup.THREAD_ID.fullmatch(thread_id):
        dir = host.agents.find(agent)  # a whole id may be followed before the thread's first input
    else:
        dir, thread_id = await lookup.requested(host.agents, request)
    last = request.headers.get("last-event-id", "")
    after = int(last) if last.isdecimal() and len(last) < 16 else number(request, "after") or 0
    tail, attends = None if last else number(request, "tail"), visitor_of(request.scope).may_act
    return EventStream(encoded(batches(dir, thread_id, host.agents.feeds, after, tail, attends)), headers=HEADERS)


@routes.post("/v1/threads/{id}/interrupt", Audience.PROGRAMS, role="operator", reads=("agent",))
async def interrupt_thread(host: Host, request: Request) -> Interrupted:
    """End the turn. A queued message then gets its own."""
    dir, thread_id = await lookup.requested(host.agents, request)
    if agent := host.agents.running.get(dir.name):
        async with agent.threads.open(thread_id) as runner:
            interrupted = await runner.interrupt()
    else:  # a stopped agent's thread may still wait for an answer
        async with host.agents.locked(dir) as agent, agent.threads.open(thread_id) as runner:
            interrupted = await (runner.stop(INTERRUPTED) if agent.stopped else runner.interrupt())
    return {**await lookup.thread_state(host.agents, dir, thread_id), "interrupted": interrupted}


@routes.get("/v1/approvals", Audience.PROGRAMS, role="viewer")
async def list_approvals(host: Host, request: Request) -> list[Approval]:
    """List the pending approvals and questions."""
    return await lookup.approvals(host.agents)


@routes.post("/v1/approvals/{id}", Audience.PROGRAMS, role="operator", reads=("agent",))
async def settle_approval(host: Host, request: Request, body: Verdict) -> Settled:
    """Approve, deny or answer."""
    approval = await lookup.find_approval(host.agents, request.path_params["id"], request.query_params.get("agent"))
    id, name, thread_id, answer = approval["id"], approval["agent"], approval["thread_id"], (body.answer or "").strip()
    if approval["question"] and not answer and body.approve is not False:
        raise Refused(f"{id} is a question. Answer it with: dwcli answer {id} TEXT")
    if not approval["question"] and (body.approve is None or answer):
        raise Refused(f"{id} is an approval. Settle it with `dwcli approve {id}` or `dwcli deny {id} [REASON]`.")
    if not (agent := host.agents.running.get(name)):
        raise Conflict(f"Agent {name} is stopped. Start it with `deep-worker {name}`, then answer again.")
    approved = body.approve is not False
    saves = body.always or body.similar
    rules = ((body.similar and approval["similar"]) or approval["always"]) if saves and approved else []
    if saves and not rules:
        raise Refused(f"No rule can stand for this call. Approve it once with: dwcli approve {id}")
    async with agent.threads.open(thread_id) as runner:
        if rules:  # they are saved first, so that the very next call has them
            folder = agent.settings.current(runner.thread.settings).dir
            await host.change_flags(agent.dir, {"allow": [for_workspace(rule, folder) for rule in rules]}, overlay)
        await runner.answer(id, approved, answer or body.text, visitor_of(request.scope).name)
    root_id = runner.thread.root_id
    return Settled(id=id, agent=name, thread_id=thread_id, root_id=root_id, approved=approved, saved_rules=rules)


@routes.get("/v1/openapi.json", Audience.PROGRAMS, role="viewer")
async def get_description(host: Host, request: Request) -> Json:
    """Get this description."""
    from deep_worker.daemon.http.openapi import describe

    return await asyncio.to_thread(describe, routes)
