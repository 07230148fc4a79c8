"""The prompts of MCP servers, as `/mcp__server__prompt arguments`."""

from __future__ import annotations

import re

from deep_worker.agent.commands.arguments import split
from deep_worker.client.answers import Command
from deep_worker.errors import Refused
from deep_worker.log.events import Json

PREFIX = "mcp__"


def as_command(prompt: Json) -> Command:
    name = re.sub(r"[^\w.:-]", "_", f"{PREFIX}{prompt['server']}__{prompt['name']}")
    hint = " ".join(each["name"] if each["required"] else f"[{each['name']}]" for each in prompt["arguments"])
    source = f"the MCP server {prompt['server']}"
    return Command(name=name, description=prompt["description"], hint=hint, source=source, unused=[])


def arguments_for(prompt: Json, typed: str) -> dict[str, str]:
    """Take `name=value` words by name, and the others in order. The last argument gets all that remains, as typed."""
    names, given, loose = [each["name"] for each in prompt["arguments"]], {}, []
    for word in split(typed):
        name, equals, value = word.value.partition("=")
        if equals and name in names:
            given[name] = value
        else:
            loose.append(word)
    free = [name for name in names if name not in given]
    given |= {name: word.value for name, word in zip(free, loose, strict=False)}
    if free and (rest := loose[len(free) - 1 :]):
        text = "".join(word.typed for word in rest).strip()
        if len(rest) > 1 or not text.startswith(("'", '"')):  # it may be code, whose quotes and lines matter
            given[free[-1]] = text
    if (loose and not free) or any(each["required"] and each["name"] not in given for each in prompt["arguments"]):
        command = as_command(prompt)
        raise Refused(f"Write it as: /{command['name']} {command['hint']}".rstrip())
    return given
