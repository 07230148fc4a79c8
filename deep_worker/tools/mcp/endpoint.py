"""A server as it is started or reached, and the log of its stderr. This module does not import the slow SDK."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TextIO
from urllib.parse import urlsplit

from deep_worker.config.paths import make_private_dir, private_opener
from deep_worker.tools.mcp.config import ServerConfig
from deep_worker.tools.mcp.sign_ins import SignIn

MAX_LOG_BYTES = 1_000_000  # for the file, and for the one older copy that is kept
_CHUNK = 1 << 16
_TAIL = 1000


class Endpoint(NamedTuple):
    server: ServerConfig
    env: Mapping[str, str]
    cwd: str
    tag: str  # marks its processes
    stderr: StderrLog
    sign_in: SignIn | None = None


def signs_in(server: ServerConfig) -> bool:
    """Say whether OAuth applies. Credentials that the user wrote into the file win over it."""
    own = "authorization" in map(str.lower, server.headers) or "@" in urlsplit(server.url).netloc
    return bool(server.url) and not own


class SessionExpired(Exception):
    """The server has forgotten our session, and refused a call without running it."""


class StderrLog:
    def __init__(self, file: Path, mask: Callable[[str], str]) -> None:
        self.file, self._mask = file, mask
        self._last = b""
        self._line = b""  # held back, so that no secret or character is split

    @property
    def tail(self) -> str:
        return self._mask(self._last.decode(errors="replace")).strip()[-_TAIL:]

    @contextmanager
    def pipe(self) -> Iterator[TextIO]:
        loop = asyncio.get_running_loop()
        self._last = b""
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        loop.add_reader(reader, self._read, reader)
        try:
            with open(writer, "w") as end:
                yield end
                self._read(reader)
        finally:
            loop.remove_reader(reader)
            os.close(reader)
            self._save(self._line)
            self._line = b""

    def _read(self, reader: int) -> None:
        with suppress(BlockingIOError):
            data = os.read(reader, _CHUNK)
            self._last = (self._last + data)[-8 * _TAIL :]
            data = self._line + data
            cut = data.rfind(b"\n") + 1 if len(data) < 2 * _CHUNK else len(data)
            self._line = data[cut:]
            self._save(data[:cut])

    def _save(self, data: bytes) -> None:
        if not data:
            return
        data = self._mask(data.decode(errors="replace")).encode()
        with suppress(OSError):  # a full disk must not stop the server
            make_private_dir(self.file.parent)
            if self.file.exists() and self.file.stat().st_size + len(data) > MAX_LOG_BYTES:
                self.file.replace(f"{self.file}.1")
            with open(self.file, "ab", opener=private_opener) as opened:
                opened.write(data)
