"""Before a command uses `--model local`, this makes sure that there is a model. Other models cost it no import."""

from __future__ import annotations

import os

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note
from deep_worker.config.in_force import config_in_force
from deep_worker.config.paths import Home
from deep_worker.config.providers import PROVIDERS
from deep_worker.config.settings import Flags, Settings, merge
from deep_worker.errors import DeepWorkerError, Refused


def add_yes(parser: Parser) -> None:
    parser.add_argument("--yes", action="store_true", help="with --model local: download without asking")


def prepare_local(home: Home, flags: Flags, yes: bool, agent: str | None = None) -> Flags:
    """Set up the model that `agent` would use with these flags, if it needs that. Return the flags to send."""
    try:
        settings = Settings(merge(_saved_flags(home, agent), flags), os.environ, config_in_force(home))
    except DeepWorkerError:
        return flags  # the daemon reports these, and knows more about them
    if not settings.row.managed:
        return flags
    from deep_worker.local.cache import DEFAULT_MODEL, Cache, is_path, named_model, stamp

    model = named_model(settings) or DEFAULT_MODEL
    if is_path(model) and not os.path.isabs(model):  # the daemon works in another folder
        model = os.path.abspath(os.path.expanduser(model))
        flags = flags | {"provider": settings.provider, "model": model}
    installed = Cache(os.environ).installed(model)
    if installed and not settings.base_url and stamp(model) in (installed.stamp, ""):
        return flags
    from deep_worker.local.discovery import find_running

    if found := find_running(settings):
        note(f"Using {found.model} at {found.base_url}. {PROVIDERS[found.provider].setup_note}".strip())
    elif settings.base_url:
        raise Refused("The server at the given address has no such model. Start it, or drop --base-url.")
    else:
        from deep_worker.cli.local_setup import set_up

        set_up(model, yes)
    return flags


def _saved_flags(home: Home, agent: str | None) -> Flags:
    if not agent or not home.agent(agent).metadata.exists():
        return {}
    from deep_worker.store import metadata

    saved = metadata.load(home.agent(agent))
    return saved.flags if saved else {}
