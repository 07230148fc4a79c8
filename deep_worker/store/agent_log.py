"""`agent.log` lists what an agent did, as JSON lines. It is only for diagnosis, so it is written in the background."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import time
from pathlib import Path
from typing import Any

from deep_worker.config.paths import iso, private_opener
from deep_worker.safety.secrets import mask

MAX_BYTES = 5_000_000  # a larger file is renamed to agent.log.1, replacing the previous one
_DELAY_SECONDS = 0.25
_BUSY_DELAY_SECONDS = 1.0  # the least time between two writes, so that a busy agent does not make one for every step
_dumps = json.JSONEncoder(separators=(",", ":")).encode


class AgentLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._pending: list[tuple[float, str, dict[str, Any]]] = []
        self._flusher: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()
        self._next_write = 0.0

    def write(self, event: str, **fields: Any) -> None:
        self._pending.append((time.time(), event, fields))
        self._flusher = self._flusher or asyncio.create_task(self._flush_later())

    async def flush(self) -> None:
        if self._flusher:
            self._flusher.cancel()
            self._flusher = None
        async with self._writing:
            records, self._pending = self._pending, []
            if records:
                await asyncio.to_thread(self._append, records)

    async def _flush_later(self) -> None:
        await asyncio.sleep(max(_DELAY_SECONDS, self._next_write - time.monotonic()))
        self._flusher, self._next_write = None, time.monotonic() + _BUSY_DELAY_SECONDS
        await self.flush()

    def _append(self, records: list[tuple[float, str, dict[str, Any]]]) -> None:
        lines = [_dumps({"time": iso(at), "event": event, **fields}) + "\n" for at, event, fields in records]
        try:
            with open(self._path, "a", encoding="utf-8", opener=private_opener) as file:
                file.write(mask("".join(lines)))
                full = file.tell() > MAX_BYTES
            if full:
                os.replace(self._path, f"{self._path}.1")
                self._path.touch(mode=0o600)
        except OSError as error:
            logging.getLogger(__name__).warning("Cannot write %s: %s", self._path, error)
