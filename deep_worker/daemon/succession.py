"""Ending an older daemon as a service restart would, so that its turns go on in this one."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress

import psutil

from deep_worker.agent.environments import INHERITED, inherited_keys
from deep_worker.client import keeper, presence, upgrade
from deep_worker.client.transport import PROTOCOL, Client, DaemonGone
from deep_worker.config.in_force import config_in_force
from deep_worker.config.paths import Home
from deep_worker.errors import Refused

_STOP_SECONDS = 30
_SERVICE_SECONDS = 12  # launchd starts a program at most every 10 s


def end_older(home: Home) -> None:
    """Return once no older daemon runs. If there is a service, it gets the time to start the next one."""
    if child := os.fork():  # Ctrl-C in the command kills this process, and must not leave the user with no daemon
        os._exit(1 if os.waitpid(child, 0)[1] else 0)
    client = Client(home)
    try:
        health = client.health()
    except DaemonGone:
        return
    if not upgrade.is_older(health, PROTOCOL) or not (process := upgrade.daemon_process(home, health["pid"])):
        return  # another command was quicker
    has_service = presence.service_runs(home)
    with suppress(psutil.NoSuchProcess):
        if health["protocol"] == 1:  # it has no keeper
            with suppress(psutil.AccessDenied, Refused, OSError, ValueError):  # its turns then pause, and say why
                keys = inherited_keys(process.environ(), config_in_force(home))
                keeper.save(home, keeper.load(home) | {INHERITED: keys})
        process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                sys.exit(f"The older daemon, process {process.pid}, is still stopping. Run the command again.")
            time.sleep(0.02)
    deadline = time.monotonic() + _SERVICE_SECONDS
    while has_service and not client.running() and time.monotonic() < deadline:
        time.sleep(0.05)
