"""The program behind `dwcli mcp login` and `logout`, since the commands never load the tools themselves.

Its argument is the request as JSON. It prints JSON lines: an `open` with the page for the user, any `note`, and then
the `result` or an `error`. It reads a pasted address from stdin, and a client's secret from MCP_CLIENT_SECRET.
"""

from __future__ import annotations

import asyncio
import json
import os
import shlex
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.oauth import (
    Challenge,
    OAuthError,
    OAuthSteps,
    PendingAuthorization,
    PreRegistrationRequiredError,
    authorize_in_browser,
)

from deep_worker.errors import Refused
from deep_worker.safety.secrets import mask
from deep_worker.tools.mcp.config import load_servers
from deep_worker.tools.mcp.endpoint import signs_in
from deep_worker.tools.mcp.oauth import names_issuer_below, signer, user_auth
from deep_worker.tools.mcp.sign_ins import SignIn, read_all

WAIT_SECONDS = 600


def find(name: str, folder: Path, files: list[str], only_files: bool) -> tuple[SignIn, Mapping[str, str]]:
    """Look in the files, and among the servers that asked an agent for sign-in or were signed in to.

    Returns the server's record, and the "oauth" of its entry.
    """
    known = [] if only_files else [record for record in read_all(folder) if record.get("name") == name]
    if server := next((s for s in load_servers(files, os.environ, os.getcwd()) if s.name == name), None):
        if server.problem:
            raise Refused(f"Cannot use {name}. {server.problem}")
        if not signs_in(server):
            why = 'has a token in its "headers" or "url"; remove that first' if server.url else "is a local program"
            raise Refused(f"There is no sign-in for {name}, which {why}.")
        for other in (record["url"] for record in known if record["url"] != server.url and "challenge" in record):
            _say(note=f"Another {name}, at {_origin(other)}, has asked for sign-in. For it, give --mcp-config FILE.")
        return SignIn(folder, server.url), server.oauth
    if not known:
        raise Refused(f"There is no MCP server {name[:100]!r} here. See `dwcli mcp list`, or give --mcp-config FILE.")
    if len(known) > 1:
        hosts = " and ".join(sorted(_origin(record["url"]) for record in known))
        raise Refused(f"Several servers are named {name}, at {hosts}. Choose one with --mcp-config FILE.")
    return SignIn(folder, known[0]["url"]), {}


def choose_client(options: dict[str, Any], entry: Mapping[str, str], stored: dict[str, Any]) -> dict[str, Any]:
    """With no options, the last login is repeated, unless the server's entry now names another client."""
    defaults: dict[str, Any] = {"client_id": entry["clientId"]} if "clientId" in entry else {}
    if port := entry.get("callbackPort"):
        if not (port.isdecimal() and 0 < int(port) < 65536):
            raise Refused('Correct the server\'s "callbackPort": it must be a port from 1 to 65535.')
        defaults["callback_port"] = int(port)
    if "scopes" in entry:
        defaults["scopes"] = entry["scopes"].split()
    if not options and entry.get("clientId") in (None, stored.get("client_id")):
        return stored | defaults
    return defaults | options


async def log_in(name: str, sign_in: SignIn, client: dict[str, Any], env: Mapping[str, str]) -> dict[str, Any]:
    try:
        return await _log_in(name, sign_in, client, env)
    except OAuthError as error:
        origin = _origin(sign_in.url)
        if error.reason != "issuer_mismatch" or "issuer" in client or not await names_issuer_below(origin, env):
            raise
    # Servers of the 2025-03-26 revision do that. The issuer is pinned to the server's own origin, so no other gains.
    return await _log_in(name, sign_in, client | {"issuer": origin, "issuer_has_path": True}, env)


async def _log_in(name: str, sign_in: SignIn, client: dict[str, Any], env: Mapping[str, str]) -> dict[str, Any]:
    """The client replaces the stored one only once it has worked."""
    record = sign_in.read()
    if "private_key" in client:
        try:
            await signer(client["client_id"], client["private_key"])("check")
        except (OSError, ValueError, TypeError):
            raise Refused(f"Cannot read {client['private_key']} as a PEM private key with no passphrase.") from None
    if "client_id" in client and "issuer" not in client:
        client["issuer"] = await _issuer(sign_in, client, env)
    auth = user_auth(sign_in, client, env, browser := _Browser())
    if client.get("client_credentials"):
        await auth.refresh()
    else:
        asked = record.get("challenge")
        challenge = Challenge(server_url=sign_in.url, params=asked) if asked else None
        await authorize_in_browser(auth, challenge, open_url=browser.show, timeout=WAIT_SECONDS)
    with sign_in.editing() as record:
        record.pop("challenge", None)
        record.update(name=name, client=client, login=time.time())
    return {"scopes": (await auth.status()).scopes}


async def log_out(sign_in: SignIn, env: Mapping[str, str]) -> dict[str, Any]:
    auth = user_auth(sign_in, sign_in.read().get("client", {}), env)
    signed_in, revoked = await auth.get_tokens() is not None, False
    if signed_in:
        with suppress(OAuthError):  # they are removed here, whatever the server says
            revoked = await auth.delete_tokens()
    with sign_in.editing() as record:
        record.clear()
    return {"was_signed_in": signed_in, "revoked": revoked}


async def _issuer(sign_in: SignIn, client: Mapping[str, Any], env: Mapping[str, str]) -> str:
    """A server could name any host as its issuer, so a secret goes to another host only on the user's word."""
    issuer = (await user_auth(sign_in, {}, env).discover()).authorization_server.issuer
    if client.keys() & {"client_secret", "private_key"} and _origin(issuer) != _origin(sign_in.url):
        raise Refused(
            "The server wants your client's credentials sent to another address. "
            f"If your client is registered there, add: --issuer {shlex.quote(issuer)}"
        )
    return issuer


class _Browser(OAuthSteps):
    """Shows the real page rather than the SDK's loopback link to it, so that a browser elsewhere can open it."""

    async def start_authorization(self, *args: Any, **params: str | None) -> PendingAuthorization:
        self._pending = await super().start_authorization(*args, **params)
        return self._pending

    async def show(self, _loopback_link: str) -> None:
        _say(open=self._pending.url, server=_origin(self._pending.discovery.resource))
        threading.Thread(target=self._take_pasted, daemon=True).start()

    def _take_pasted(self) -> None:
        """Do for a browser on another machine what it could not: bring its answer to our port."""
        with suppress(OSError), open(0, "rb", buffering=0, closefd=False) as lines:
            for line in lines:
                query = line.decode(errors="replace").strip().strip("'\"<>").partition("?")[2]
                with suppress(httpx2.HTTPError, httpx2.InvalidURL):
                    if httpx2.get(f"{self._pending.redirect_uri}?{query}", trust_env=False).is_success:
                        return
                if line.strip():
                    _say(note=f"That is not this sign-in's answer, which starts with {self._pending.redirect_uri}?")


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _say(**message: object) -> None:
    print(json.dumps(message), flush=True)


def _explain(error: Exception) -> str:
    if isinstance(error, PreRegistrationRequiredError):
        return (
            f"{error.issuer} takes only clients that are registered with it. Register one with the redirect address "
            "http://localhost:PORT/callback, and add: --client-id ID --callback-port PORT"
        )
    if not isinstance(error, OAuthError):
        return str(error)
    if error.reason == "insecure_server_url":
        return 'Sign-in needs an https:// address, except on this machine. Correct the server\'s "url".'
    words = str(error).partition(". To ")[0]  # the rest names settings of the SDK
    detail = error.description or error.__cause__
    return f"The sign-in failed: {words}{f' ({str(detail)[:300]})' if detail else ''}."


def main(request: dict[str, Any]) -> None:
    name, options = request["name"], request["options"]
    if "client_id" in options and (secret := os.environ.get("MCP_CLIENT_SECRET", "").strip()):
        options["client_secret"] = secret
    try:
        sign_in, entry = find(name, Path(request["folder"]), request["files"], request["only_files"])
        if request["login"]:
            client = choose_client(options, entry, sign_in.read().get("client", {}))
            work = log_in(name, sign_in, client, os.environ)
        else:
            work = log_out(sign_in, os.environ)
        _say(result={"name": name, "server": _origin(sign_in.url), **asyncio.run(work)})
    except (Refused, OAuthError, OSError, ValueError) as error:
        _say(error=mask(_explain(error)))


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(json.loads(sys.argv[1]))
