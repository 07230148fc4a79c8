"""The routes of the dashboard's live stream."""

from __future__ import annotations

from pydantic import Field
from starlette.requests import Request

from deep_worker.daemon.host import Host
from deep_worker.daemon.http.live import LiveStream
from deep_worker.daemon.http.routing import HEADERS, Audience, Body, EventStream, Routes
from deep_worker.daemon.http.sse import batches
from deep_worker.daemon.http.visitors import visitor_of
from deep_worker.daemon.lookup import THREAD_ID
from deep_worker.log.events import Json

routes = Routes()
_streams: dict[str, LiveStream] = {}


class Key(Body):
    key: str = Field(max_length=100)


class Follow(Key):
    agent: str
    thread_id: str = Field(pattern=f"^{THREAD_ID.pattern}$")
    after: int = Field(0, ge=0, lt=10**15)
    tail: int | None = Field(None, ge=0, lt=10**15)


@routes.get("/internal/live", Audience.DASHBOARD, role="viewer")
async def open_stream(host: Host, request: Request) -> EventStream:
    stream = LiveStream(_session_id(request))
    return EventStream(stream.run(host.agents.feeds.activity, _streams), headers=HEADERS)


@routes.post("/internal/live/{stream}/follow", Audience.DASHBOARD, role="viewer", changes=False)
async def follow(host: Host, request: Request, body: Follow) -> Json:
    """Add a thread's events to a stream. It is no error that the stream has closed, as any may at any time."""
    if stream := _own_stream(request):
        dir, attends = host.agents.find(body.agent), visitor_of(request.scope).may_act
        stream.follow(body.key, batches(dir, body.thread_id, host.agents.feeds, body.after, body.tail, attends))
    return {"following": bool(stream)}


@routes.post("/internal/live/{stream}/unfollow", Audience.DASHBOARD, role="viewer", changes=False)
async def unfollow(host: Host, request: Request, body: Key) -> Json:
    if stream := _own_stream(request):
        stream.unfollow(body.key)
    return {"following": False}


def _own_stream(request: Request) -> LiveStream | None:
    stream = _streams.get(request.path_params["stream"])
    return stream if stream and stream.session_id == _session_id(request) else None


def _session_id(request: Request) -> str | None:
    session = visitor_of(request.scope).session
    return session.id if session else None
