"""The models that a browser may give a thread. None of them sends a key to a new address or names a file."""

from __future__ import annotations

import re
from contextlib import suppress

from deep_worker.config.paths import Home
from deep_worker.config.settings import Flags, Settings, split_model
from deep_worker.errors import DeepWorkerError, Refused
from deep_worker.models.listing import fetch_listing

_NAME = re.compile(r"\w[\w.:/@\[\]-]{0,199}", re.ASCII)
_LIST_SECONDS = 3600


def takes_any_name(settings: Settings) -> bool:
    """Say whether the provider's server judges a name. For the others, a name is a file to read or to download."""
    return settings.row.wire != "script" and not settings.row.managed


def model_flags(name: str, settings: Settings) -> Flags:
    """Return the flags that switch to one of the provider's own models, or to a fallback that the user has set."""
    name = name.strip()
    given = split_model({"model": name})
    if name in settings.fallback_model:
        return given
    if name == settings.model:
        return {}
    model = given["model"] or ""
    if given.get("provider", settings.provider) != settings.provider or "provider" in split_model({"model": model}):
        raise Refused(
            f"The dashboard switches only among the models of {settings.provider} and the thread's fallback models. "
            "For another provider, use /model in the terminal."
        )
    if not takes_any_name(settings):
        raise Refused(f"A model of the provider {settings.provider} is chosen with /model in the terminal.")
    if not _NAME.fullmatch(model) or ".." in model:
        raise Refused("That is not a model's name. Choose one from the list.")
    return {"model": model}


async def offered(settings: Settings, home: Home) -> list[str]:
    """Return the names to suggest. If the server gives no list, the user can still type one."""
    names = [settings.model, *settings.fallback_model]
    if takes_any_name(settings) and not settings.model_problem():
        with suppress(DeepWorkerError):
            listing = await fetch_listing(
                settings.provider, settings.base_url, settings.api_key, home, _LIST_SECONDS, settings.env
            )
            names += [model.id for model in listing.models if model.tools is not False]
    return list(dict.fromkeys(filter(None, names)))
