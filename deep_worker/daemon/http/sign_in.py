"""How a browser signs in and out: a code that works once, or a member's token, is traded for a session."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from deep_worker.config.paths import Home
from deep_worker.store import sessions as stored
from deep_worker.store.sessions import Grant, digest

CODE_SECONDS = 600
SESSION_SECONDS = 7 * 86400
MAX_SESSIONS = 50  # of one member; a further one ends the oldest
LOCAL_USER = ""  # the owner of the sessions that `dwcli web` gives out: whoever runs the daemon


@dataclass(slots=True)
class Session:
    id: str  # the hash of its token
    owner: str  # LOCAL_USER, or the hash of a member's token
    until: float
    ended: asyncio.Event = field(default_factory=asyncio.Event)  # its open streams close on this


class SignIn:
    """Sessions outlast the daemon, and all end with the port's token. Making one of these reads a file.

    Codes and sessions are looked up by their hashes, so that the time of a look-up gives nothing away.
    """

    def __init__(self, home: Home, token: str, clock: Callable[[], float] = time.time) -> None:
        self._home, self._token, self._clock = home, token, clock
        self._codes: dict[str, Grant] = {}
        self._sessions = {id: Session(id, *grant) for id, grant in stored.load(home, token).items()}
        self._saving = asyncio.Lock()

    def new_code(self, owner: str = LOCAL_USER) -> str:
        code, now = secrets.token_urlsafe(24), self._clock()
        self._codes = {known: grant for known, grant in self._codes.items() if grant.until > now}
        self._codes[digest(code)] = Grant(owner, now + CODE_SECONDS)
        return code

    async def trade(self, code: str) -> str | None:
        """Return a session's token for the code, unless the code is unknown, used or old."""
        grant = self._codes.pop(digest(code), None)
        if not grant or grant.until <= self._clock():
            return None
        return await self.begin(grant.owner)

    async def begin(self, owner: str) -> str:
        """Return the token of a new session."""
        theirs = [session for session in self._sessions.values() if session.owner == owner != LOCAL_USER]
        if len(theirs) >= MAX_SESSIONS:
            self._sessions.pop(theirs[0].id).ended.set()
        id = digest(token := secrets.token_urlsafe(32))
        self._sessions[id] = Session(id, owner, self._clock() + SESSION_SECONDS)
        await self._save()
        return token

    def session(self, token: str) -> Session | None:
        found = self._sessions.get(digest(token))
        return found if found and found.until > self._clock() else None

    async def end(self, which: Callable[[Session], bool]) -> None:
        """End these sessions for good, and close their streams."""
        if ending := list(filter(which, self._sessions.values())):
            for session in ending:
                self._sessions.pop(session.id).ended.set()
            await self._save()

    async def _save(self) -> None:
        async with self._saving:
            now = self._clock()
            valid = {id: Grant(one.owner, one.until) for id, one in self._sessions.items() if one.until > now}
            await asyncio.to_thread(stored.save, self._home, self._token, valid)
