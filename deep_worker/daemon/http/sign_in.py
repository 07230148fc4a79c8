"""How a browser signs in: a code that works once, traded for a session."""

from __future__ import annotations

import hashlib
import hmac
import secrets
import time
from collections.abc import Callable

CODE_SECONDS = 600
SESSION_SECONDS = 7 * 86400


class SignIn:
    """A session is its expiry, signed with the port's token. So it outlasts the daemon, and ends with the token."""

    def __init__(self, token: str, clock: Callable[[], float] = time.time) -> None:
        self._key, self._clock = token.encode(), clock
        self._codes: dict[str, float] = {}  # by signature, so that the time of a look-up gives nothing away

    def new_code(self) -> str:
        code, now = secrets.token_urlsafe(24), self._clock()
        self._codes = {known: until for known, until in self._codes.items() if until > now}
        self._codes[self._sign(f"code {code}")] = now + CODE_SECONDS
        return code

    def trade(self, code: str) -> str | None:
        """Return a session for the code, unless the code is unknown, used or old."""
        if self._codes.pop(self._sign(f"code {code}"), 0) <= self._clock():
            return None
        until = int(self._clock() + SESSION_SECONDS)
        return f"{until}.{self._sign(f'session {until}')}"

    def is_session(self, given: str) -> bool:
        until, _, signature = given.partition(".")
        return hmac.compare_digest(signature.encode(), self._sign(f"session {until}").encode()) and (
            int(until) > self._clock()
        )

    def _sign(self, text: str) -> str:
        return hmac.new(self._key, text.encode(errors="replace"), hashlib.sha256).hexdigest()
