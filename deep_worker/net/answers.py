"""Reading what a server has said, whichever library fetched it."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from typing import Any


def json_or_text(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return body.decode(errors="replace")


def value_at(data: Any, *path: str) -> Any:
    """Return the value at a path of keys in JSON data, or None if there is none."""
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def retry_after(status: int, headers: Mapping[str, str]) -> float | None:
    """Return how many seconds the server asks us to wait before a retry, if it says."""
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value := headers.get(name, "")):
            return float(value) / scale
    if re.fullmatch(r"[0-9]{13}", reset := headers.get("x-ratelimit-reset", "")) and status == 429:
        return max(0, int(reset) / 1000 - time.time())  # OpenRouter counts milliseconds since the epoch
    from email.utils import parsedate_to_datetime

    try:
        return max(0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
