"""What Ollama's own routes say about a model. Its `/v1` routes state neither the window nor the sampling settings."""

from __future__ import annotations

import math
import re
import time
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from deep_worker.config.settings import Settings
from deep_worker.models.listing import Listing, Model, tokens_at
from deep_worker.models.server import ModelServer, NoAnswer
from deep_worker.net import value_at

TIMEOUT = 3.0  # in seconds, as is the next
MAX_AGE = 300
_DEFAULT_SAMPLING = {"temperature": 0.8, "top_p": 0.9}  # for a model that sets none; `/v1` would put 1.0 for both
_OLD_WINDOW = 4096  # the default of the versions that do not state a loaded model's window


class Card(NamedTuple):
    """A model's description in `/api/show`."""

    sampling: dict[str, float]
    parameters: int | None
    fixed_window: int | None  # if the model decides it; otherwise the server does, when it loads the model
    in_cloud: bool


_cards: dict[tuple[str | None, ...], tuple[float, Card]] = {}


def _server(settings: Settings, seconds: float = TIMEOUT) -> ModelServer:
    return ModelServer(settings.provider, settings.base_url or "", settings.api_key, settings.env, seconds)


async def card(settings: Settings) -> Card | None:
    """Return the model's description. If the server does not answer, that is the last one it gave, or None."""
    key = (settings.base_url, settings.model)
    expires, known = _cards.get(key, (0, None))
    if time.monotonic() >= expires:
        with suppress(NoAnswer):
            shown = await _server(settings).ask("/api/show", at_root=True, json={"model": settings.model})
            known = _read_card(settings, shown)
            _cards[key] = time.monotonic() + MAX_AGE, known
    return known


def _read_card(settings: Settings, shown: dict[str, Any]) -> Card:
    numbers = re.findall(r"(?m)^(\w+) +(\d[\d.]*(?:e[+-]\d+)?) *$", str(shown.get("parameters")))
    own: dict[str, float] = {}
    for name, text in numbers:
        with suppress(ValueError):
            own |= {name: number} if math.isfinite(number := float(text)) else {}
    info = shown.get("model_info")
    trained = tokens_at(info, f"{value_at(info, 'general.architecture')}.context_length")
    size = value_at(info, "general.parameter_count")
    size = size if type(size) is int and size > 0 else None
    named = (settings.model or "").endswith((":cloud", "-cloud"))
    if shown.get("remote_host") or named or urlsplit(settings.base_url or "").hostname == "ollama.com":
        return Card({name: own[name] for name in _DEFAULT_SAMPLING if name in own}, size, trained, True)
    chosen = int(own.get("num_ctx", 0))
    sampling = {name: own.get(name, default) for name, default in _DEFAULT_SAMPLING.items()}
    return Card(sampling, size, min(chosen, trained or chosen) or None, False)


async def window(settings: Settings, about: Card | None, load: bool) -> int | None:
    """Return the window that the next request will have.

    The server picks it by its memory and its environment, and tells it only for a loaded model. So with `load`, the
    model is loaded now, as the request would do a moment later.
    """
    if about and (about.fixed_window or about.in_cloud):
        return about.fixed_window
    with suppress(NoAnswer):
        found = await loaded(_server(settings), settings.model or "")
        if not found and about and load:
            patient = _server(settings, settings.idle_timeout)
            await patient.ask("/api/generate", at_root=True, json={"model": settings.model, "stream": False})
            found = await loaded(_server(settings), settings.model or "")
        if found:
            return found.context or _OLD_WINDOW
    return None


async def loaded(server: ModelServer, model: str) -> Model | None:
    """Return the model, with its window, if it is in memory. Raises NoAnswer."""
    listed = (await server.ask("/api/ps", at_root=True)).get("models")
    items = [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []
    return Listing([Model(str(item.get("name")), "", tokens_at(item, "context_length")) for item in items]).find(model)
