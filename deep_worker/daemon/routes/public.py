"""The public HTTP API, under /v1/. Programs rely on it, so it only ever grows."""

from __future__ import annotations

import asyncio
import os
import re
from functools import partial
from typing import Any

from pydantic import Field
from starlette.requests import Request

from deep_worker import __version__
from deep_worker.client.transport import PROTOCOL
from deep_worker.config.paths import AgentDir
from deep_worker.config.settings import overlay
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import HEADERS, Body, EventStream, number, read_body, route
from deep_worker.daemon.http.sse import follow
from deep_worker.engine.runner import INTERRUPTED
from deep_worker.errors import Conflict, NotFound, Refused
from deep_worker.log.entries import clean_text
from deep_worker.store.history import history
from deep_worker.store.log import read_receipt

THREAD_ID = re.compile(r"[0-9a-f]{12}")
MAX_KEY_CHARS = 255


class Message(Body):
    text: str = Field(description="What the agent should do. Not blank.")
    thread_id: str | None = Field(None, description="A thread's id or its prefix, or `main`. Default: a new thread.")


class Verdict(Body):
    """`approve` settles an approval, and `answer` a question. `approve: false` declines either."""

    approve: bool | None = None
    text: str = Field("", description="With `approve: false`: the reason, which the model gets.")
    answer: str | None = None
    always: bool = Field(False, description="With `approve: true`: also save the approval's `always` rules.")


async def health(host: Host, request: Request) -> Any:
    return {
        "status": "ok",
        "pid": os.getpid(),
        "version": __version__,
        "protocol": PROTOCOL,
        "socket": str(host.home.socket),
        "port": request.app.state.port.number,
        "port_problem": request.app.state.port.problem,
    }


async def list_agents(host: Host, request: Request) -> Any:
    return await asyncio.to_thread(host.describe_all)


async def post_message(host: Host, request: Request) -> Any:
    message, key = await read_body(request, Message), _key(request)
    dir = host.find(request.path_params["name"])
    try:
        return await _send(host, dir.name, message, key)
    except (Refused, NotFound):
        # A refusal would tell a sender who missed the first answer that nothing was started.
        if key and (first := await lookup.read(dir, partial(read_receipt, key=key))):
            return first
        raise


def _key(request: Request) -> str | None:
    """The Idempotency-Key, set apart from the keys of mail, jobs and schedules."""
    key = request.headers.get("idempotency-key")
    if key is None:
        return None
    if not 0 < len(key := key.strip(" \t")) <= MAX_KEY_CHARS:
        raise Refused(f"An Idempotency-Key has 1 to {MAX_KEY_CHARS} characters. Send such a key, or no such header.")
    return f"http:{key}"


async def _send(host: Host, name: str, message: Message, key: str | None) -> dict[str, Any]:
    if not (agent := host.running.get(name)):
        raise Conflict(f"Agent {name} is stopped. Start it with: deep-worker {name}")
    which = message.thread_id or "new"
    if which not in ("new", "main"):
        _, which = await lookup.locate(host, which, name)
    return await agent.send(which, message.text, key=key)


async def located(host: Host, request: Request) -> tuple[AgentDir, str]:
    return await lookup.locate(host, request.path_params["id"], request.query_params.get("agent"))


async def get_thread(host: Host, request: Request) -> Any:
    return await lookup.outcome(host, *await located(host, request))


async def get_messages(host: Host, request: Request) -> Any:
    return await asyncio.to_thread(history, *await located(host, request))


async def get_events(host: Host, request: Request) -> Any:
    thread_id, agent = request.path_params["id"], request.query_params.get("agent")
    if agent and THREAD_ID.fullmatch(thread_id):
        dir = host.find(agent)  # a whole id may be followed before the thread's first input
    else:
        dir, thread_id = await located(host, request)
    last = request.headers.get("last-event-id", "")
    after = int(last) if last.isdecimal() and len(last) < 16 else number(request, "after") or 0
    events = follow(dir, thread_id, host.feeds.of(thread_id), after, None if last else number(request, "tail"))
    return EventStream(events, headers=HEADERS)


async def interrupt(host: Host, request: Request) -> Any:
    dir, thread_id = await located(host, request)
    if agent := host.running.get(dir.name):
        async with agent.threads.open(thread_id) as runner:
            interrupted = await runner.interrupt()
    else:  # its thread may still wait for an answer
        async with host.holding(dir) as agent, agent.threads.open(thread_id) as runner:
            interrupted = await (runner.stop(INTERRUPTED) if agent.stopped else runner.interrupt())
    return await lookup.outcome(host, dir, thread_id) | {"interrupted": interrupted}


async def list_approvals(host: Host, request: Request) -> Any:
    return await lookup.approvals(host)


async def answer_approval(host: Host, request: Request) -> Any:
    verdict = await read_body(request, Verdict)
    approval = await lookup.find_approval(host, request.path_params["id"])
    id, answer = approval["id"], (verdict.answer or "").strip()
    if approval["question"] and not answer and verdict.approve is not False:
        raise Refused(f"{id} is a question. Answer it with: dwcli answer {id} TEXT")
    if not approval["question"] and (verdict.approve is None or answer):
        raise Refused(f"{id} is an approval. Settle it with `dwcli approve {id}` or `dwcli deny {id} [REASON]`.")
    approved, name = verdict.approve is not False, approval["agent"]
    if not (agent := host.running.get(name)):
        raise Conflict(f"Agent {name} is stopped. Start it with `deep-worker {name}`, then answer again.")
    rules = approval["always"] if verdict.always and approved else []
    if verdict.always and not rules:
        raise Refused(f"No rule can stand for this call. Approve it once with: dwcli approve {id}")
    async with agent.threads.open(approval["thread_id"]) as runner:
        if rules:  # first, so that the very next call has them
            await host.change_flags(agent.dir, {"allow": rules}, overlay)
        await runner.answer(id, approved, clean_text(answer or verdict.text))
    ids = {name: approval[name] for name in ("id", "agent", "thread_id")}
    return ids | {"root_id": runner.thread.root_id, "approved": approved, "saved_rules": rules}


ROUTES = [
    route("GET", "/v1/health", health),
    route("GET", "/v1/agents", list_agents),
    route("POST", "/v1/agents/{name}/messages", post_message, status=202),
    route("GET", "/v1/threads/{id}", get_thread),
    route("GET", "/v1/threads/{id}/messages", get_messages),
    route("GET", "/v1/threads/{id}/events", get_events),
    route("POST", "/v1/threads/{id}/interrupt", interrupt),
    route("GET", "/v1/approvals", list_approvals),
    route("POST", "/v1/approvals/{id}", answer_approval),
]
