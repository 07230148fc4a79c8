"""`models`: a provider's list as a table."""

from __future__ import annotations

import os

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note, print_listing, print_table
from deep_worker.config.in_force import config_in_force
from deep_worker.config.paths import Home
from deep_worker.config.providers import PROVIDERS
from deep_worker.config.settings import Settings
from deep_worker.errors import Refused
from deep_worker.models.listing import list_models
from deep_worker.models.server import KeyRejected, NoAnswer
from dwcli.setup.columns import HEADER, cells, matches


def models_command(parser: Parser, argv: list[str]) -> int:
    listed = [name for name, row in PROVIDERS.items() if row.listing]
    parser.add_argument("words", nargs="*", metavar="FILTER", help="words that the id or name must hold")
    parser.add_argument("--provider", type=str.lower, choices=listed, metavar="P", help=", ".join(listed))
    args = parser.parse(argv)
    home, query = Home(), " ".join(args.words)
    settings = Settings({"provider": args.provider} if args.provider else {}, os.environ, config_in_force(home))
    provider = settings.provider
    if provider not in listed:
        raise Refused(f"{provider} has no list of models. Pass --provider with one of {', '.join(listed)}.")
    # A provider that checks keys on a route of its own lists its models without one.
    if settings.row.needs_key and not settings.api_key and not settings.row.key_check_path:
        raise Refused(settings.model_problem())
    try:
        listing = list_models(provider, settings.base_url, settings.api_key, home)
    except KeyRejected as error:
        raise KeyRejected(f"{error} Give another with: dwcli setup") from None
    except NoAnswer as error:
        raise NoAnswer(f"{error} Check the server, or run: dwcli config set baseUrls.{provider} URL") from None
    if listing.notice:
        note(listing.notice)
    found = [model for model in listing.models if matches(query, f"{model.id} {model.name}")]
    rows = [{"provider": provider, **model._asdict()} for model in found]
    if_empty = f"No model of {provider} matches {query!r}." if listing.models else f"{provider} lists no models."
    return print_listing(args.format, rows, lambda _: print_table(HEADER, list(map(cells, found))), if_empty)
