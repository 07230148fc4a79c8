"""The settings of the `--fallback-model` that stands in for a thread's own model."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from deep_worker.agent.settings import AgentSettings
from deep_worker.config.providers import PROVIDERS
from deep_worker.config.settings import Settings, split_model, switch_provider
from deep_worker.engine.budget import is_capped, no_price
from deep_worker.models.prices import has_price
from deep_worker.store.log import ThreadSettings


@dataclass(slots=True)
class Choice:
    settings: Settings
    is_fallback: bool = False
    next: list[str] = field(default_factory=list)  # the fallbacks that can follow it
    warnings: list[str] = field(default_factory=list)


async def choose_model(agent: AgentSettings, overrides: ThreadSettings, stand_in: str) -> Choice:
    """Return the settings of `stand_in`, or the thread's own if that is empty or no longer a fallback."""
    own = agent.current(overrides)
    choice = Choice(own)
    for name in dict.fromkeys(own.fallback_model):
        given = switch_provider(own.provider, split_model({"model": name}))
        settings = agent.current(replace(overrides, flags=overrides.flags | given))
        if "provider" not in given and (meant := _provider_meant(name)):
            choice.warnings.append(
                f"The fallback model {name} is taken for a model of {settings.provider}. "
                f"For the provider {meant}, write {meant}:{name.partition(':')[2]}."
            )
        if problem := settings.model_problem(agent.dir.name) or await _price_problem(settings):
            choice.warnings.append(f"The fallback model {name} cannot be used. {problem}")
        elif name == stand_in:
            choice.settings, choice.is_fallback, choice.next = settings, True, []
        elif (settings.provider, settings.model) != (own.provider, own.model):
            choice.next.append(name)
    return choice


async def _price_problem(settings: Settings) -> str | None:
    """Under a budget, a model with no price would pause a turn that could have waited for its own model."""
    if is_capped(settings) and not await has_price(settings, settings.config):
        return no_price(settings.model)
    return None


def _provider_meant(name: str) -> str:
    """Return the provider that `name` seems to misspell. Left unsaid, the slip would show only in an outage."""
    prefix, colon, _ = name.lower().partition(":")
    if not colon or prefix.startswith("llama"):  # `llama3:8b` is a model, however like `ollama` it looks
        return ""
    return "".join(get_close_matches(prefix, PROVIDERS, 1, 0.75))
