"""`--port`: the public routes and the dashboard on 127.0.0.1, behind the guard."""

from __future__ import annotations

import asyncio
import logging
import os
import socket
from collections.abc import Mapping
from contextlib import suppress

from starlette.types import ASGIApp
from uvicorn import Server

from deep_worker.config.paths import Home
from deep_worker.daemon.http.auth import Guard
from deep_worker.daemon.http.routing import Audience
from deep_worker.daemon.http.server import GRACE_SECONDS, make_server
from deep_worker.daemon.http.sign_in import SignIn
from deep_worker.daemon.http.visitors import Members
from deep_worker.errors import DeepWorkerError
from deep_worker.safety import secrets
from deep_worker.store import port as stored

logger = logging.getLogger(__name__)


class Port:
    def __init__(self, home: Home, apps: Mapping[Audience, ASGIApp], members: Members) -> None:
        self.number: int | None = None
        self.problem: str | None = None  # why the saved port is not open
        self.sign_in: SignIn | None = None
        self._home, self._apps, self._members = home, apps, members
        self._server: Server | None = None
        self._changing = asyncio.Lock()

    async def remember_token(self) -> None:
        """Mask the token before any agent works, also while the port is closed."""
        with suppress(OSError):  # `restore` reports it
            secrets.remember([await asyncio.to_thread(stored.read_token, self._home)])

    async def restore(self) -> None:
        """Listen as the last daemon did. A failure must not keep the agents down."""
        try:
            if saved := await asyncio.to_thread(stored.load, self._home):
                await self._move_to(saved, saved)
        except (DeepWorkerError, OSError) as error:
            self.problem = str(error)
            logger.error("%s", error)

    async def change(self, wanted: int | None) -> None:
        """Listen on another port, on any (0) or on none. After a failure, all is as it was."""
        async with self._changing:
            if wanted is None:
                await asyncio.to_thread(stored.save, self._home, None)
                self.close()
            elif self.number and wanted in (0, self.number):
                await asyncio.to_thread(stored.save, self._home, stored.Saved(self.number, not wanted))
            else:
                await self._move_to(stored.Saved(wanted, not wanted))
            self.problem = None

    def close(self) -> None:
        """Stop listening, and hang up on those who are connected."""
        if server := self._server:
            for listening in server.servers:
                listening.close()
            for connection in list(server.server_state.connections):
                connection.transport.abort()
        self._server = self.number = self.sign_in = None

    async def shut_down(self) -> None:
        """Close, and let the requests under way notice. One that the loop's end cancels is logged as an error."""
        requests = set(self._server.server_state.tasks) if self._server else set()
        self.close()
        if requests:
            await asyncio.wait(requests, timeout=GRACE_SECONDS)

    async def _move_to(self, wanted: stored.Saved, saved: stored.Saved | None = None) -> None:
        token = await asyncio.to_thread(stored.ensure_token, self._home)
        secrets.remember([token])
        listener = _bind(wanted)
        found = wanted._replace(number=listener.getsockname()[1])
        try:
            if found != saved:
                await asyncio.to_thread(stored.save, self._home, found)
        except BaseException:
            listener.close()
            raise
        self.close()
        sign_in = await asyncio.to_thread(SignIn, self._home, token)
        server = make_server(Guard(self._apps, token, sign_in, self._members))
        await server.startup([listener])
        self._server, self.number, self.sign_in = server, found.number, sign_in


def _bind(wanted: stored.Saved) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", wanted.number))
    except OSError as error:
        if wanted.any_free and wanted.number:
            return _bind(wanted._replace(number=0))
        raise DeepWorkerError(
            f"Cannot listen on 127.0.0.1:{wanted.number}: {os.strerror(error.errno or 0)}. "
            "Choose another port, or any free one with: deep-worker --port 0"
        ) from None
    # Connections inherit it. Otherwise each answer's body waits 40 ms for the acknowledgement of its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
