"""Serving the routes, from recovery to shutdown."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from starlette.datastructures import State
from uvicorn import Server

from deep_worker import __version__, clock
from deep_worker.agent.environments import Environments
from deep_worker.client import keeper, presence
from deep_worker.client.revival import Watcher
from deep_worker.config.file import Env
from deep_worker.config.in_force import ConfigFile
from deep_worker.config.paths import Home
from deep_worker.daemon import log_file
from deep_worker.daemon.claim import Claim
from deep_worker.daemon.host import Host
from deep_worker.daemon.http.apps import App
from deep_worker.daemon.http.port import Port
from deep_worker.daemon.http.routing import Audience
from deep_worker.daemon.http.server import make_server
from deep_worker.daemon.http.visitors import Members
from deep_worker.daemon.preload import preload
from deep_worker.daemon.recovery import recover
from deep_worker.errors import DeepWorkerError, Refused
from deep_worker.local.serving import stop_runtimes
from deep_worker.net import close_clients

_WORKER_THREADS = 64  # made on demand; for short waits, since long work has threads of its own
_CLAIM_CHECK_SECONDS = 1
_HELPER_CHECK_SECONDS = 5
_FIRST_CHORES_SECONDS = 60

logger = logging.getLogger(__name__)


async def serve(
    claim: Claim, listener: socket.socket, fallback: Env, watcher: Watcher | None, logs_to_file: bool
) -> bool:
    """Serve until told to stop. Returns True if that was on purpose."""
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(_WORKER_THREADS))
    home, kept = claim.home, _Kept(claim.home)
    host = Host(home, Environments(dict(kept.environments), kept.save, fallback))
    reason: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, reason.put_nowait, number)
        if watcher:  # this runs even while the loop is stuck, so the SIGKILL that follows a SIGTERM is no crash
            signal.signal(number, lambda *_: watcher.release())
            signal.siginterrupt(number, False)

    state = State({"host": host, "exit": lambda: reason.put_nowait(signal.SIGINT)})
    apps = {audience: App(audience, state) for audience in Audience}
    state.members = Members(home)
    state.port = tcp = Port(home, apps, state.members)
    server = make_server(apps[Audience.SOCKET])

    await tcp.remember_token()
    await recover(host)
    await state.members.restore()
    await tcp.restore()
    await server.startup([listener])
    logger.info("deep-worker %s serves %s as process %d", __version__, home.root, os.getpid())

    chores = asyncio.create_task(_keep_house(host), name="housekeeping")
    loading = asyncio.create_task(preload())
    watch = asyncio.create_task(_hold(claim, server, kept, host.agents.config, logs_to_file))
    helpers = asyncio.create_task(_keep_helpers(claim, kept, watcher))
    watch.add_done_callback(lambda _: reason.put_nowait(signal.SIGINT))

    # Ctrl-C and --shutdown are on purpose. After a reboot or a service restart, the work goes on.
    on_purpose = await reason.get() == signal.SIGINT
    for task in (watch, chores, loading, helpers):
        task.cancel()
    if watcher:
        watcher.release()
    if on_purpose and claim.has_folder():
        presence.dismiss(home)
    try:
        await (host.stop_all() if on_purpose else host.suspend_all())
    except DeepWorkerError as error:
        logger.error("%s", error)
    await asyncio.to_thread(stop_runtimes)
    if on_purpose and claim.has_folder():
        keeper.dismiss(home)
    if claim.has_socket():
        home.socket.unlink(missing_ok=True)
    host.agents.feeds.tell_closing()
    await server.shutdown([listener])
    await tcp.shut_down()
    await close_clients()
    logger.info("Stopped")
    return on_purpose


class _Kept:
    """The environments that the keeper was last given. It ends when `.run/` is deleted, and a new one needs them."""

    def __init__(self, home: Home) -> None:
        self._home, self._saving = home, threading.Lock()
        self.environments = keeper.load(home)

    def save(self, environments: dict[str, Env] | None = None) -> None:
        with self._saving:
            if environments is not None:
                self.environments = dict(environments)
            try:
                keeper.save(self._home, self.environments)
            except (OSError, ValueError) as error:  # the work can go on; after a crash it would pause
                logger.error("The environments cannot be kept past a crash: %s", error)


async def _hold(claim: Claim, server: Server, kept: _Kept, config: ConfigFile, logs_to_file: bool) -> None:
    """Stay within reach if `.run/` or the socket is deleted. Return if the state folder itself is gone."""
    warning = None
    while True:
        await asyncio.sleep(_CLAIM_CHECK_SECONDS)
        try:
            if not claim.has_folder():
                logger.error("%s was removed or replaced, so the daemon stops", claim.home.root)
                return
            claim.renew_lock()
            if not claim.has_socket():
                if kept.environments:
                    await asyncio.to_thread(kept.save)
                earlier = server.servers
                await server.startup([claim.listen()])
                server.servers += earlier  # `startup` forgets them, and `shutdown` must close them all
        except OSError as error:
            logger.error("The socket cannot be bound again: %s", error)
        with suppress(OSError):
            if logs_to_file and log_file.needs_care(claim.home):
                await asyncio.to_thread(log_file.tend, claim.home)
        with suppress(Refused, OSError):
            config.current()  # an edit becomes the last good one even while no agent works
        if config.warning != warning and (warning := config.warning):
            logger.warning("%s", warning)


async def _keep_house(host: Host) -> None:
    await clock.sleep_until(time.time() + _FIRST_CHORES_SECONDS)
    from deep_worker.daemon.housekeeping import keep_house

    await keep_house(host.agents)


async def _keep_helpers(claim: Claim, kept: _Kept, watcher: Watcher | None) -> None:
    """Start the watcher or the keeper again if it was killed, since the next crash needs both."""
    while True:
        await asyncio.sleep(_HELPER_CHECK_SECONDS)
        try:
            if watcher:
                watcher.ensure()
            if kept.environments and not await asyncio.to_thread(keeper.is_there, claim.home) and claim.has_socket():
                await asyncio.to_thread(kept.save)
        except OSError as error:
            logger.error("The daemon would not return after a crash: %s", error)
