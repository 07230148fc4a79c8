"""Each provider's list of models, read into one shape."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from deep_worker.models.server import NoAnswer, Server
from deep_worker.models.shipped import claude

MAX_MODELS = 10_000
_NOT_FOR_CHAT = re.compile(r"embedding|whisper|tts|dall-e|moderation|transcribe|realtime|audio|image|sora|davinci|babb")


class Model(NamedTuple):
    """None means that nobody says. Prices are in USD per million tokens."""

    id: str
    name: str
    context: int | None = None
    input_price: float | None = None
    output_price: float | None = None
    tools: bool | None = None
    json_schema: bool | None = None


def fetch(server: Server) -> list[Model]:
    return list({model.id: model for model in _SOURCES[server.provider](server)}.values())


def _anthropic(server: Server) -> list[Model]:
    models: list[Model] = []
    query = {"limit": "1000"}
    while len(models) < MAX_MODELS:
        page = server.ask("/v1/models", query)
        for item in _items(server, page):
            known, schema = claude(item["id"]), _at(item, "capabilities", "structured_outputs", "supported")
            model = Model(item["id"], _name(item, "display_name"), _tokens(item, "max_input_tokens"), tools=True)
            if known:
                context = model.context or known.window
                model = model._replace(context=context, input_price=known.input, output_price=known.output)
            models.append(model._replace(json_schema=schema if isinstance(schema, bool) else None))
        if not page.get("has_more") or page.get("last_id") in (None, query.get("after_id")):
            break
        query["after_id"] = str(page["last_id"])
    return models


def _compatible(server: Server) -> list[Model]:
    """OpenRouter's fields, and the ways of vLLM and llama.cpp to state the context size."""
    return [
        Model(
            item["id"],
            _name(item, "name"),
            _tokens(item, "max_model_len") or _tokens(item, "meta", "n_ctx") or _tokens(item, "context_length"),
            _per_million(_at(item, "pricing", "prompt")),
            _per_million(_at(item, "pricing", "completion")),
            _has(item.get("supported_parameters"), "tools"),
            _has(item.get("supported_parameters"), "structured_outputs"),
        )
        for item in _items(server, server.ask("/models"))
    ]


def _names_only(server: Server) -> list[Model]:
    """OpenAI and DeepSeek list bare ids, so genai-prices gives the rest."""
    import genai_prices

    models = []
    for model in _compatible(server):
        if _NOT_FOR_CHAT.search(model.id):
            continue
        usage = genai_prices.Usage(input_tokens=1000, output_tokens=1000)  # below every long-prompt tier
        try:
            found = genai_prices.calc_price(usage, model.id, provider_id=server.provider)
        except LookupError:
            models.append(model)
        else:
            prices = float(found.input_price * 1000), float(found.output_price * 1000)
            models.append(Model(model.id, model.name, model.context or found.model.context_window, *prices))
    return sorted(models, key=lambda model: model.id)


def _ollama(server: Server) -> list[Model]:
    models = []
    for item in _items(server, server.ask("/v1/models")):
        try:
            shown = server.ask("/api/show", post={"model": item["id"]})
        except NoAnswer:
            shown = {}
        context = _tokens(shown, "model_info", f"{_at(shown, 'model_info', 'general.architecture')}.context_length")
        if _has(shown.get("capabilities"), "completion") is not False:
            models.append(Model(item["id"], item["id"], context, 0, 0, _has(shown.get("capabilities"), "tools")))
    return models


_SOURCES: dict[str, Callable[[Server], list[Model]]] = {
    "anthropic": _anthropic,
    "openrouter": _compatible,
    "openai": _names_only,
    "deepseek": _names_only,
    "ollama": _ollama,
    "openai-compatible": _compatible,
}
LISTED = tuple(_SOURCES)


def _items(server: Server, page: dict[str, Any]) -> list[dict[str, Any]]:
    items = page.get("data", False)
    if items is None:  # Ollama, before the first pull
        return []
    if not isinstance(items, list):
        raise server.failure("sent no list of models")
    return [i for i in items[:MAX_MODELS] if isinstance(id := _at(i, "id"), str) and id.strip() and id.isprintable()]


def _at(value: Any, *path: str) -> Any:
    for field in path:
        value = value.get(field) if isinstance(value, dict) else None
    return value


def _name(item: dict[str, Any], field: str) -> str:
    return str(item.get(field) or item["id"])


def _tokens(item: Any, *path: str) -> int | None:
    value = _at(item, *path)
    return value if type(value) is int and 0 < value < 10**12 else None


def _has(listed: Any, feature: str) -> bool | None:
    return feature in listed if isinstance(listed, list) else None


def _per_million(per_token: Any) -> float | None:
    try:
        price = float(per_token) * 1e6
    except (TypeError, ValueError, OverflowError):
        return None
    return round(price, 6) if 0 <= price < 1e5 else None  # a router's price is -1
