"""The addresses that have ever answered. One that stops answering is out; one that never has is a mistake."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from pathlib import Path

from deep_worker.config.binding import fingerprint
from deep_worker.config.paths import write_private
from deep_worker.config.settings import Settings

_known: set[tuple[Path, str]] = set()


def _address(settings: Settings) -> str:
    return (settings.base_url or settings.provider).rstrip("/")


def _mark(state: Path, address: str) -> Path:
    return state / ".answered" / fingerprint(address)  # a hash, since an address may hold a password


async def has_answered(state: Path, settings: Settings) -> bool:
    address = _address(settings)
    return (state, address) in _known or await asyncio.to_thread(_mark(state, address).exists)


async def note_answer(state: Path, settings: Settings) -> None:
    if (key := (state, _address(settings))) in _known or settings.row.wire == "script":
        return

    def write() -> None:
        with suppress(OSError):
            if not _mark(*key).exists():
                write_private(_mark(*key), "")
            _known.add(key)

    await asyncio.to_thread(write)
