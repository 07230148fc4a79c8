"""The model that a kind of sub-agent asks for. A workspace's file chooses only among the provider's own models."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from deep_worker.agent.prompt.files import Unusable
from deep_worker.agent.prompt.kinds import Kind
from deep_worker.config.settings import Settings, split_model
from deep_worker.store.log import ThreadSettings

_ALIASES = {"opus": "claude-opus-5-6", "sonnet": "claude-sonnet-5-6", "haiku": "claude-haiku-5-5"}
_NAME = re.compile(r"\w[\w.:/@-]{0,199}", re.ASCII)


def model_for(kind: Kind, settings: Settings) -> str:
    """Return the kind's model, or an empty string for its parent's. Raises Unusable for one that it may not have."""
    wanted, now = kind.model.removesuffix("[1m]"), settings.model or ""
    if wanted.lower() in ("", "inherit", "default"):
        return ""
    prefix, is_claude, _ = now.partition("claude-")
    if alias := _ALIASES.get(wanted.lower()):
        if not is_claude or wanted.lower() in now or settings.row.wire == "script" or settings.row.self_hosted:
            return ""
        return prefix + (re.sub(r"(\d)-(\d)", r"\1.\2", alias) if prefix == "anthropic/" else alias)
    given = split_model({"model": wanted})
    model: str = given["model"] or ""
    if given.get("provider", settings.provider) != settings.provider or "provider" in split_model({"model": model}):
        raise Unusable("belongs to another provider")
    if not _NAME.fullmatch(model) or ".." in model:
        raise Unusable("is not a model's name")
    if settings.row.wire == "script" or settings.row.managed:  # the name would be a file to read or to download
        raise Unusable(f"cannot be chosen with the provider {settings.provider}")
    # A router passes `vendor/model` on to that vendor, and Ollama passes `model:cloud` on to its own service.
    if model.rpartition("/")[0] != now.rpartition("/")[0] or model.lower().endswith("cloud") > now.endswith("cloud"):
        raise Unusable("may be served by another provider")
    if model.startswith("claude-") != bool(is_claude) and "claude-" not in model[1:]:
        raise Unusable(f"is of another family than {now}")
    return model


def with_models(overrides: ThreadSettings, lineage: Iterable[Kind | None], settings: Settings) -> ThreadSettings:
    """Give a sub-agent the model of the nearest kind in its lineage that names one."""
    for kind in filter(None, lineage):
        with suppress(Unusable):
            if kind.model.lower() not in ("", "inherit", "default"):
                model = model_for(kind, settings) or settings.model
                overrides = replace(overrides, flags=overrides.flags | {"model": model})
    return overrides


def model_warnings(kinds: Iterable[Kind], settings: Settings) -> list[str]:
    warnings = []
    for kind in kinds:
        try:
            model_for(kind, settings)
        except Unusable as error:
            warnings.append(
                f"The sub-agent kind {kind.name} uses its parent's model, since {kind.model[:80]!r} {error}. "
                "Change its `model`."
            )
    return warnings
