"""Serving the routes, from recovery to shutdown."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

from starlette.applications import Starlette
from starlette.datastructures import State
from starlette.exceptions import HTTPException
from starlette.routing import Route

from deep_worker import __version__
from deep_worker.config.paths import Home
from deep_worker.daemon import standby
from deep_worker.daemon.host import Host
from deep_worker.daemon.http import port
from deep_worker.daemon.http.auth import Apps
from deep_worker.daemon.http.routing import make_server, no_such_route
from deep_worker.daemon.routes import (
    attach,
    dashboard,
    description,
    importing,
    internal,
    public,
    removal,
    schedules,
    search,
)
from deep_worker.providers.registry import close_clients

_WORKER_THREADS = 64  # made on demand; enough that slow file work in a few agents starves no other

logger = logging.getLogger(__name__)


async def serve(home: Home, listener: socket.socket) -> bool:
    """Serve until told to stop. True if that was on purpose."""
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(_WORKER_THREADS))
    host = Host(home)
    reason: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, reason.put_nowait, number)

    own = (public, description, internal, attach, removal, importing, search, schedules, dashboard, port)
    for_programs = [*public.ROUTES, *description.ROUTES]
    for_dashboard = [*search.ROUTES, *internal.FOR_DASHBOARD, *schedules.FOR_DASHBOARD, *dashboard.FOR_DASHBOARD]
    app = _app([route for module in own for route in module.ROUTES], State())
    over_tcp = (dashboard.FOR_ANYONE, for_programs, for_programs + for_dashboard)
    tcp = port.Port(home, Apps(*(_app(routes, app.state) for routes in over_tcp)))
    app.state.host, app.state.port, app.state.exit = host, tcp, lambda: reason.put_nowait(signal.SIGINT)
    server = make_server(app)

    await tcp.remember_token()
    await host.recover()
    await tcp.restore()
    await server.startup([listener])
    logger.info("deep-worker %s serves %s as process %d", __version__, home.root, os.getpid())

    # Ctrl-C and --shutdown are on purpose. After a reboot or a service restart, the work goes on.
    on_purpose = await reason.get() == signal.SIGINT
    if on_purpose:
        standby.dismiss(home)
    await (host.stop_all() if on_purpose else host.suspend_all())
    home.socket.unlink(missing_ok=True)
    for feed in host.feeds.all():
        feed.announce({"type": "closing"})
    await server.shutdown([listener])
    tcp.close()
    await close_clients()
    logger.info("Stopped")
    return on_purpose


def _app(routes: list[Route], state: State) -> Starlette:
    app = Starlette(routes=routes, exception_handlers={HTTPException: no_such_route})
    app.state = state
    return app
