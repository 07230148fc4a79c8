"""This module lists the outside services and their capabilities. Their tools are in `tools/services`."""

from typing import NamedTuple

from deep_worker.config.file import Config, Env


class Service(NamedTuple):
    capabilities: tuple[str, ...]
    needs_key: bool


_OFFERS = {
    "exa": "search findSimilar contents answer",
    "tavily": "search extract",
    "firecrawl": "scrape search map",
    "openrouter": "chat models",
    "openalex": "works authors institutions",
    "fmp": "quote profile financialStatements historicalPrices",
    "eodhd": "eod fundamentals search",
    "documents": "generateLatex",
}
SERVICES = {
    name: Service(tuple(f"{name}.{offer}" for offer in offers.split()), name not in ("openalex", "documents"))
    for name, offers in _OFFERS.items()
}


def ready(config: Config, env: Env) -> list[str]:
    return [name for name, service in SERVICES.items() if not service.needs_key or config.api_key(name, env)]


_DOTTED = {name.replace(".", "__"): name for service in SERVICES.values() for name in service.capabilities}


def shown(tool: str) -> str:
    """Return a tool's name as users see it. Model APIs allow no dots, so they know `exa.search` as `exa__search`."""
    return _DOTTED.get(tool, tool)
