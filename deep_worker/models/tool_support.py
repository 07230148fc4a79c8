"""Whether the catalogue says that a model cannot call tools."""

from __future__ import annotations

import asyncio
import threading
import time
from concurrent.futures import Future

from deep_worker.config.paths import Home
from deep_worker.config.settings import Settings

WAIT_SECONDS = 2.0  # the longest that a lookup holds turns; it goes on, and a later turn gets its answer
KEEP_SECONDS = 86_400
RETRY_SECONDS = 300  # after a lookup that did not tell
_STATING = ("openrouter", "ollama")  # the other lists are silent on it, or all their models have tools

_lookups: dict[tuple[object, ...], tuple[float, Future[bool | None]]] = {}


async def lacks_tools(settings: Settings, home: Home) -> bool:
    if settings.provider not in _STATING:
        return False
    key, now = (home.root, settings.provider, settings.base_url, settings.model), time.monotonic()
    started, lookup = _lookups.get(key, (now, None))
    if lookup is None or (
        lookup.done() and now - started > (RETRY_SECONDS if lookup.result() is None else KEEP_SECONDS)
    ):
        started, lookup = _lookups[key] = now, Future()
        lookup.set_running_or_notify_cancel()  # so that no waiter can cancel it
        threading.Thread(target=_look_up, args=(settings, home, lookup), daemon=True).start()
    if not lookup.done() and (left := started + WAIT_SECONDS - now) > 0:
        waiting = asyncio.wrap_future(lookup)
        try:
            await asyncio.wait([waiting], timeout=left)
        finally:
            waiting.cancel()
    return lookup.done() and lookup.result() is False


def _look_up(settings: Settings, home: Home, lookup: Future[bool | None]) -> None:
    from deep_worker.models import KeyRejected, NoAnswer, list_models

    tools = None
    try:
        listing = list_models(settings.provider, settings.base_url, settings.api_key, home, KEEP_SECONDS, settings.env)
        if model := listing.find(settings.model or ""):
            tools = model.tools
    except (KeyRejected, NoAnswer):
        pass  # the model's own request will say what is wrong with the server
    finally:
        lookup.set_result(tools)
