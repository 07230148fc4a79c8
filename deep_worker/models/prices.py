"""The prices and context windows that are known without asking a server."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable
from typing import NamedTuple

from deep_worker.config import options
from deep_worker.config.file import Config
from deep_worker.config.providers import Provider
from deep_worker.config.settings import Settings
from deep_worker.errors import Refused
from deep_worker.log.parts import Usage


class Rates(NamedTuple):
    """Prices are in USD per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    long_factor: float = 1  # multiplies every price when the prompt is over 100,000 tokens

    def cost(self, usage: Usage) -> float:
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        fresh = max(0, usage.input_tokens - read - written)
        total = fresh * self.input + read * self.cache_read + written * self.cache_write
        total += usage.output_tokens * self.output
        return total * (self.long_factor if usage.input_tokens > 100_000 else 1) / 1e6


SMALL_MODEL = 7_000_000_000  # parameters


class ModelFacts(NamedTuple):
    window: int | None = None
    price: Callable[[Usage], float] | None = None
    max_output: int | None = None  # in tokens
    parameters: int | None = None  # the model's size, which only Ollama and llama.cpp state

    @property
    def is_small(self) -> bool:
        """A small model gets fewer tools, and constrained decoding where its server has that."""
        return self.parameters is not None and self.parameters < SMALL_MODEL

    @property
    def priced(self) -> bool:
        return self.price is not None

    def cost(self, usage: Usage) -> float | None:
        return self.price(usage) if self.price else None

    def most_cost(self, prompt: int, reply: int) -> float | None:
        """Return the most that these tokens can cost, however the cache treats the prompt."""
        if not self.price:
            return None
        return max(self.price(Usage(prompt, reply, *cached)) for cached in ((0, 0), (prompt, 0), (0, prompt)))

    def list_prices(self) -> tuple[float | None, float | None]:
        """Return the prices of a million input tokens and a million output tokens, for short prompts."""
        if not self.price:
            return None, None
        return round(self.price(Usage(1000, 0)) * 1000, 6), round(self.price(Usage(0, 1000)) * 1000, 6)


def _claude(input: float, output: float, read: float, long_factor: float = 1, window: int = 10**6) -> ModelFacts:
    return ModelFacts(window, Rates(input, output, read, input * 1.25, long_factor).cost, 128_000)


# Cache reads on the 5.6 models are assumed to cost what they do on 5.5, whose other prices they share.
_CLAUDE = {
    "claude-opus-5-6": _claude(4, 20, 0.2),
    "claude-opus-5-5": _claude(4, 20, 0.2),
    "claude-opus-5": _claude(5, 25, 0.5),
    "claude-opus-4-8": _claude(5, 25, 0.5),
    "claude-opus-4-7": _claude(5, 25, 0.5),
    "claude-opus-4-6": _claude(5, 25, 0.5),
    "claude-sonnet-5-6": _claude(2, 10, 0.1),
    "claude-sonnet-5-5": _claude(2, 10, 0.1),
    "claude-sonnet-5": _claude(2, 10, 0.2),
    "claude-sonnet-4-6": _claude(3, 15, 0.3),
    "claude-fable-5-2": _claude(8, 40, 0.2),
    "claude-fable-5-1": _claude(10, 50, 0.25),
    "claude-fable-5": _claude(10, 50, 1),
    "claude-haiku-5-5": _claude(0.1, 0.5, 0.01, long_factor=5),
    "claude-haiku-4-5": _claude(1, 5, 0.1, window=200_000),
}
_looked_up: dict[tuple[str, str], ModelFacts] = {}


def claude_name(model: str) -> str:
    """Return Anthropic's own undated name for a model, from its id at OpenRouter, Bedrock or Vertex."""
    name = re.sub(r"^anthropic/|^(arn:.*/)?([\w-]+\.)?anthropic\.", "", model)
    return re.sub(r"([-@]\d{8}|@default)?(-v\d(:\d)?)?$", "", name).replace(".", "-")


def claude_facts(model: str) -> ModelFacts:
    facts = _CLAUDE.get(claude_name(model), ModelFacts())
    if (price := facts.price) and "anthropic." in model and "global." not in model:
        return facts._replace(price=lambda usage: price(usage) * 1.1)  # Bedrock's premium for a fixed geography
    return facts


async def published_facts(row: Provider, model: str) -> ModelFacts:
    """Look a model up in our table of Claude models, and then in genai-prices."""
    if row.free:
        return ModelFacts(None, lambda usage: 0.0)
    if (known := claude_facts(model)).priced or not row.price_source:
        return known
    if (key := (row.price_source, model)) not in _looked_up:
        _looked_up[key] = await asyncio.to_thread(_look_up, *key)
    return _looked_up[key]


async def has_price(settings: Settings, config: Config) -> bool:
    """Say whether the cost of each call will be known, without asking a server. Raises Refused."""
    if configured_rates(settings, config) or settings.row.states_cost:
        return True
    return (await published_facts(settings.row, settings.model or "")).priced


def configured_rates(settings: Settings, config: Config) -> Rates | None:
    model = settings.model or ""
    if (prices := config.get(f"prices.{model}")) is None:
        return None
    if not options.are_prices(prices):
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
