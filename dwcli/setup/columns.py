"""How a model is shown and searched, in the browser and in `dwcli models`."""

from __future__ import annotations

from deep_worker.models.listing import Model

HEADER = ("MODEL", "CONTEXT", "$/M IN", "$/M OUT", "TOOLS")


def cells(model: Model) -> tuple[str, ...]:
    tools = {True: "yes", False: "no", None: "?"}[model.tools]
    return model.id, _size(model.context), _price(model.input_price), _price(model.output_price), tools


def matches(query: str, text: str) -> bool:
    """Say whether the text contains every word of the query, in any order and letter case."""
    text = text.casefold()
    return all(word in text for word in query.casefold().split())


def _size(tokens: int | None) -> str:
    if not tokens:
        return "?"
    return f"{round(tokens / 1e6, 1):g}M" if tokens >= 999_500 else f"{max(round(tokens / 1000), 1)}K"


def _price(dollars: float | None) -> str:
    if dollars is None:
        return "?"
    return "free" if dollars == 0 else f"{dollars:.2f}" if dollars >= 0.1 else f"{dollars:.2g}"
