"""The dashboard: its files, its sign-in, and what `dwcli` would read straight from the disk."""

from __future__ import annotations

import asyncio
import time
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import FileResponse

from deep_worker.client.transport import PROTOCOL
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.port import Port
from deep_worker.daemon.http.routing import HEADERS, Body, answer, number, read_body, route
from deep_worker.daemon.routes.public import located
from deep_worker.errors import Conflict, NotFound
from deep_worker.store import spend, usage
from deep_worker.store.reader import list_threads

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


class Code(Body):
    code: str


async def make_link(host: Host, request: Request) -> Any:
    port: Port = request.app.state.port
    if opened := not port.number:
        if port.problem:  # rather than drop the port that the user chose
            raise Conflict(port.problem)
        await port.change(0)
    if not port.sign_in:
        raise Conflict("The port has just been closed. Run the command again.")
    # In the fragment, which a browser sends to no server and no log.
    return {"url": f"http://127.0.0.1:{port.number}/#code={port.sign_in.new_code()}", "opened_port": opened}


async def sign_in(host: Host, request: Request) -> Any:
    code, port = (await read_body(request, Code)).code, request.app.state.port
    if session := port.sign_in and port.sign_in.trade(code):
        return {"session": session, "protocol": PROTOCOL}
    return answer({"error": "This link is used or has expired. Get a new one with: dwcli web"}, 401)


async def get_file(host: Host, request: Request) -> Any:
    name = request.path_params.get("name", "index.html")
    path = next((path for path in _FILES.iterdir() if path.name == name and path.suffix in _TYPES), None)
    if not path:
        raise NotFound("There is no such file.")
    return FileResponse(path, headers=_PAGE_HEADERS, media_type=_TYPES[path.suffix])


async def get_threads(host: Host, request: Request) -> Any:
    """The newest of `dwcli list`. `parent` is a thread's id, or "none" to leave sub-agents out."""
    name, status, parent = map(request.query_params.get, ("agent", "status", "parent"))
    limit = number(request, "limit") or 100
    rows, problems = await asyncio.to_thread(
        lambda: list_threads([host.find(name)] if name else host.home.agents(with_memory_only=True))
    )
    rows = [row for row in rows if row["status"] in status.split(",")] if status else rows
    rows = [row for row in rows if (row["parent_id"] or "none") == parent] if parent else rows
    return {"threads": rows[:limit], "total": len(rows), "problems": problems}


async def get_usage(host: Host, request: Request) -> Any:
    """As `dwcli usage`, with the dearest threads only. Through a tunnel, the browser's day may not be ours."""
    days = number(request, "days") or 30
    report = await asyncio.to_thread(lambda: usage.report(host.home.agents(with_memory_only=True), days))
    return report | {"threads": report["threads"][:20], "today": spend.day_of(time.time())}


async def go_on(host: Host, request: Request) -> Any:
    """As `dwcli resume`, but a browser has no environment to start a stopped agent with."""
    dir, thread_id = await located(host, request)
    if not (agent := host.running.get(dir.name)):
        raise Conflict(f"Agent {dir.name} is stopped. Start it with: deep-worker {dir.name}")
    return {"resumed": await agent.resume(thread_id)}


FOR_ANYONE = [
    route("GET", "/", get_file),
    route("GET", "/web/{name}", get_file),
    route("POST", "/web/sign-in", sign_in),
]
FOR_DASHBOARD = [
    route("GET", "/internal/threads", get_threads),
    route("GET", "/internal/usage", get_usage),
    route("POST", "/internal/threads/{id}/go-on", go_on),
]
ROUTES = [route("POST", "/internal/web-link", make_link)]
