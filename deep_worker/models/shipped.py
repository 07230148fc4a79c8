"""Claude's prices, which Anthropic's list does not state."""

from __future__ import annotations

import re
from typing import NamedTuple


class Claude(NamedTuple):
    """Prices are in USD per million tokens."""

    input: float
    output: float
    cache_read: float
    long_factor: float = 1  # on everything, once the prompt is past 100,000 tokens
    window: int = 1_000_000


# Cache reads on the 5.6 models are assumed to cost what they do on 5.5, whose other prices they share.
_CLAUDE = {
    "claude-opus-5-6": Claude(4, 20, 0.2),
    "claude-opus-5-5": Claude(4, 20, 0.2),
    "claude-opus-5": Claude(5, 25, 0.5),
    "claude-opus-4-8": Claude(5, 25, 0.5),
    "claude-opus-4-7": Claude(5, 25, 0.5),
    "claude-opus-4-6": Claude(5, 25, 0.5),
    "claude-sonnet-5-6": Claude(2, 10, 0.1),
    "claude-sonnet-5-5": Claude(2, 10, 0.1),
    "claude-sonnet-5": Claude(2, 10, 0.2),
    "claude-sonnet-4-6": Claude(3, 15, 0.3),
    "claude-fable-5-2": Claude(8, 40, 0.2),
    "claude-fable-5-1": Claude(10, 50, 0.25),
    "claude-fable-5": Claude(10, 50, 1),
    "claude-haiku-5-5": Claude(0.1, 0.5, 0.01, long_factor=5),
    "claude-haiku-4-5": Claude(1, 5, 0.1, window=200_000),
}


def claude(model: str) -> Claude | None:
    # OpenRouter writes anthropic/claude-opus-5.5, and an id may end in a date.
    return _CLAUDE.get(re.sub(r"^anthropic/|-\d{8}$", "", model).replace(".", "-"))
