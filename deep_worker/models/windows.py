"""Asking the configured server for a model's context window."""

from __future__ import annotations

import asyncio
import json
import time
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from deep_worker.config.settings import Settings
from deep_worker.net import httpx_client, shared

if TYPE_CHECKING:
    import httpx

TIMEOUT_SECONDS = 3.0
KEEP_SECONDS = 300
OLLAMA_DEFAULT = 4096  # its smallest; too large a guess would lose messages without a sign
_MAX_BYTES = 16_000_000

_answers: dict[tuple[str | None, ...], tuple[float, int | None]] = {}


def is_self_hosted(settings: Settings) -> bool:
    """Whoever runs such a server chooses the window, so a model's name says little about it."""
    host = urlsplit(settings.base_url or "").hostname
    return settings.provider in ("ollama", "openai-compatible") or host in ("localhost", "127.0.0.1", "::1")


async def served_window(settings: Settings) -> int | None:
    """In tokens. None when the server does not say, for whatever reason."""
    if settings.provider == "claude-code" or settings.model_problem():
        return None
    key = (settings.provider, settings.base_url, settings.model, settings.api_key)
    expires, window = _answers.get(key, (0, None))
    if time.monotonic() >= expires:
        client = await shared(httpx_client, settings.base_url, settings.env)
        try:
            window = await asyncio.wait_for(_ask(client, settings), TIMEOUT_SECONDS)
        except TimeoutError:
            window = None
        # Ollama knows only once the model is loaded, which the next request does.
        if window or settings.provider != "ollama":
            _answers[key] = time.monotonic() + KEEP_SECONDS, window
    return window or (OLLAMA_DEFAULT if settings.provider == "ollama" else None)


async def _ask(client: httpx.AsyncClient, settings: Settings) -> int | None:
    model, key = settings.model or "", settings.api_key
    base = (settings.base_url or "").rstrip("/").removesuffix("/chat/completions").removesuffix("/responses")
    root = base.removesuffix("/v1")
    if settings.provider == "anthropic":
        url = f"{root}/v1/models/{quote(model, safe='', errors='replace')}"
        info = await _get(client, url, {"x-api-key": key or "", "anthropic-version": "2023-06-01"})
        return _tokens(info, "max_input_tokens")
    if settings.provider != "ollama":
        listed = await _get(client, f"{base}/models", {"authorization": f"Bearer {key}"} if key else {})
        # OpenRouter takes suffixes such as :nitro, which it does not list.
        info = _named(listed.get("data"), "id", model, model.partition(":")[0])
        window = _tokens(info, "max_model_len") or _tokens(info, "meta", "n_ctx") or _tokens(info, "context_length")
        if window or not is_self_hosted(settings):
            return window
        # This route and the next are outside the base URL, so they get no key.
        if window := _tokens(await _get(client, f"{root}/props", {}), "default_generation_settings", "n_ctx"):
            return window
    running = await _get(client, f"{root}/api/ps", {})
    return _tokens(_named(running.get("models"), "name", model, f"{model}:latest"), "context_length")


async def _get(client: httpx.AsyncClient, url: str, headers: dict[str, str]) -> dict[str, Any]:
    """The JSON object at `url`; empty after any failure."""
    import httpx

    try:
        async with client.stream("GET", url, headers=headers) as response:
            raw = bytearray()
            async for chunk in response.aiter_bytes():
                raw += chunk
                if len(raw) > _MAX_BYTES:
                    return {}
        found = await asyncio.to_thread(json.loads, raw) if response.status_code == 200 else None
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _named(items: Any, field: str, *names: str) -> Any:
    """The item with the first of `names` that any has."""
    listed = [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
    return next((item for name in names for item in listed if str(item.get(field)).lower() == name.lower()), None)


def _tokens(value: Any, *path: str) -> int | None:
    for field in path:
        value = value.get(field) if isinstance(value, dict) else None
    return value if type(value) is int and value > 0 else None
