"""A weak model often writes a tool call into its text. Such a reply must never be taken for its answer."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from deep_worker.config.settings import Settings
from deep_worker.log.parts import Call, Part, Text
from deep_worker.providers import wire
from deep_worker.providers.base import CallAsText, Completion, Conversation, Model, OnDelta
from deep_worker.providers.json_mode import JsonModeModel

_MAX_CANDIDATES = 50  # opening braces that are tried as the start of a call
_MAX_LEAD = 400  # characters of prose before a call that is recovered
_MARKUP = re.compile(r"```\w*|</?tool_calls?>|</?function_calls?>|<\|[\w/]+\|>|\[TOOL_CALLS\]|[\[\],\s]")
_CALL_TAG = r"<tool_call>|<function=|<function_calls>|\[?TOOL_CALLS\]|<\|python_tag\|>"
_decode = json.JSONDecoder(strict=False).raw_decode

_constrained: set[tuple[str | None, ...]] = set()  # the models that this process has moved to JSON mode


class TextCallModel:
    """This wrapper recovers a call written as text. On a server that can enforce a schema, JSON mode follows."""

    def __init__(self, inner: Model, settings: Settings) -> None:
        self.provider, self.name = inner.provider, inner.name
        self._inner, self._json_mode = inner, JsonModeModel(inner, settings)
        self._key = (settings.provider, settings.base_url, self.name)
        self._may_constrain = settings.tool_mode is None and settings.row.self_hosted

    async def complete(
        self, conversation: Conversation, on_delta: OnDelta, *, larger_output: bool = False
    ) -> Completion:
        if self._may_constrain and self._key in _constrained:
            return await self._json_mode.complete(conversation, on_delta, larger_output=larger_output)
        done = await self._inner.complete(conversation, on_delta, larger_output=larger_output)
        if done.stop != "end" or not conversation.tools or any(isinstance(part, Call) for part in done.parts):
            return done
        text, names = "".join(p.text for p in done.parts if isinstance(p, Text)), {t.name for t in conversation.tools}
        if recovered := recover(text, names):
            others = [part for part in done.parts if not isinstance(part, Text)]
            done = replace(done, parts=others + recovered, call_as_text="")
        elif found := looks_like_call(text, names):
            done.call_as_text = found
        else:
            return done
        if self._may_constrain:
            _constrained.add(self._key)
            done.notices.append(f"{self.name} wrote a tool call as text, so its replies are now held to a JSON schema.")
        return done


def recover(text: str, names: Collection[str]) -> list[Part]:
    """Return the calls that a reply ends with, after a short lead. A call amid prose may be only an example."""
    found = list(_written_calls(text, names))
    if not found or found[0][0] > _MAX_LEAD:
        return []
    gaps = [text[end:start] for (_, end, _), start in zip(found, [*(one[0] for one in found[1:]), None], strict=True)]
    lead = re.sub(r"(```\w*|<tool_calls?>|<\|\w+\|>|\[TOOL_CALLS\]|[\[\s])+$", "", text[: found[0][0]])
    if _MARKUP.sub("", "".join(gaps)) or re.search(r"\b(example|would|could|e\.g\.|such as)", lead, re.IGNORECASE):
        return []
    return [*([Text(lead)] if lead.strip() else []), *(call for _, _, call in found)]


def looks_like_call(text: str, names: Collection[str]) -> CallAsText:
    """Say whether a reply that cannot be recovered was meant as a call. One that begins as a call certainly was."""
    tools = "|".join(map(re.escape, names))
    as_json = rf'"(?:name|tool)"\s*:\s*"(?:{tools})"\s*,\s*"(?:arguments|parameters|input|args)"'
    if re.match(rf"\s*(?:```\w*\s*)?\[?\s*(?:{_CALL_TAG}|\{{\s*{as_json}|(?:{tools})\(\w*[=\"'{{)])", text):
        return "certain"
    return "maybe" if re.search(rf"(?m)^\s*(?:{_CALL_TAG})|{as_json}", text) else ""


def _written_calls(text: str, names: Collection[str]) -> Iterator[tuple[int, int, Call]]:
    end = 0
    for _ in range(_MAX_CANDIDATES):
        if (start := text.find("{", end)) < 0:
            return
        try:
            value, end = _decode(text, start)
        except (ValueError, RecursionError):
            end = start + 1
            continue
        if call := _as_call(value, names):
            yield start, end, call


def _as_call(value: dict[str, Any], names: Collection[str]) -> Call | None:
    inner = next((value[key] for key in ("function", "action") if isinstance(value.get(key), dict)), value)
    name = inner.get("name") or inner.get("tool")
    arguments = next((inner[key] for key in ("arguments", "parameters", "input", "args") if key in inner), None)
    # A tool's definition has a name and parameters too, but also a description.
    if not isinstance(name, str) or name not in names or arguments is None or "description" in inner:
        return None
    return wire.parse_call(wire.new_call_id(), name, arguments if isinstance(arguments, str) else json.dumps(arguments))
