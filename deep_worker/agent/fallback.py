"""The settings of the `--fallback-model` that stands in for a thread's own model."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from deep_worker.agent.settings import AgentSettings
from deep_worker.config.settings import Settings, split_model, switch_provider
from deep_worker.store.log import ThreadSettings


@dataclass(slots=True)
class Choice:
    settings: Settings
    is_fallback: bool = False
    next: list[str] = field(default_factory=list)  # the fallbacks that can follow it
    warnings: list[str] = field(default_factory=list)


def choose_model(agent: AgentSettings, overrides: ThreadSettings, stand_in: str) -> Choice:
    """Return the settings of `stand_in`, or the thread's own if that is empty or no longer a fallback."""
    own = agent.current(overrides)
    choice = Choice(own)
    for name in dict.fromkeys(own.fallback_model):
        given = switch_provider(own.provider, split_model({"model": name}))
        settings = agent.current(replace(overrides, flags=overrides.flags | given))
        if problem := settings.model_problem(agent.dir.name):
            choice.warnings.append(f"The fallback model {name} cannot be used. {problem}")
        elif name == stand_in:
            choice.settings, choice.is_fallback, choice.next = settings, True, []
        elif (settings.provider, settings.model) != (own.provider, own.model):
            choice.next.append(name)
    return choice
