"""The routes of the dashboard: its port, its files, its sign-in, and the lists that `dwcli` reads from disk."""

from __future__ import annotations

import asyncio
import os
import time
from pathlib import Path

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from deep_worker.client import answers
from deep_worker.client.transport import PROTOCOL
from deep_worker.daemon import lookup
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.port import Port
from deep_worker.daemon.http.routing import HEADERS, Audience, Body, Routes, answer, number
from deep_worker.daemon.http.sign_in import SignIn
from deep_worker.daemon.http.visitors import Members
from deep_worker.errors import Conflict, NotFound
from deep_worker.log.events import Json
from deep_worker.store import spend, usage
from deep_worker.store.port import MAX_PORT
from deep_worker.store.reader import list_threads
from deep_worker.store.sessions import digest

_FILES = Path(__file__).parents[1] / "page"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_PAGE_HEADERS = HEADERS | {
    "content-security-policy": _POLICY,
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}

routes = Routes()


class Code(Body):
    code: str


class Token(Body):
    token: str


class Hashes(Body):
    sessions: list[str] = Field(max_length=1000)


class Choice(Body):
    port: int | None = Field(ge=0, le=MAX_PORT)


@routes.post("/internal/port", Audience.SOCKET)
async def choose_port(host: Host, request: Request, body: Choice) -> answers.OpenPort:
    port: Port = request.app.state.port
    await port.change(body.port)
    return {"port": port.number}


@routes.post("/internal/web-link", Audience.SOCKET)
async def make_link(host: Host, request: Request) -> answers.WebLink:
    listening, sessions, opened = await open_port(request.app.state.port)
    # The code goes in the fragment, which a browser sends to no server and no log.
    return {"url": f"http://127.0.0.1:{listening}/#code={sessions.new_code()}", "opened_port": opened}


async def open_port(port: Port) -> tuple[int, SignIn, bool]:
    """Open any free port if none is open. Returns its number, its sign-in, and whether it was opened just now."""
    if opened := not port.number:
        if port.problem:  # opening any free port would drop the one that the user chose
            raise Conflict(port.problem)
        await port.change(0)
    if not (port.number and port.sign_in):
        raise Conflict("The port has just been closed. Run the command again.")
    return port.number, port.sign_in, opened


@routes.post("/web/sign-in", Audience.ANYONE, changes=False)
async def sign_in(host: Host, request: Request, body: Code) -> Json | Response:
    port: Port = request.app.state.port
    if session := port.sign_in and await port.sign_in.trade(body.code):
        return {"session": session, "protocol": PROTOCOL}
    return answer({"error": "This link is used or has expired. Get a new one with: dwcli web"}, 401)


@routes.post("/web/member-sign-in", Audience.ANYONE, changes=False)
async def sign_in_member(host: Host, request: Request, body: Token) -> Json | Response:
    port: Port = request.app.state.port
    members: Members = request.app.state.members
    if port.sign_in and members.with_token(token := body.token.strip()):
        return {"session": await port.sign_in.begin(digest(token)), "protocol": PROTOCOL}
    return answer({"error": "That is no member's token. Ask the daemon's owner for a new one."}, 401)


@routes.post("/web/sign-out", Audience.ANYONE, changes=False)
async def sign_out(host: Host, request: Request, body: Hashes) -> Json:
    """End sessions by their hashes, which a browser may keep after it has forgotten the sessions themselves."""
    port: Port = request.app.state.port
    if port.sign_in:
        await port.sign_in.end(lambda session: session.id in body.sessions)
    return {}


@routes.get("/", Audience.ANYONE)
@routes.get("/web/{name}", Audience.ANYONE)
async def get_file(host: Host, request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    path = _FILES / name
    if name not in os.listdir(_FILES) or path.suffix not in _TYPES:
        raise NotFound("There is no such file.")
    # A page is some fifty small files, and a FileResponse goes to a thread four times for each.
    return Response(await asyncio.to_thread(path.read_bytes), headers=_PAGE_HEADERS, media_type=_TYPES[path.suffix])


@routes.get("/internal/threads", Audience.DASHBOARD, role="viewer")
async def get_threads(host: Host, request: Request) -> Json:
    """List the newest threads. `parent` is a thread's id, or "none" to leave sub-agents out."""
    name, status, parent = map(request.query_params.get, ("agent", "status", "parent"))
    limit = number(request, "limit") or 100
    rows, problems = await asyncio.to_thread(lambda: list_threads(host.agents.dirs(name or None)))
    rows = [row for row in rows if row["status"] in status.split(",")] if status else rows
    rows = [row for row in rows if (row["parent_id"] or "none") == parent] if parent else rows
    shown = await lookup.with_forks_marked(host.agents, rows[:limit])
    return {"threads": shown, "total": len(rows), "problems": problems}


@routes.get("/internal/usage", Audience.DASHBOARD, role="viewer")
async def get_usage(host: Host, request: Request) -> Json:
    """Report the spend, with the dearest threads. It names today, since a remote browser's date may differ."""
    days = number(request, "days") or 30
    name, limit = request.query_params.get("agent") or None, number(request, "limit") or 20
    report = await asyncio.to_thread(lambda: usage.report(host.agents.dirs(name), days))
    threads = report["threads"]
    return report | {"threads": threads[:limit], "thread_count": len(threads), "today": spend.day_of(time.time())}
