"""A server's tools as model APIs take them: with legal names."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

MAX_NAME = 64  # the shortest limit among the model APIs
MAX_DESCRIPTION = 8000
MAX_INSTRUCTIONS = 4000

_LEGAL = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")


@dataclass(frozen=True, slots=True)
class Listed:
    """A tool as its server lists it."""

    name: str
    description: str
    schema: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Offer:
    """What a server has beside its tools."""

    instructions: str = ""
    prompts: bool = False
    resources: bool = False


def safe_name(name: str, *, identity: object, force: bool = False) -> str:
    """Return the name if it is legal, or else a similar legal name that ends in a hash of `identity`."""
    if not force and len(name) <= MAX_NAME and _LEGAL.fullmatch(name):
        return name
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:10]
    likeness = re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-])", "_", name)
    return f"{likeness[: MAX_NAME - len(digest) - 1]}_{digest}"


def wire_name(server: str, tool: str) -> str:
    """Name a tool for the model. The name does not depend on other tools, so it stays when they change."""
    # Server `a__b` with tool `c` must differ from server `a` with tool `b__c`.
    return safe_name(f"{server}__{tool}", identity=[server, tool], force="__" in f"{server}_")
