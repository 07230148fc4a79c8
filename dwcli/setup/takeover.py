"""Setup can import keys and settings from WD Agent's config file."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from deep_worker.cli.output import note
from deep_worker.config.file import Config
from deep_worker.config.paths import Home
from deep_worker.config.providers import PROVIDERS
from deep_worker.config.settings import OPTIONS, parse_value
from deep_worker.errors import Refused

FOLDER = Path("~/.wdagent")


def wdagent_values(ours: Config) -> dict[str, Any]:
    """Return WD Agent's keys and valid settings that `ours` lacks, under the names that `config set` uses."""
    values: dict[str, Any] = {}
    try:
        theirs = Config.load(Home(FOLDER))
        listed = theirs.get("apiKeys")
        for service in dict.fromkeys([*PROVIDERS, *(listed if isinstance(listed, dict) else ())]):
            if (key := theirs.api_key(service, {})) and not ours.api_key(service.lower(), {}):
                values[f"apiKeys.{service.lower()}"] = key
        for option in OPTIONS.values():
            if option.config and ours.get(option.config) is None and (value := theirs.get(option.config)) is not None:
                with suppress(ValueError):
                    values[option.config] = parse_value(option, value)
    except Refused as error:
        note(f"Nothing is taken from {FOLDER}. {error}")
        return {}
    return values
