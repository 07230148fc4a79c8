"""The temperature, output limit and effort as each Claude model takes them. It gets the nearest that it accepts."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from deep_worker.config.settings import Settings
from deep_worker.models.prices import claude_name

_BEFORE_ADAPTIVE = re.compile(r"claude-(3|\w+-4(-[015])?$)")
_FIRST_ADAPTIVE = re.compile(r"claude-\w+-4-6$")
_MAY_NOT_THINK = re.compile(r"claude-(\w+-4-\d|opus-5|sonnet-5|haiku-5-5)$")
_BUDGETS = {"low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_576, "max": 32_768}
_LEAST_BUDGET = 1024


class Options(NamedTuple):
    fields: dict[str, Any]  # for the request
    warnings: list[str]  # one for each setting that the model cannot take as it was given


def _is_adaptive(name: str) -> bool:
    return name.startswith("claude-") and not _BEFORE_ADAPTIVE.match(name)


def max_tokens(settings: Settings, larger_output: bool) -> int:
    name = claude_name(settings.model or "")
    most = 128_000 if _is_adaptive(name) else 64_000
    if limit := settings.max_output_tokens:
        return min(limit, most) if name.startswith("claude-") else limit
    return most if larger_output else most // 4


def claude_options(settings: Settings, larger_output: bool = False) -> Options:
    name, limit = claude_name(settings.model or ""), max_tokens(settings, larger_output)
    options = Options({"max_tokens": limit}, [])
    if limit < (settings.max_output_tokens or 0):
        options.warnings.append(f"{name} writes at most {limit:,} tokens, so that is the output limit.")
    if _is_adaptive(name):
        _set_effort(options, name, settings.effort)
    elif settings.effort in _BUDGETS:
        _set_budget(options, name, _BUDGETS[settings.effort])
    if settings.temperature is not None:
        _set_temperature(options, name, settings.temperature, settings.effort)
    return options


def _set_effort(options: Options, name: str, effort: str | None) -> None:
    fields, warnings = options
    fields["thinking"] = {"type": "adaptive", "display": "summarized"}
    if effort == "none" and name == "claude-sonnet-5-5":
        fields["thinking"] = {"type": "between_tools"}
    elif effort == "none" and _MAY_NOT_THINK.match(name):
        fields["thinking"] = {"type": "disabled"}
    elif effort == "none":
        fields["output_config"] = {"effort": "low"}
        warnings.append(f"{name} always thinks, so its effort is low.")
    elif effort == "xhigh" and _FIRST_ADAPTIVE.match(name):
        fields["output_config"] = {"effort": "high"}
        warnings.append(f"{name} has no effort xhigh, so its effort is high.")
    elif effort:
        fields["output_config"] = {"effort": effort}


def _set_budget(options: Options, name: str, budget: int) -> None:
    budget = min(budget, options.fields["max_tokens"] * 3 // 4)  # the answer comes out of the same limit
    if budget >= _LEAST_BUDGET:
        options.fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
    else:
        options.warnings.append(f"{name} has no room to think. Raise --max-output-tokens.")


def _set_temperature(options: Options, name: str, temperature: float, effort: str | None) -> None:
    fields, warnings = options
    if _is_adaptive(name) and not _FIRST_ADAPTIVE.match(name):
        warnings.append(f"{name} takes no temperature, so --temperature has no effect.")
    elif "thinking" in fields and effort not in (None, "none"):
        warnings.append(f"{name} takes no temperature while it thinks. Use --effort none, or drop --temperature.")
    else:
        fields.pop("thinking", None)  # these models think only when asked to
        fields["temperature"] = min(temperature, 1)
        if temperature > 1:
            warnings.append(f"{name} takes a temperature of at most 1, so that is its temperature.")
