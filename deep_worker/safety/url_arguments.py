"""A tool that takes a URL from the model reaches a web site as `fetch_url` does, and is judged in the same way."""

from __future__ import annotations

import re
from collections.abc import Mapping

from deep_worker.safety.policy import Action

_URL_ARGUMENT = re.compile(r"(.*_)?(?i:urls?)|.*[a-z](Url|URL)s?")


def fetch_action(url: str, asks: bool = True) -> Action:
    reason = "it sends a request to a web site" if asks else ""
    return Action("fetch_url", url, reason, rule_kind="url", aliases=("WebFetch",))


def fetches(arguments: Mapping[str, object]) -> list[Action]:
    """Return a fetch for each URL in the arguments that are named like `url`, `urls`, `page_url` or `pageUrl`."""
    values = (value for name, value in arguments.items() if value and _URL_ARGUMENT.fullmatch(name))
    urls = (str(url).strip() for value in values for url in (value if isinstance(value, list | tuple) else [value]))
    # Services accept a bare host.
    return [fetch_action(url if re.match(r"[\w+.-]+://", url) else f"https://{url}") for url in urls]
