"""Who may speak over TCP, which any local user and any web page in a browser can reach."""

from __future__ import annotations

import hmac
import re
from collections.abc import Mapping

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from deep_worker.daemon.http.routing import Audience, answer
from deep_worker.daemon.http.sign_in import SignIn
from deep_worker.daemon.http.visitors import OWNER, Members

# DNS rebinding shows in the host name. Any port is taken, so that an SSH tunnel works.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]{1,5})?")


class Guard:
    """ASGI middleware. A refused request reaches no route, and its body is never read."""

    def __init__(self, apps: Mapping[Audience, ASGIApp], token: str, sign_in: SignIn, members: Members) -> None:
        self._apps, self._token, self._sign_in, self._members = apps, token.encode(), sign_in, members

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._choose(scope)(scope, receive, send)

    def _choose(self, scope: Scope) -> ASGIApp:
        method, path, headers = scope["method"], scope["path"], Headers(scope=scope)
        host = ",".join(headers.getlist("host")).lower()
        if not _LOOPBACK.fullmatch(host):
            return _refuse(403, "The Host header must name 127.0.0.1 or localhost.")
        if any(origin.lower() != f"http://{host}" for origin in headers.getlist("origin")):
            return _refuse(403, "Requests from another origin are refused.")
        app = self._apps[Audience.ANYONE] if path == "/" or path.startswith("/web/") else self._signed_in(scope)
        if not app:
            remedy = "Send `Authorization: Bearer TOKEN`, with a member's token or the state folder's .run/token."
            cause = "That token is wrong or has ended, as when a member is removed. " * ("authorization" in headers)
            refusal = _refuse(401, cause + remedy)
            refusal.headers["www-authenticate"] = "Bearer"
            return refusal
        media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        if method not in ("GET", "HEAD") and media_type != "application/json":
            return _refuse(415, "Send `Content-Type: application/json`, also when there is no body.")
        return app

    def _signed_in(self, scope: Scope) -> ASGIApp | None:
        """Return what the caller may reach. Who that is goes in the scope, for `visitor_of`."""
        # No cookie is used, since a browser would send it to every other port of 127.0.0.1 too.
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        given = given.strip()
        if session := self._sign_in.session(given):
            visitor = self._members.with_session(session)
        else:
            visitor = OWNER if hmac.compare_digest(given.encode(), self._token) else self._members.with_token(given)
        scope["user"] = visitor
        return self._apps[Audience.DASHBOARD if session else Audience.PROGRAMS] if visitor else None


def _refuse(status: int, reason: str) -> Response:
    return answer({"error": reason}, status)
