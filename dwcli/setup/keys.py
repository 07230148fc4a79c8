"""A provider's address and key, and whether the provider takes that key."""

from __future__ import annotations

import os

from deep_worker.config.file import Config, Env
from deep_worker.config.paths import Home
from deep_worker.config.settings import PROVIDERS
from deep_worker.models import LISTED, KeyRejected, NoAnswer, verify_key

KEY_PAGES = {
    "anthropic": "https://platform.claude.com/settings/keys",
    "openrouter": "https://openrouter.ai/keys",
    "openai": "https://platform.openai.com/api-keys",
    "deepseek": "https://platform.deepseek.com/api_keys",
}


def address(provider: str, config: Config, env: Env) -> str | None:
    return config.base_url(provider, env) or (PROVIDERS[provider].base_url if provider in PROVIDERS else None)


def usable(config: Config, env: Env) -> list[str]:
    """The providers with a list that have a key, or that need none and have an address."""
    return [p for p in LISTED if (config.api_key(p, env) if PROVIDERS[p].needs_key else address(p, config, env))]


def check_key(service: str, key: str) -> str | None:
    """The problem with a model provider's key, and its remedy. None if it is accepted, or cannot be checked."""
    base_url = address(service, Config.load(Home()), os.environ) if service in LISTED else None
    try:
        if base_url:
            verify_key(service, base_url, key.strip())
    except KeyRejected as error:
        return f"{error} {key_remedy(service)}"
    except NoAnswer:
        pass
    return None


def key_remedy(provider: str) -> str:
    return f"Copy it again, or make a new one at {KEY_PAGES[provider]}" if provider in KEY_PAGES else "Copy it again."
