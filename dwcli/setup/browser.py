"""The model browser."""

from __future__ import annotations

import os

from deep_worker.cli.output import note
from deep_worker.config.file import Config, Env
from deep_worker.config.paths import Home
from deep_worker.config.providers import PROVIDERS
from deep_worker.models.listing import list_models
from deep_worker.models.server import NoAnswer
from dwcli.setup.columns import HEADER, cells
from dwcli.setup.picker import Picker, Row, Tab, pick


def choose_model(provider: str, current: str | None, query: str = "") -> tuple[str, str] | None:
    """Return the provider and model that the user picks, or None. It blocks, and may run in any thread."""
    home = Home()
    config = Config.load(home)
    listed = [row for row in PROVIDERS.values() if row.listing]
    ready = [row.name for row in listed if (config.api_key if row.needs_key else config.address)(row.name, os.environ)]
    providers = list(dict.fromkeys([provider, *ready]))
    tab, shown = "other providers" if len(providers) > 1 else "", provider
    try:
        while True:
            chosen = browse(home, config, os.environ, shown, current if shown == provider else None, query, tab)
            if not isinstance(chosen, Tab):
                return (shown, chosen) if chosen else None
            # Tab opens a list instead of cycling, so that no server is contacted unless the user chooses it.
            shown = pick("Whose models?", [Row(name, [name]) for name in providers], shown) or shown
            query = chosen.query
    except (KeyboardInterrupt, EOFError):
        return None


def browse(
    home: Home, config: Config, env: Env, provider: str, current: str | None, query: str = "", tab: str = ""
) -> str | Tab | None:
    """Let the user pick from one provider's list, or type a name if there is no list."""
    note(f"Listing the models of {provider}…")
    try:
        listing = list_models(provider, config.address(provider, env), config.api_key(provider, env), home)
        models, notice = listing.models, listing.notice
    except NoAnswer as error:
        models, notice = [], str(error)
    if not models:
        notice, query = f"{notice or 'The server lists no models.'} Type a model's name.", query or current or ""
    rows = [Row(model.id, cells(model), model.name) for model in models]
    title = f"Choose a model of {provider}"
    return Picker(title, rows, current, query=query, header=HEADER, notice=notice, tab=tab, any_name=True).run()
