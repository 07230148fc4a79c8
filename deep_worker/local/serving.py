"""This module turns the settings of `--model local` into those of the server that answers."""

from __future__ import annotations

import asyncio
import copy
import shlex
from pathlib import Path

from deep_worker.config.providers import PROVIDERS
from deep_worker.config.settings import Settings
from deep_worker.errors import CapabilityError
from deep_worker.local.cache import DEFAULT_MODEL, Cache, named_model
from deep_worker.local.discovery import Found, find_running
from deep_worker.local.runtime import Runtime

_SILENCE_SECONDS = 1800  # a small CPU needs a quarter of an hour to read a full window

_runtimes: dict[tuple[Path, str], Runtime] = {}


async def served_settings(settings: Settings) -> Settings:
    """Return settings with a live address, starting the runtime if need be. Call this before each request.

    Other providers' settings are returned as they are. Raises CapabilityError if nothing is set up.
    """
    if not settings.row.managed:
        return settings
    found = await asyncio.to_thread(_locate, settings)
    served = copy.copy(settings)
    served.row = PROVIDERS[found.provider]._replace(free=True)
    vars(served).update(found._asdict())
    vars(served).setdefault("idle_timeout", _SILENCE_SECONDS)
    return served


def stop_runtimes() -> None:
    for runtime in list(_runtimes.values()):
        runtime.stop()


def _locate(settings: Settings) -> Found:
    cache, named = Cache(settings.env), named_model(settings)
    # What the user set up comes first, so that a thread's model does not change when some server starts.
    if not settings.base_url and (installed := cache.installed(named or DEFAULT_MODEL)):
        runtime = _runtimes.setdefault((cache.root, installed.program), Runtime(cache, installed.program, settings.env))
        try:
            return Found(settings.provider, f"{runtime.address()}/v1", installed.name)
        except OSError as error:
            raise CapabilityError(f"The local runtime did not start: {error}. Check {cache.root}.") from None
    if found := find_running(settings):
        return found
    flag = shlex.quote(f"{settings.provider}:{named}" if named else settings.provider)
    raise CapabilityError(
        f"The local model is not set up, and no running server has it. Start one, or run `dwcli --model {flag}`."
    )
