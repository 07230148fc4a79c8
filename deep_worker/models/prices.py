"""A model's prices and context window."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from deep_worker.config.file import Config
from deep_worker.config.settings import PROVIDERS, Settings
from deep_worker.errors import Refused
from deep_worker.log.entries import Usage
from deep_worker.models.shipped import claude
from deep_worker.models.windows import is_self_hosted, served_window


@dataclass(frozen=True, slots=True)
class Rates:
    """USD per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    long_factor: float = 1  # on everything, once the prompt is past 100,000 tokens

    def __call__(self, usage: Usage) -> float:
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        fresh = max(0, usage.input_tokens - read - written)
        total = fresh * self.input + read * self.cache_read + written * self.cache_write
        total += usage.output_tokens * self.output
        return total * (self.long_factor if usage.input_tokens > 100_000 else 1) / 1e6


@dataclass(frozen=True, slots=True)
class ModelFacts:
    window: int | None = None
    _price: Callable[[Usage], float] | None = None

    @property
    def priced(self) -> bool:
        return self._price is not None

    def cost(self, usage: Usage) -> float | None:
        return self._price(usage) if self._price else None


_FREE = ModelFacts(None, Rates(0, 0, 0, 0))
_looked_up: dict[tuple[str, str], ModelFacts] = {}


async def model_facts(settings: Settings, config: Config) -> ModelFacts:
    """`prices.<model>` in config.json beats our table, which beats genai-prices. Raises Refused.

    The server is asked for the window if those lack it, or if it is self-hosted.
    """
    provider, model = settings.provider, settings.model or ""
    if provider == "scripted":
        return _FREE
    own = config.get(f"prices.{model}")
    rates = None if own is None else _own_rates(model, own)
    listed = await _listed(provider, model)
    served = await served_window(settings) if not listed.window or is_self_hosted(settings) else None
    return ModelFacts(served or listed.window, rates or listed._price)


async def has_price(settings: Settings, config: Config) -> bool:
    """Whether the cost of each call will be known. It asks no server. Raises Refused."""
    provider, model = settings.provider, settings.model or ""
    if (own := config.get(f"prices.{model}")) is not None:
        return bool(_own_rates(model, own))
    return provider == "scripted" or PROVIDERS[provider].states_cost or (await _listed(provider, model)).priced


async def _listed(provider: str, model: str) -> ModelFacts:
    if provider == "ollama":
        return _FREE
    provider = "anthropic" if provider == "claude-code" else provider
    if shipped := claude(model):
        rates = Rates(shipped.input, shipped.output, shipped.cache_read, shipped.input * 1.25, shipped.long_factor)
        return ModelFacts(shipped.window, rates)
    if provider == "openai-compatible":  # an unknown host's prices cannot be told from a name
        return ModelFacts()
    if (provider, model) not in _looked_up:
        _looked_up[provider, model] = await asyncio.to_thread(_look_up, provider, model)
    return _looked_up[provider, model]


def _own_rates(model: str, prices: Any) -> Rates:
    if not (
        isinstance(prices, dict)
        and {"input", "output"} <= prices.keys() <= {"input", "output", "cacheRead", "cacheWrite"}
        and all(type(price) in (int, float) and 0 <= price < math.inf for price in prices.values())
    ):
        raise Refused(
            f'config.json: prices.{model} must be like {{"input": 3, "output": 15}}, in USD per million '
            "tokens. It may also have cacheRead and cacheWrite."
        )
    rates = {"cacheRead": prices["input"], "cacheWrite": prices["input"], **prices}
    return Rates(rates["input"], rates["output"], rates["cacheRead"], rates["cacheWrite"])


def _look_up(provider: str, model: str) -> ModelFacts:
    import genai_prices

    try:
        found = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model, provider_id=provider)
    except LookupError:
        return ModelFacts()

    def price(usage: Usage) -> float:
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        counts = genai_prices.Usage(
            input_tokens=max(usage.input_tokens, read + written),
            output_tokens=usage.output_tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )
        return float(found.model.calc_price(counts, found.provider).total_price)

    return ModelFacts(found.model.context_window, price)
