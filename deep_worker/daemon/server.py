"""Serving the routes, from recovery to shutdown."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from starlette.applications import Starlette
from starlette.datastructures import State
from starlette.exceptions import HTTPException

from deep_worker import __version__
from deep_worker.agent.environments import Environments
from deep_worker.client import keeper
from deep_worker.config.file import Env
from deep_worker.config.paths import Home
from deep_worker.daemon import standby
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.port import Port
from deep_worker.daemon.http.routing import Audience, make_server, no_such_route
from deep_worker.daemon.recovery import recover
from deep_worker.daemon.routes import agents, attach, dashboard, importing, public, removal, schedules, search, threads
from deep_worker.net import close_clients

_MODULES = (public, agents, threads, attach, removal, importing, search, schedules, dashboard)
ROUTES = [route for module in _MODULES for route in module.routes]
_WORKER_THREADS = 64  # made on demand; enough that slow file work in a few agents starves no other

logger = logging.getLogger(__name__)


async def serve(home: Home, listener: socket.socket, fallback: Env) -> bool:
    """Serve until told to stop. Returns True if that was on purpose."""
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(_WORKER_THREADS))
    host = Host(home, Environments(keeper.load(home), partial(_keep, home), fallback))
    reason: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, reason.put_nowait, number)

    state = State({"host": host, "exit": lambda: reason.put_nowait(signal.SIGINT)})
    apps = {audience: _app(audience, state) for audience in Audience}
    state.port = tcp = Port(home, apps)
    server = make_server(apps[Audience.SOCKET])

    await tcp.remember_token()
    await recover(host)
    await tcp.restore()
    await server.startup([listener])
    logger.info("deep-worker %s serves %s as process %d", __version__, home.root, os.getpid())

    # Ctrl-C and --shutdown are on purpose. After a reboot or a service restart, the work goes on.
    on_purpose = await reason.get() == signal.SIGINT
    if on_purpose:
        standby.dismiss(home)
    await (host.stop_all() if on_purpose else host.suspend_all())
    if on_purpose:
        keeper.dismiss(home)
    home.socket.unlink(missing_ok=True)
    host.agents.feeds.tell_closing()
    await server.shutdown([listener])
    tcp.close()
    await close_clients()
    logger.info("Stopped")
    return on_purpose


def _keep(home: Home, environments: dict[str, Env]) -> None:
    try:
        keeper.save(home, environments)
    except (OSError, ValueError) as error:  # the work can go on; after a crash it would pause, as after a reboot
        logger.error("The environments cannot be kept past a crash: %s", error)


def _app(audience: Audience, state: State) -> Starlette:
    routes = [endpoint.route() for endpoint in ROUTES if endpoint.audience <= audience]
    app = Starlette(routes=routes, exception_handlers={HTTPException: no_such_route})
    app.state = state
    return app
