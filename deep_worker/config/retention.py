"""The keys of `config.json` that bound the state folder. Their parsers raise ValueError with what they expected."""

from __future__ import annotations

import re
from collections.abc import Callable

from deep_worker.config import times
from deep_worker.config.file import Config
from deep_worker.errors import Refused

_OFF = ("off", "none", "never", "no", "false", "forever", "unlimited")
_SHORTEST_SECONDS = 3600


def age(text: str) -> float | None:
    """Return the seconds in an age such as `30d` or `6 months`, or None for `off`."""
    if text.strip().lower() in _OFF:
        return None
    try:
        seconds = times.age(text)
    except times.Ambiguous as error:
        raise ValueError(str(error).removesuffix(".")) from None
    except ValueError:
        seconds = 0
    if seconds < _SHORTEST_SECONDS:
        raise ValueError(f"{text!r} is not an age of an hour or more, such as 30d or 6 months, nor off")
    return seconds


def size(text: str) -> float | None:
    """Return the bytes in a size such as `500 MB` or `2GiB`, or None for `off`."""
    if text.strip().lower() in _OFF:
        return None
    if not (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([kmgt])(i?)b?", text.strip().lower())):
        raise ValueError(f"{text!r} is not a size such as 500MB or 2GB, nor off")
    return float(float(found[1]) * (1024 if found[3] else 1000) ** ("kmgt".index(found[2]) + 1))


KEYS: dict[str, tuple[Callable[[str], float | None], str]] = {"retention": (age, "off"), "spillLimit": (size, "1GB")}


def written(config: Config, key: str) -> str:
    value = config.get(key)
    return KEYS[key][1] if value is None else str(value)


def limit(config: Config, key: str) -> float | None:
    try:
        return KEYS[key][0](written(config, key))
    except ValueError as error:
        raise Refused(f"config.json: {key}: {error}. Correct it with: dwcli config set {key} VALUE") from None
