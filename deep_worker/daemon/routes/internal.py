"""The routes that only our own clients use, under /internal/. They may change with the protocol version."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Any

from starlette.requests import Request

from deep_worker.agent.agent import Caller
from deep_worker.agent.tools.mail import Letter
from deep_worker.agent.workspaces import create_workspace
from deep_worker.config.options import turn_ending_spec
from deep_worker.config.settings import OPTIONS, Settings, merge
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Body, read_body, route
from deep_worker.daemon.routes.public import THREAD_ID, located
from deep_worker.errors import Refused
from deep_worker.log.entries import Summary
from deep_worker.store import log as sql
from deep_worker.store import metadata
from deep_worker.store.fork import fork
from deep_worker.store.metadata import Metadata


class FromCaller(Body):
    cwd: str
    env: Any  # passed through, since pydantic refuses values that are no valid text
    flags: Any

    def caller(self) -> Caller:
        if unknown := self.flags.keys() - OPTIONS.keys():
            raise Refused(
                f"The running daemon is older than this client, and knows no {', '.join(sorted(unknown))}. "
                "Run `deep-worker --shutdown`, then run the command again."
            )
        return Caller(self.cwd, self.env, self.flags)


class Start(FromCaller):
    restart: bool = False
    clean: bool = False


class Open(FromCaller):
    thread: str

    async def which(self, host: Host, agent: str) -> str:
        if self.thread in ("main", "latest", "new") or THREAD_ID.fullmatch(self.thread):
            return self.thread
        return (await lookup.locate(host, self.thread, agent))[1]


class Send(Open):
    text: str
    steer: bool = False
    key: str | None = None


class Specs(Body):
    specs: list[str]


class Mail(Body):
    key: str
    sender: str
    sender_thread: str
    receiver: str
    thread: str
    text: str
    hops: int


class Fork(Body):
    step: int | None = None


async def start(host: Host, request: Request) -> Any:
    body = await read_body(request, Start)
    return await host.start(request.path_params["name"], body.caller(), body.restart, body.clean)


async def stop(host: Host, request: Request) -> Any:
    return await host.stop(request.path_params["name"])


async def send(host: Host, request: Request) -> Any:
    body = await read_body(request, Send)
    caller = body.caller()
    agent = await host.ensure(request.path_params["name"], caller)
    return await agent.send(await body.which(host, agent.name), body.text, caller, body.steer, body.key)


async def resume(host: Host, request: Request) -> Any:
    caller = (await read_body(request, FromCaller)).caller()
    dir, thread_id = await located(host, request)
    agent = await host.ensure(dir.name, caller)
    before = await lookup.outcome(host, dir, thread_id)
    resumed = await agent.resume(thread_id, caller)
    return before | {"resumed": resumed} | ({"status": "running", "reason": "", "code": ""} if resumed else {})


async def summarize(host: Host, request: Request) -> Any:
    caller = (await read_body(request, FromCaller)).caller()
    dir, thread_id = await located(host, request)
    agent = await host.ensure(dir.name, caller)
    async with agent.threads.open(thread_id) as runner:
        before = runner.thread.latest(Summary)
        await runner.summarize()
        summary = runner.thread.latest(Summary)
    messages = summary.messages if summary and summary is not before else 0
    return {"thread_id": thread_id, "agent": dir.name, "messages": messages, "path": summary and summary.path}


async def fork_thread(host: Host, request: Request) -> Any:
    step = (await read_body(request, Fork)).step
    dir, thread_id = await located(host, request)
    own = await lookup.read(dir, lambda db: sql.read_settings(db, thread_id))
    settings = Settings(
        merge((metadata.load(dir) or Metadata({}, {}, False)).flags, own.flags), {}, host.config.current()
    )
    async with host.maintaining(dir) as threads:
        row = await threads.store.run(lambda db: fork(db, dir, thread_id, step))
    if settings.workspace_per_thread and (files := Path(settings.workspace([*own.ancestors, thread_id][0]))).is_dir():
        await asyncio.to_thread(create_workspace, Path(settings.workspace(row.id)), files, host.home.root)
    return {"thread_id": row.id, "agent": dir.name, "steps": row.steps, "status": row.status}


async def get_turn_ending(host: Host, request: Request) -> Any:
    return {"specs": list(host.agent(host.find(request.path_params["name"])).settings().turn_ending_tool)}


async def set_turn_ending(host: Host, request: Request) -> Any:
    try:
        specs = [turn_ending_spec(spec) for spec in (await read_body(request, Specs)).specs]
    except ValueError as error:
        raise Refused(f"{error}.") from None
    agent = await host.change_flags(host.find(request.path_params["name"]), {"turn_ending_tool": specs or None})
    notes, warnings = ([], []) if agent.stopped else await agent.equipment.prepare(agent.settings(), agent.env)
    await agent.threads.agent_log.flush()
    return {"specs": specs, "notes": notes, "warnings": warnings}


async def mail(host: Host, request: Request) -> Any:
    return await host.post.deliver(Letter(**(await read_body(request, Mail)).model_dump()))


async def config_changed(host: Host, request: Request) -> Any:
    return {"resumed": await host.config_changed()}


async def shutdown(host: Host, request: Request) -> Any:
    interrupted = await host.stop_all()
    request.app.state.exit()
    return {"interrupted": interrupted}


FOR_DASHBOARD = [route("POST", "/internal/threads/{id}/fork", fork_thread)]
ROUTES = [
    *FOR_DASHBOARD,
    route("POST", "/internal/agents/{name}/start", start),
    route("POST", "/internal/agents/{name}/stop", stop),
    route("POST", "/internal/agents/{name}/send", send),
    route("GET", "/internal/agents/{name}/turn-ending", get_turn_ending),
    route("POST", "/internal/agents/{name}/turn-ending", set_turn_ending),
    route("POST", "/internal/mail", mail),
    route("POST", "/internal/threads/{id}/resume", resume),
    route("POST", "/internal/threads/{id}/summarize", summarize),
    route("POST", "/internal/config-changed", config_changed),
    # The way out of a protocol mismatch, so it must stay as it is.
    route("POST", "/internal/shutdown", shutdown, any_protocol=True),
]
