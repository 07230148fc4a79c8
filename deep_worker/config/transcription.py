"""The server that turns the dashboard's dictation into text. Only `config.json` names it, and there is no default."""

from __future__ import annotations

from typing import NamedTuple
from urllib.parse import urlsplit

from deep_worker.config import options
from deep_worker.config.file import Config
from deep_worker.errors import Refused

SERVICE = "transcription"  # its name under `baseUrls` and `apiKeys`
MODEL_KEY, PRICE_KEY = KEYS = "transcriptionModel", "transcriptionPrice"
_PATH = "/audio/transcriptions"


class Server(NamedTuple):
    url: str
    key: str | None
    model: str
    price: float | None  # in USD a minute, if the user has given one; 0 if the server takes no login


def parse_price(text: str) -> float:
    try:
        return 0 if text.strip(" $0.") == "" and "0" in text else options.dollars(text)
    except ValueError:
        raise ValueError("give the USD for a minute of speech, such as 0.006, or 0 if it is free") from None


def server(config: Config) -> Server | None:
    """Return the configured server. It gets its own key alone, never a provider's."""
    if not (base := config.base_url(SERVICE, {})):
        return None
    try:
        base = options.url(base)
    except ValueError as error:
        raise Refused(f"config.json: baseUrls.{SERVICE}: {error}.") from None
    if not isinstance(model := config.get(MODEL_KEY) or "", str):
        raise Refused(f"config.json: {MODEL_KEY} must be text. Set it with: dwcli config set {MODEL_KEY} MODEL")
    key, given = config.api_key(SERVICE, {}), config.get(PRICE_KEY)
    try:
        price = parse_price(str(given)) if given is not None else None if key or urlsplit(base).username else 0
    except ValueError as error:
        raise Refused(f"config.json: {PRICE_KEY}: {error}.") from None
    return Server(base.removesuffix(_PATH) + _PATH, key, model.strip() or "whisper-1", price)
