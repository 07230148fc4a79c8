"""These helpers encode JSON for models and decode their calls. They replace lone surrogates, which no API accepts."""

from __future__ import annotations

import json
import os
from typing import Any

from deep_worker.log.parts import Call, Image
from deep_worker.log.text import clean_text

to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode

MAX_NESTING = 100


def encode(value: Any) -> bytes:
    return clean_text(to_json(value)).encode()


def head(fields: dict[str, Any], key: str = "messages") -> bytes:
    """Encode a request up to its first message."""
    return encode(fields)[:-1] + f',"{key}":['.encode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.base64}"


def join(pieces: list[str]) -> str:
    """Join streamed pieces of text. A split surrogate pair is mended, and a lone half is replaced."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def new_call_id() -> str:
    return f"call_{os.urandom(8).hex()}"


def parse_call(call_id: str, name: str, raw: str) -> Call:
    call_id, name = clean_text(call_id), clean_text(name)
    try:
        arguments = json.loads(raw) if raw.strip() else {}
        if isinstance(arguments, dict) and _shallow(arguments):
            # The round trip refuses NaN and replaces escaped lone surrogates: neither could be sent back.
            return Call(call_id, name, json.loads(encode(arguments)))
    except (ValueError, RecursionError):
        pass
    return Call(call_id, name, {}, malformed=raw)


def _shallow(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        children = (c for item in level for c in (item.values() if isinstance(item, dict) else item))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return True
    return False
