"""JSON on its way to and from a model."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections.abc import AsyncIterator, Iterable, Sized
from itertools import accumulate
from typing import Any

from deep_worker.log.entries import Call, Image, clean_text

to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode

MAX_NESTING = 100


def encode(value: Any) -> bytes:
    return clean_text(to_json(value)).encode()


def head(fields: dict[str, Any], key: str = "messages") -> bytes:
    """A request up to its first message."""
    return encode(fields)[:-1] + f',"{key}":['.encode()


class Body:
    """A request around messages that are serialised already."""

    def __init__(self, head: bytes, blocks: list[bytes]) -> None:
        *full, last = blocks or [b""]
        self._pieces = [head, *full, last + b"]}"] if full else [b"".join((head, last, b"]}"))]
        self.headers = {"Content-Type": "application/json", "Content-Length": str(sum(map(len, self._pieces)))}

    @property
    def content(self) -> bytes | AsyncIterator[bytes]:
        return self._pieces[0] if len(self._pieces) == 1 else self._stream()

    async def _stream(self) -> AsyncIterator[bytes]:
        for piece in self._pieces:
            yield piece


def owner(place: int, groups: Iterable[Sized]) -> int | None:
    """Which of our messages holds the item that a server counts as `place`, given each one's items."""
    ends = list(accumulate(map(len, groups)))
    return bisect_right(ends, place) if ends and 0 <= place < ends[-1] else None


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.base64}"


def join(pieces: list[str]) -> str:
    """Whole text from deltas, which may split a surrogate pair or hold half of one."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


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
