"""The routes by which the dashboard writes to a thread, manages its queue, and gets what its events leave out."""

from __future__ import annotations

from base64 import b64decode
from functools import partial
from sqlite3 import Connection

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from deep_worker.agent.attachments import Wanted
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.routing import HEADERS, MAX_KEY_CHARS, Audience, Body, Routes, number
from deep_worker.daemon.http.visitors import visitor_of
from deep_worker.errors import DeepWorkerError, NotFound
from deep_worker.log.entries import Input, Result
from deep_worker.log.events import Json, Receipt
from deep_worker.log.parts import Image
from deep_worker.safety.secrets import mask
from deep_worker.store import log as sql
from deep_worker.store.fork import origin

routes = Routes()


class Upload(Body):
    name: str = Field(min_length=1, max_length=255)  # only a label: it is never opened
    base64: str


class Message(Body):
    text: str
    thread_id: str
    key: str = Field(min_length=1, max_length=MAX_KEY_CHARS)
    steer: bool = False
    files: list[Upload] = Field(default_factory=list)


class Withdrawal(Body):
    input_id: str


@routes.post("/internal/agents/{name}/messages", Audience.DASHBOARD, role="operator")
async def send(host: Host, request: Request, body: Message) -> Receipt:
    """Send words and uploaded files. Slash commands and @words stay text, since they would reach this machine."""
    visitor = visitor_of(request.scope)
    dir, key = host.agents.find(request.path_params["name"]), visitor.own_key("web", body.key)
    if first := await lookup.read(dir, partial(sql.read_receipt, key=key)):  # even if the agent has stopped since
        return first
    agent = host.agents.require_running(dir.name)
    which = "new" if body.thread_id == "new" else (await lookup.locate(host.agents, body.thread_id, dir.name))[1]
    files = Wanted(contents=[(file.name, "", file.base64) for file in body.files])
    return await agent.inbox.send(which, body.text, steer=body.steer, key=key, files=files, by=visitor.name)


@routes.post("/internal/threads/{id}/withdraw", Audience.DASHBOARD, role="operator")
async def withdraw(host: Host, request: Request, body: Withdrawal) -> Json:
    dir, thread_id = await lookup.requested(host.agents, request)
    async with host.agents.locked(dir) as agent, agent.threads.open(thread_id) as runner:
        return {"text": (await runner.withdraw(body.input_id)).text}


@routes.get("/internal/threads/{id}/details", Audience.DASHBOARD, role="viewer")
async def get_details(host: Host, request: Request) -> Json:
    """Get the queue in the order in which it will be taken, the model in force, and a fork's source."""
    dir, thread_id = await lookup.requested(host.agents, request)

    def read(db: Connection) -> tuple[list[sql.Queued], sql.ThreadSettings, Json | None]:
        return sql.read_inbox(db, thread_id), sql.read_settings(db, thread_id), origin(db, thread_id)

    inbox, overrides, source = await lookup.read(dir, read)
    queue = [_shown(queued) for queued in sorted(inbox, key=lambda queued: not queued.steer)]
    try:
        model = mask(host.agents.load(dir).settings.current(overrides).model or "")
    except DeepWorkerError:  # damaged settings must not hide the transcript
        model = ""
    return {"queue": queue, "model": model, "forked_from": source}


def _shown(queued: sql.Queued) -> Json:
    input = queued.input
    return {
        "id": input.id,
        "text": input.text,
        "source": input.source,
        "by": input.by,
        "attachments": input.attached,
        "steer": queued.steer,
    }


@routes.get("/internal/threads/{id}/image", Audience.DASHBOARD, role="viewer")
async def get_image(host: Host, request: Request) -> Response:
    """Get image or attachment `index` of the entry `seq`. An attachment that is no image gives 204."""
    dir, thread_id = await lookup.requested(host.agents, request)
    seq, index = number(request, "seq") or 0, number(request, "index") or 0
    image = await lookup.read(dir, partial(_image, thread_id=thread_id, seq=seq, index=index))
    if not image:
        return Response(None, 204, HEADERS)
    # A tool names the media type, so it is not passed on: no browser may take the bytes for a page.
    return Response(b64decode(image.base64), 200, HEADERS, "application/octet-stream")


def _image(db: Connection, thread_id: str, seq: int, index: int) -> Image | None:
    match list(sql.read_entries(db, thread_id, after=seq - 1, limit=1)):
        case [Input(attachments=attachments)] if index < len(attachments):
            return attachments[index].image
        case [Result(images=images)] if index < len(images):
            return images[index]
    raise NotFound(f"Entry {seq} of thread {thread_id} has no such image.")
