"""Changing every string in an entry or in JSON data, to clean it or to mask keys in it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

from deep_worker.log.parts import as_dict

_SURROGATES = re.compile("[\ud800-\udfff]")
_NO_TEXT = (type(None), int, float)


def clean_text(text: str) -> str:
    """Replace lone surrogates, which neither SQLite nor any model API takes."""
    return text if text.isascii() else _SURROGATES.sub("\ufffd", text)


def clean_value(value: Any) -> Any:
    """Return JSON data with `clean_text` applied throughout."""
    return map_text(value, clean_text)


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to every string in JSON data or in an entry. Dataclasses are changed in place.

    A class names in `verbatim` the fields that hold no free text. Those are only cleaned.
    """
    match value:
        case str():
            return change(value)
        case dict():
            return {map_text(key, change): map_text(item, change) for key, item in value.items()}
        case list() | tuple():
            return [map_text(item, change) for item in value]
    if is_dataclass(value):
        verbatim = getattr(value, "verbatim", ())
        for name, inner in as_dict(value).items():
            if not isinstance(inner, _NO_TEXT):
                setattr(value, name, map_text(inner, clean_text if name in verbatim else change))
    return value
