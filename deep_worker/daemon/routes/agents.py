"""The routes by which our own clients start, stop, configure and speak to agents."""

from __future__ import annotations

from typing import Any

from starlette.requests import Request

from deep_worker.agent.attachments import Wanted
from deep_worker.agent.tools.mail import Mail
from deep_worker.client import answers
from deep_worker.config.options import turn_ending_spec
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import Audience, Body, Routes
from deep_worker.daemon.recovery import resume_configured
from deep_worker.daemon.routes.bodies import Open, Start
from deep_worker.errors import Refused
from deep_worker.log.events import Receipt

routes = Routes()


class Send(Open):
    text: str
    piped: str = ""
    steer: bool = False
    key: str | None = None
    files: Any = None  # unchecked, since pydantic refuses the undecodable bytes that a path may hold


class Specs(Body):
    specs: list[str]


class MailBody(Body):
    key: str
    sender: str
    sender_thread: str
    receiver: str
    thread: str
    text: str
    hops: int


@routes.post("/internal/agents/{name}/start", Audience.SOCKET)
async def start(host: Host, request: Request, body: Start) -> answers.AgentStarted:
    return await host.start(request.path_params["name"], body.caller(), body.restart, body.clean)


@routes.post("/internal/agents/{name}/stop", Audience.SOCKET)
async def stop(host: Host, request: Request) -> answers.AgentStopped:
    return await host.stop(request.path_params["name"])


@routes.post("/internal/agents/{name}/send", Audience.SOCKET)
async def send(host: Host, request: Request, body: Send) -> Receipt:
    agent = await host.ensure(request.path_params["name"], caller := body.caller())
    which, files = await body.which(host.agents, agent.name), Wanted(**body.files or {})
    return await agent.inbox.send_typed(
        which, body.text, caller, body.piped, steer=body.steer, key=body.key, files=files
    )


@routes.get("/internal/agents/{name}/turn-ending", Audience.SOCKET)
async def get_turn_ending(host: Host, request: Request) -> answers.TurnEndingSpecs:
    agent = host.agents.load(host.agents.find(request.path_params["name"]))
    return {"specs": list(agent.settings.current().turn_ending_tool)}


@routes.post("/internal/agents/{name}/turn-ending", Audience.SOCKET)
async def set_turn_ending(host: Host, request: Request, body: Specs) -> answers.TurnEndingSaved:
    try:
        specs = [turn_ending_spec(spec) for spec in body.specs]
    except ValueError as error:
        raise Refused(f"{error}.") from None
    agent = await host.change_flags(host.agents.find(request.path_params["name"]), {"turn_ending_tool": specs or None})
    notes, warnings = ([], []) if agent.stopped else await agent.builder.prepare()
    await agent.log.flush()
    return {"specs": specs, "notes": notes, "warnings": warnings}


@routes.post("/internal/mail", Audience.SOCKET)
async def mail(host: Host, request: Request, body: MailBody) -> Receipt:
    return await host.agents.deliver(Mail(**body.model_dump()))


@routes.post("/internal/config-changed", Audience.SOCKET)
async def config_changed(host: Host, request: Request) -> answers.ResumedThreads:
    return {"resumed": await resume_configured(host.agents)}


# A client of any version may call this, as it is the way out of a protocol mismatch. It must never change.
@routes.post("/internal/shutdown", Audience.SOCKET, any_protocol=True)
async def shutdown(host: Host, request: Request) -> answers.DaemonStopped:
    try:
        return {"interrupted": await host.stop_all()}
    finally:
        request.app.state.exit()
