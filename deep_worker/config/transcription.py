"""The server that turns the dashboard's dictation into text. Only `config.json` names it, and there is no default."""

from __future__ import annotations

from typing import NamedTuple

from deep_worker.config import options
from deep_worker.config.file import Config
from deep_worker.errors import Refused

SERVICE = "transcription"  # its name under `baseUrls` and `apiKeys`
MODEL_KEY = "transcriptionModel"
_PATH = "/audio/transcriptions"


class Server(NamedTuple):
    url: str
    key: str | None
    model: str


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
    return Server(base.removesuffix(_PATH) + _PATH, config.api_key(SERVICE, {}), model.strip() or "whisper-1")
