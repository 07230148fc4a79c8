"""These helpers check whether a provider accepts a key."""

from __future__ import annotations

import os

from deep_worker.config.file import Config
from deep_worker.config.paths import Home
from deep_worker.config.providers import PROVIDERS
from deep_worker.models.server import KeyRejected, NoAnswer, verify_key


def check_key(service: str, key: str) -> str | None:
    """Explain why a provider rejects a key. Return None if it accepts the key, or cannot be asked."""
    try:
        if service in PROVIDERS and (base_url := Config.load(Home()).address(service, os.environ)):
            verify_key(service, base_url, key.strip())
    except KeyRejected as error:
        return f"{error} {key_remedy(service)}"
    except NoAnswer:
        pass
    return None


def key_remedy(provider: str) -> str:
    page = PROVIDERS[provider].key_page
    return f"Copy it again, or make a new one at {page}" if page else "Copy it again."
