"""The `paths:` of a file in `.claude/rules`: the files that it is for."""

from __future__ import annotations

import re

from deep_worker.agent.prompt.files import Unusable
from deep_worker.agent.prompt.front_matter import Document

MAX_PATTERNS = 200
_BRACES = re.compile(r"\{([^{}]*)\}")
_SEPARATOR = re.compile(r"\n|,(?![^{}]*\})")


def patterns_of(document: Document) -> list[str]:
    """Return the globs with their braces expanded, or none for a rule that always holds."""
    value = document.get("paths")
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise Unusable('its `paths` is not a list of patterns. Write it as `paths: "src/**/*.py"`.')
    # A list of unquoted `**/*.py` is not YAML, and arrives as one text.
    left = [part.strip().removeprefix("- ").strip(" \"'") for item in items for part in _SEPARATOR.split(item)]
    done: list[str] = []
    while left:
        if len(left) + len(done) > MAX_PATTERNS:
            raise Unusable(f"its `paths` has over {MAX_PATTERNS} patterns. Use fewer.")
        if braces := _BRACES.search(glob := left.pop(0)):
            left += [glob[: braces.start()] + choice.strip() + glob[braces.end() :] for choice in braces[1].split(",")]
        elif glob:
            done.append(f".{glob}" if glob.startswith("/") else glob)
    return [] if {"**", "**/*"} & set(done) else done
