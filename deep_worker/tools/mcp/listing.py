"""A server's tools as model APIs take them: legal names and plain object schemas."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

MAX_NAME = 64  # the shortest limit among the model APIs
MAX_DESCRIPTION = 8000

_LEGAL = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")


@dataclass(frozen=True, slots=True)
class Listed:
    """A tool as its server lists it."""

    name: str
    description: str
    schema: dict[str, Any]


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


def object_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Flatten a top-level `anyOf` and the like, for which a model API would refuse the whole request."""
    kept = {key: value for key, value in schema.items() if key not in ("$schema", "enum", "not")}
    parts = [schema]
    for key in ("allOf", "anyOf", "oneOf"):
        if isinstance(branches := kept.pop(key, None), list):
            parts += branches
            rule = f"The arguments must also satisfy {json.dumps({key: branches})}"
            kept["description"] = f"{kept.get('description', '')} {rule}".strip()
    properties: dict[str, Any] = {}
    for part in parts:
        if isinstance(part, dict) and isinstance(part.get("properties"), dict):
            properties |= {name: value for name, value in part["properties"].items() if name not in properties}
    return kept | {"type": "object", "properties": properties}
