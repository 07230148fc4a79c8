"""The output limit, effort and sampling of an OpenAI-style request.

No list says which values a model takes. So a refusal teaches us, the user is told, and the request goes again.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from deep_worker.config.providers import EFFORTS
from deep_worker.config.settings import Settings
from deep_worker.providers.base import Conversation, ModelError

_RAISE, _LEAST_RAISED = 4, 2048
_LIMIT_FIELD = r"max_(?:completion_|output_|new_)?tokens|maxoutputtokens"
_CEILING = r"(?:less than or equal to|at most|<=|\d > |\[1,|maximum output tokens)[ `(]*(\d{3,9})"
_EFFORT_FIELD = r"reasoning.?effort|thinking.(level|budget)|support thinking|reasoning is mandatory"


class Tuning(NamedTuple):
    """A field is None when the request leaves it to the server."""

    limit: int | None
    effort: str | None
    temperature: float | None
    asks_for_usage: bool
    limit_field: str


@dataclass(slots=True)
class _Lessons:
    """What one model on one server has refused."""

    ceiling: int | None = None
    efforts: set[str] = field(default_factory=set)
    temperatures: set[tuple[float | None, str | None]] = field(default_factory=set)  # each with the chosen effort
    fields: set[str] = field(default_factory=set)


_lessons: dict[tuple[str | None, ...], _Lessons] = {}


def _learnt(settings: Settings) -> _Lessons:
    return _lessons.setdefault((settings.provider, settings.base_url, settings.model), _Lessons())


def output_limit(settings: Settings, larger_output: bool, cut_at: int = 0) -> int | None:
    """Return the limit that a request carries. `cut_at` is the length at which the last reply was cut off."""
    row = settings.row
    raised = row.max_output or (max(cut_at * _RAISE, _LEAST_RAISED) if cut_at else None)
    limit = settings.max_output_tokens or (raised if larger_output else row.usual_output)
    return limit and min(limit, _learnt(settings).ceiling or limit)


def choose(
    settings: Settings, conversation: Conversation, larger_output: bool, effort: str | None, temperature: float | None
) -> Tuning:
    """Fit the settings to the model. `effort` and `temperature` stand in where the user chose none."""
    row, learnt = settings.row, _learnt(settings)
    temperature = temperature if settings.temperature is None else settings.temperature
    return Tuning(
        output_limit(settings, larger_output, conversation.cut_at),
        _nearest(settings.effort or effort, [level for level in row.efforts if level not in learnt.efforts]),
        None if (temperature, settings.effort) in learnt.temperatures else temperature,
        row.takes_stream_options and "stream_options" not in learnt.fields,
        "max_completion_tokens" if "max_tokens" in learnt.fields else row.limit_field,
    )


def _nearest(wanted: str | None, levels: list[str]) -> str | None:
    """Return the closest level, or the higher of two. Reasoning is turned off only on request."""
    if wanted is None:
        return None
    usable = [level for level in reversed(levels) if level != "none" or wanted == "none"]
    return min(usable, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(wanted)), default=None)


def adapt(settings: Settings, conversation: Conversation, sent: Tuning, error: ModelError) -> ModelError:
    """If the error refuses a part of `sent`, leave that out from now on, and return an error that asks for a retry."""
    if error.status in (400, 422) and (change := _learn(settings, conversation, sent, error)):
        return ModelError("transient", f"{change} {settings.provider} said: {error.said}", adapted=True)
    return error


def _learn(settings: Settings, conversation: Conversation, sent: Tuning, error: ModelError) -> str | None:
    """Each lesson removes a choice for good, so the retries end."""
    learnt, said, model = _learnt(settings), error.said.lower(), settings.model
    if sent.limit and re.search(_LIMIT_FIELD, said) and error.fault != "overflow":
        if (stated := re.search(_CEILING, said)) and 0 < int(stated[1]) < sent.limit:
            learnt.ceiling = int(stated[1])
            return f"{model} writes at most {learnt.ceiling:,} tokens, so that is now the limit."
        if sent.limit_field == "max_tokens" and re.search("use .?max_completion_tokens", said):
            learnt.fields.add("max_tokens")
            return "The output limit is now sent under its newer name."
    guessed = sent.limit and conversation.cut_at and not (settings.max_output_tokens or settings.row.max_output)
    if guessed and (error.fault == "overflow" or re.search(_LIMIT_FIELD, said)):
        conversation.cut_at = 0
        return "A higher output limit does not fit, so the server chooses it."
    if sent.temperature is not None and "temperature" in said:
        learnt.temperatures.add((sent.temperature, settings.effort))
        return f"{model} does not take this temperature, so it uses its own."
    about_effort = re.search(_EFFORT_FIELD, said) or f"value: '{sent.effort}'" in said
    if sent.effort and about_effort and "function tools" not in said:
        named = {level for level in EFFORTS if re.search(rf"\b{level}\b", said)}
        if others := named - {sent.effort}:  # the server lists what it takes
            learnt.efforts |= {*EFFORTS} - others
        else:
            learnt.efforts |= {sent.effort} if named or sent.effort == "none" else {*EFFORTS}
        return f"{model} does not take the effort {sent.effort}, so it gets the nearest that it has, if any."
    if sent.asks_for_usage and settings.row.wire == "openai-chat" and "stream_options" in said:
        learnt.fields.add("stream_options")
        return "The server is no longer asked to count tokens."
    return None
