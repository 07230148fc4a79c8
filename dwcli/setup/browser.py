"""The model browser."""

from __future__ import annotations

import os

from deep_worker.cli.output import note
from deep_worker.config.file import Config, Env
from deep_worker.config.paths import Home
from deep_worker.models import NoAnswer, list_models
from dwcli.setup.columns import HEADER, cells
from dwcli.setup.keys import address, usable
from dwcli.setup.picker import Picker, Row, Tab, pick


def choose_model(provider: str, current: str | None, query: str = "") -> tuple[str, str] | None:
    """The provider and model that the user picks, or None. It blocks, and may run in any thread."""
    home = Home()
    config = Config.load(home)
    providers = list(dict.fromkeys([provider, *usable(config, os.environ)]))
    tab, shown = "other providers" if len(providers) > 1 else "", provider
    try:
        while True:
            chosen = browse(home, config, os.environ, shown, current if shown == provider else None, query, tab)
            if not isinstance(chosen, Tab):
                return (shown, chosen) if chosen else None
            # A list, not a cycle: no server is asked unless the user names it.
            shown = pick("Whose models?", [Row(name, [name]) for name in providers], shown) or shown
            query = chosen.query
    except (KeyboardInterrupt, EOFError):
        return None


def browse(
    home: Home, config: Config, env: Env, provider: str, current: str | None, query: str = "", tab: str = ""
) -> str | Tab | None:
    """One provider's list. Without one, the user types a name."""
    note(f"Listing the models of {provider}…")
    try:
        listing = list_models(provider, address(provider, config, env), config.api_key(provider, env), home)
        models, notice = listing.models, listing.notice
    except NoAnswer as error:
        models, notice = [], str(error)
    if not models:
        notice, query = f"{notice or 'The server lists no models.'} Type a model's name.", query or current or ""
    rows = [Row(model.id, cells(model), model.name) for model in models]
    title = f"Choose a model of {provider}"
    return Picker(title, rows, current, query=query, header=HEADER, notice=notice, tab=tab, any_name=True).run()
