"""A provider's list of models, read from its server or from the copy on disk."""

from __future__ import annotations

import asyncio
import json
import os
import re
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from deep_worker.config.file import Env
from deep_worker.config.paths import Home, iso, write_private
from deep_worker.config.providers import PROVIDERS
from deep_worker.models.prices import claude_facts, published_facts
from deep_worker.models.server import ModelServer, NoAnswer
from deep_worker.net import run_blocking, value_at

MAX_MODELS = 10_000
_NOT_FOR_CHAT = re.compile(r"embedding|whisper|tts|dall-e|moderation|transcribe|realtime|audio|image|sora|davinci|babb")
_NUMBER, _FLAG = (int, float, type(None)), (bool, type(None))
_FIELD_TYPES: tuple[type | tuple[type, ...], ...] = (str, str, _NUMBER, _NUMBER, _NUMBER, _FLAG, _FLAG)


class Model(NamedTuple):
    """A field is None when it is unknown. Prices are in USD per million tokens."""

    id: str
    name: str
    context: int | None = None
    input_price: float | None = None
    output_price: float | None = None
    tools: bool | None = None
    json_schema: bool | None = None


class Listing(NamedTuple):
    models: list[Model]
    fetched_at: float = 0
    notice: str = ""  # tells the user why this is an old copy, if it is one

    def find(self, model: str) -> Model | None:
        """Find a model, also by a name that is accepted but not listed: `x:nitro` for `x`, or `x` for `x:latest`."""
        by_id = {listed.id.lower(): listed for listed in self.models}
        name = model.lower()
        return by_id.get(name) or by_id.get(f"{name}:latest") or by_id.get(name.partition(":")[0])


def list_models(provider: str, base_url: str | None, key: str | None, home: Home, max_age: float = 0) -> Listing:
    """Run `fetch_listing` for a command, and block meanwhile."""
    return run_blocking(fetch_listing(provider, base_url, key, home, max_age, os.environ))


async def fetch_listing(
    provider: str, base_url: str | None, key: str | None, home: Home, max_age: float, env: Env
) -> Listing:
    """Ask the server, unless the copy is under `max_age` seconds old. Raises NoAnswer if neither gives a list."""
    if not (list_format := provider in PROVIDERS and PROVIDERS[provider].listing):
        raise NoAnswer(f"{provider} has no list of models.")
    if not base_url:
        raise NoAnswer(f"{provider} has no address.")
    address = sha256(base_url.rstrip("/").encode(errors="replace")).hexdigest()[:16]
    path = home.root / ".cache" / "models" / f"{provider}-{address}.json"
    copy = await asyncio.to_thread(_read_copy, path)
    if copy and 0 <= time.time() - copy.fetched_at < max_age:
        return copy
    try:
        models = await _READERS[list_format](ModelServer(provider, base_url, key, env))
    except NoAnswer as error:
        if copy is None:
            raise
        when = iso(copy.fetched_at)[:16].replace("T", " ")
        return copy._replace(notice=f"This is the list cached at {when} UTC: {error}")
    live = Listing(list({model.id: model for model in models}.values()), time.time())
    saved = {"fetched_at": live.fetched_at, "models": [model._asdict() for model in live.models]}
    with suppress(OSError):  # a full disk must not hide the list
        await asyncio.to_thread(write_private, path, json.dumps(saved))
    return live


def _read_copy(path: Path) -> Listing | None:
    try:
        data = json.loads(path.read_bytes())
        copy = Listing([Model(**fields) for fields in data["models"]], float(data["fetched_at"]))
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return None
    valid = all(isinstance(v, kind) for m in copy.models for v, kind in zip(m, _FIELD_TYPES, strict=True))
    return copy if valid and 0 < copy.fetched_at < 1e11 else None


async def _read_anthropic_pages(server: ModelServer) -> list[Model]:
    models: list[Model] = []
    query = {"limit": "1000"}
    while len(models) < MAX_MODELS:
        page = await server.ask("/models", params=query)
        for item in _items(server, page):
            known = claude_facts(item["id"])
            schema = value_at(item, "capabilities", "structured_outputs", "supported")
            name, context = str(item.get("display_name") or item["id"]), tokens_at(item, "max_input_tokens")
            takes_schema = schema if isinstance(schema, bool) else None
            models.append(Model(item["id"], name, context or known.window, *known.list_prices(), True, takes_schema))
        if not page.get("has_more") or page.get("last_id") in (None, query.get("after_id")):
            break
        query["after_id"] = str(page["last_id"])
    return models


async def read_openai_list(server: ModelServer) -> list[Model]:
    return [parse_model(item) for item in await read_openai_items(server)]


async def read_openai_items(server: ModelServer) -> list[dict[str, Any]]:
    return _items(server, await server.ask("/models"))


def parse_model(item: dict[str, Any]) -> Model:
    """Read one item of `/models`, with the fields that OpenRouter, vLLM, llama.cpp, Groq and Mistral add."""
    context = tokens_at(item, "max_model_len") or tokens_at(item, "meta", "n_ctx") or tokens_at(item, "context_length")
    context = context or tokens_at(item, "context_window") or tokens_at(item, "max_context_length")
    price_in, price_out = (_per_million(value_at(item, "pricing", side)) for side in ("prompt", "completion"))
    tools, schema = (_has(item.get("supported_parameters"), feature) for feature in ("tools", "structured_outputs"))
    return Model(item["id"], str(item.get("name") or item["id"]), context, price_in, price_out, tools, schema)


async def _read_openai_ids(server: ModelServer) -> list[Model]:
    """Read a list that holds little more than ids, and take the other facts from the price tables."""
    models = []
    for item in await read_openai_items(server):
        model = parse_model(item | {"id": item["id"].removeprefix("models/")})  # Gemini lists them with this prefix
        if not _NOT_FOR_CHAT.search(model.id) and value_at(item, "capabilities", "completion_chat") is not False:
            known = await published_facts(server.row, model.id)
            models.append(Model(model.id, model.name, model.context or known.window, *known.list_prices()))
    return sorted(models, key=lambda model: model.id)


async def _read_ollama_show(server: ModelServer) -> list[Model]:
    models = []
    for model in await read_openai_list(server):
        details = {}
        with suppress(NoAnswer):
            details = await server.ask("/api/show", at_root=True, json={"model": model.id})
        info, abilities = details.get("model_info"), details.get("capabilities")
        context = tokens_at(info, f"{value_at(info, 'general.architecture')}.context_length")
        if _has(abilities, "completion") is not False:
            models.append(Model(model.id, model.id, context, 0, 0, _has(abilities, "tools")))
    return models


_READERS = {
    "anthropic-pages": _read_anthropic_pages,
    "openai-list": read_openai_list,
    "openai-ids": _read_openai_ids,
    "ollama-show": _read_ollama_show,
}


def _items(server: ModelServer, page: dict[str, Any]) -> list[dict[str, Any]]:
    items = page.get("data", False)
    if items is None:  # Ollama sends null until a model has been pulled
        return []
    if not isinstance(items, list):
        raise server.failure("sent no list of models")
    ids = ((item, value_at(item, "id")) for item in items[:MAX_MODELS])
    return [item for item, id in ids if isinstance(id, str) and id.strip() and id.isprintable()]


def tokens_at(item: Any, *path: str) -> int | None:
    """Return the token count at a path in JSON data, if it is a plausible one."""
    value = value_at(item, *path)
    return value if type(value) is int and 0 < value < 10**12 else None


def _has(listed: Any, feature: str) -> bool | None:
    return feature in listed if isinstance(listed, list) else None


def _per_million(per_token: Any) -> float | None:
    try:
        price = float(per_token) * 1e6
    except (TypeError, ValueError, OverflowError):
        return None
    return round(price, 6) if 0 <= price < 1e5 else None  # OpenRouter states -1 when the price varies
