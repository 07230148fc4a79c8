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
from deep_worker.models import ollama
from deep_worker.models.listing import Listing, fetch_listing, parse_model, read_openai_items, tokens_at
from deep_worker.models.prices import ModelFacts, Rates, configured_rates, published_facts
from deep_worker.models.server import ModelServer, NoAnswer

WINDOW_TIMEOUT = 3.0  # all these times are in seconds
WINDOW_MAX_AGE = 300
LOAD_RETRY = 5  # the delay after a model could not be loaded
LIST_WAIT = 2.0  # the longest that a turn waits; a slower lookup goes on, and a later turn uses its answer
LIST_MAX_AGE = 86_400
LIST_RETRY = 300  # the delay after a lookup that gave no answer


class _Served(NamedTuple):
    """What the server says about its model."""

    window: int | None = None  # in tokens
    rates: Rates | None = None
    parameters: int | None = None


_windows: dict[tuple[str | None, ...], tuple[float, _Served]] = {}
_lookups: dict[tuple[object, ...], tuple[float, asyncio.Task[bool | None]]] = {}


async def model_facts(settings: Settings, config: Config, load: bool = True) -> ModelFacts:
    """Combine the user's prices, the price tables and the server's window. Raises Refused for malformed prices.

    A server that knows the window only of a loaded model is made to load it, unless `load` is False.
    """
    rates = configured_rates(settings, config)
    known = await published_facts(settings.row, settings.model or "")
    served = await _served(settings, load) if not known.window or _is_self_hosted(settings) else _Served()
    if settings.row.states_cost and not known.priced:
        rates = rates or served.rates  # they bound a call's cost beforehand, and price a stream that breaks
    price = rates.cost if rates else known.price
    return ModelFacts(served.window or known.window, price, known.max_output, served.parameters)


def _is_self_hosted(settings: Settings) -> bool:
    """Whoever runs such a server chooses the window, so the model's name says little about it."""
    return settings.row.self_hosted or urlsplit(settings.base_url or "").hostname in ("localhost", "127.0.0.1", "::1")


async def _served(settings: Settings, load: bool) -> _Served:
    if not settings.row.listing or settings.model_problem():
        return _Served()
    key = (settings.provider, settings.base_url, settings.model, settings.api_key)
    expires, served = _windows.get(key, (0, _Served()))
    if time.monotonic() < expires:
        return served
    if settings.row.listing == "ollama-show":
        about = await ollama.card(settings)
        window = await ollama.window(settings, about, load)
        age = WINDOW_MAX_AGE if window else LOAD_RETRY if about and load else 0
        served = _Served(window or served.window, None, about.parameters if about else None)
    else:
        age, served = WINDOW_MAX_AGE, await _ask_server(settings)
    _windows[key] = time.monotonic() + age, served
    return served


async def _ask_server(settings: Settings) -> _Served:
    server = ModelServer(settings.provider, settings.base_url or "", settings.api_key, settings.env, WINDOW_TIMEOUT)
    if settings.row.listing == "anthropic-pages":
        sources = [_from_model_route]
    else:
        sources = [_from_list, _from_props, _from_loaded_models] if _is_self_hosted(settings) else [_from_list]
    parameters = None
    for source in sources:
        with suppress(NoAnswer):
            served = await source(server, settings.model or "")
            parameters = parameters or served.parameters
            if served.window:
                return served._replace(parameters=parameters)
    return _Served(parameters=parameters)


async def _from_model_route(server: ModelServer, model: str) -> _Served:
    answer = await server.ask(f"/models/{quote(model, safe='', errors='replace')}")
    return _Served(tokens_at(answer, "max_input_tokens"))


async def _from_list(server: ModelServer, model: str) -> _Served:
    items = await read_openai_items(server)
    found = Listing([parse_model(item) for item in items]).find(model)
    # llama.cpp serves its one model under any name.
    own = [item for item in items if len(items) == 1 or (found and item["id"] == found.id)]
    parameters = tokens_at(own[0], "meta", "n_params") if own else None
    if not found:
        return _Served(parameters=parameters)
    read, written = found.input_price, found.output_price
    rates = None if read is None or written is None else Rates(read, written, read, read)
    return _Served(found.context, rates, parameters)


async def _from_props(server: ModelServer, model: str) -> _Served:
    return _Served(tokens_at(await server.ask("/props", at_root=True), "default_generation_settings", "n_ctx"))


async def _from_loaded_models(server: ModelServer, model: str) -> _Served:
    found = await ollama.loaded(server, model)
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
