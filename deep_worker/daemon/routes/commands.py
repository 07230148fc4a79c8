"""The routes behind the user's own commands: `/name` and `!command`."""

from __future__ import annotations

from starlette.requests import Request

from deep_worker.client import answers
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Routes
from deep_worker.daemon.routes.attach import target
from deep_worker.daemon.routes.bodies import Open
from deep_worker.engine.thread import note
from deep_worker.errors import Refused
from deep_worker.log.events import Json
from deep_worker.log.parts import Attachment

routes = Routes()


class Listing(Open):
    start: bool = True  # a stopped agent


class Ran(Open):
    command: str
    output: str
    exit_code: int | None  # None if the user interrupted it


@routes.post("/internal/agents/{name}/commands", Audience.SOCKET)
async def commands(host: Host, request: Request, body: Listing) -> answers.Commands:
    if not body.start:
        host.agents.require_running(request.path_params["name"])
    agent, thread_id, caller = await target(host, request, body)
    return await (await agent.inbox.catalog(thread_id, caller)).listing()


@routes.post("/internal/agents/{name}/workspace", Audience.SOCKET)
async def workspace(host: Host, request: Request, body: Open) -> answers.ThreadFolder:
    agent, thread_id, caller = await target(host, request, body)
    catalog = await agent.inbox.catalog(thread_id, caller)
    if not catalog.folder_exists:
        raise Refused("This thread has no folder to run a command in yet. Send a message first.")
    return {"folder": str(catalog.folder)}


@routes.post("/internal/agents/{name}/ran", Audience.SOCKET)
async def ran(host: Host, request: Request, body: Ran) -> Json:
    agent, thread_id, caller = await target(host, request, body)
    end = "They interrupted it" if body.exit_code is None else f"Its exit code was {body.exit_code}"
    message = note(f"The user has run a command themselves: {body.command}\n{end}.")
    message.attachments = [Attachment("its output", body.output)]
    await agent.inbox.tell(thread_id, message, caller)
    return {}
