"""What an agent needs to know about its model, from the price tables and from the model's server."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from deep_worker.config.file import Config
from deep_worker.config.paths import Home
from deep_worker.config.settings import Settings
from deep_worker.models.listing import Listing, Model, fetch_listing, read_openai_list, tokens_at
from deep_worker.models.prices import ModelFacts, Rates, configured_rates, published_facts
from deep_worker.models.server import ModelServer, NoAnswer

WINDOW_TIMEOUT = 3.0  # all these times are in seconds
WINDOW_MAX_AGE = 300
LIST_WAIT = 2.0  # the longest that a turn waits; a slower lookup goes on, and a later turn uses its answer
LIST_MAX_AGE = 86_400
LIST_RETRY = 300  # the delay after a lookup that gave no answer


class _Served(NamedTuple):
    """What the server says about its model."""

    window: int | None = None  # in tokens
    rates: Rates | None = None


_windows: dict[tuple[str | None, ...], tuple[float, _Served]] = {}
_lookups: dict[tuple[object, ...], tuple[float, asyncio.Task[bool | None]]] = {}


async def model_facts(settings: Settings, config: Config) -> ModelFacts:
    """Combine the user's prices, the price tables and the server's window. Raises Refused for malformed prices."""
    rates = configured_rates(settings, config)
    known = await published_facts(settings.row, settings.model or "")
    served = await _served(settings) if not known.window or _is_self_hosted(settings) else _Served()
    if settings.row.states_cost and not known.priced:
        rates = rates or served.rates  # they bound a call's cost beforehand, and price a stream that breaks
    return ModelFacts(served.window or known.window, rates.cost if rates else known.price, known.max_output)


def _is_self_hosted(settings: Settings) -> bool:
    """Whoever runs such a server chooses the window, so the model's name says little about it."""
    return settings.row.self_hosted or urlsplit(settings.base_url or "").hostname in ("localhost", "127.0.0.1", "::1")


async def _served(settings: Settings) -> _Served:
    if not settings.row.listing or settings.model_problem():
        return _Served()
    key = (settings.provider, settings.base_url, settings.model, settings.api_key)
    expires, served = _windows.get(key, (0, _Served()))
    if time.monotonic() >= expires:
        served = await _ask_server(settings)
        # A server that loads models on demand will know after the next request, so it is asked again.
        if served.window or not settings.row.unloaded_window:
            _windows[key] = time.monotonic() + WINDOW_MAX_AGE, served
    return served._replace(window=served.window or settings.row.unloaded_window)


async def _ask_server(settings: Settings) -> _Served:
    server = ModelServer(settings.provider, settings.base_url or "", settings.api_key, settings.env, WINDOW_TIMEOUT)
    if settings.row.listing == "anthropic-pages":
        sources = [_from_model_route]
    elif settings.row.listing == "ollama-show":
        sources = [_from_loaded_models]
    else:
        sources = [_from_list, _from_props, _from_loaded_models] if _is_self_hosted(settings) else [_from_list]
    for source in sources:
        with suppress(NoAnswer):
            if (served := await source(server, settings.model or "")).window:
                return served
    return _Served()


async def _from_model_route(server: ModelServer, model: str) -> _Served:
    answer = await server.ask(f"/models/{quote(model, safe='', errors='replace')}")
    return _Served(tokens_at(answer, "max_input_tokens"))


async def _from_list(server: ModelServer, model: str) -> _Served:
    if not (found := Listing(await read_openai_list(server)).find(model)):
        return _Served()
    read, written = found.input_price, found.output_price
    return _Served(found.context, None if read is None or written is None else Rates(read, written, read, read))


async def _from_props(server: ModelServer, model: str) -> _Served:
    return _Served(tokens_at(await server.ask("/props", at_root=True), "default_generation_settings", "n_ctx"))


async def _from_loaded_models(server: ModelServer, model: str) -> _Served:
    loaded = (await server.ask("/api/ps", at_root=True)).get("models")
    items = [item for item in loaded if isinstance(item, dict)] if isinstance(loaded, list) else []
    found = Listing([Model(str(item.get("name")), "", tokens_at(item, "context_length")) for item in items]).find(model)
    return _Served(found.context if found else None)


async def lacks_tools(settings: Settings, home: Home) -> bool:
    """Say whether the provider's list marks the model as unable to call tools."""
    if not settings.row.lists_tool_support:
        return False
    key, now = (home.root, settings.provider, settings.base_url, settings.model), time.monotonic()
    started, lookup = _lookups.get(key, (now, None))
    if lookup is None or not _is_usable(lookup, now - started):
        started, lookup = _lookups[key] = now, asyncio.create_task(_lists_tools(settings, home))
    if not lookup.done() and (left := started + LIST_WAIT - now) > 0:
        await asyncio.wait([lookup], timeout=left)
    return lookup.done() and lookup.result() is False


def _is_usable(lookup: asyncio.Task[bool | None], age: float) -> bool:
    if not lookup.done():
        return lookup.get_loop() is asyncio.get_running_loop()
    failed = lookup.cancelled() or lookup.exception()
    return not failed and age <= (LIST_RETRY if lookup.result() is None else LIST_MAX_AGE)


async def _lists_tools(settings: Settings, home: Home) -> bool | None:
    try:
        listing = await fetch_listing(
            settings.provider, settings.base_url, settings.api_key, home, LIST_MAX_AGE, settings.env
        )
    except NoAnswer:
        return None  # the request to the model will report what is wrong with the server
    return model.tools if (model := listing.find(settings.model or "")) else None
