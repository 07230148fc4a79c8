"""The ASGI application of each audience. Most routes are imported only when a request needs one of them."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable

from starlette.applications import Starlette
from starlette.datastructures import State
from starlette.exceptions import HTTPException
from starlette.routing import Match
from starlette.types import ASGIApp, Receive, Scope, Send

from deep_worker.daemon.http.routing import Audience, Endpoint, answer, no_such_route
from deep_worker.daemon.routes import agents, attach, public

_FIRST = [*public.routes, *agents.routes, *attach.routes]  # these start agents and turns, and stop the daemon


class App:
    def __init__(self, audience: Audience, state: State) -> None:
        self._audience, self._state = audience, state
        self._first: Starlette | None = None
        self._whole: Starlette | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._whole or await self._choose(scope))(scope, receive, send)

    async def _choose(self, scope: Scope) -> ASGIApp:
        self._first = self._first or self._serving(_FIRST)
        if any(route.matches(scope)[0] is Match.FULL for route in self._first.routes):
            return self._first
        try:
            self._whole = await asyncio.to_thread(self._serving_all)
        except ImportError as error:
            remedy = "It may have been upgraded or removed as the daemon started. Run: deep-worker --shutdown"
            return answer({"error": f"Part of deep-worker cannot be loaded ({error}). {remedy}"}, 500)
        return self._whole

    def _serving_all(self) -> Starlette:
        from deep_worker.daemon.routes.table import ROUTES

        return self._serving(ROUTES)

    def _serving(self, endpoints: Iterable[Endpoint]) -> Starlette:
        routes = [endpoint.route() for endpoint in endpoints if endpoint.audience <= self._audience]
        app = Starlette(routes=routes, exception_handlers={HTTPException: no_such_route})
        app.state = self._state
        return app
