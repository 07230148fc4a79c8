"""The SDK's OAuth client on our store. It sends and refreshes tokens, and never asks the user: `login.py` does."""

from __future__ import annotations

import asyncio
import shlex
import ssl
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.auth.extensions.client_credentials import SignedJWTParameters
from mcp.client.oauth import (
    AssertionProvider,
    AuthorizationRequiredError,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    RegisteredClient,
    ServerSettings,
    StoreKey,
    UserAuth,
    client_credentials,
)

from deep_worker.config.proxy import proxy_for
from deep_worker.errors import Refused
from deep_worker.tools.mcp.config import ServerConfig
from deep_worker.tools.mcp.sign_ins import SignIn


class SignInError(OAuthError, Refused):
    """As an `OAuthError`, it fails one request and leaves the connection open."""


class StoredAuth(httpx2.Auth):
    """Reads the store for each request, so that a login, a logout or another agent's refresh holds at once."""

    def __init__(self, server: ServerConfig, sign_in: SignIn, env: Mapping[str, str]) -> None:
        self._name, self._sign_in, self._env = server.name, sign_in, env
        self._need = 'sign-in, or another key in "headers"' if server.headers else "sign-in"

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        record = await asyncio.to_thread(self._sign_in.read)
        auth = user_auth(self._sign_in, record.get("client", {}), self._env)
        command = f"dwcli mcp login {shlex.quote(self._name)}"
        try:
            async with aclosing(auth.async_auth_flow(request)) as flow:
                with suppress(StopAsyncIteration):
                    request = await anext(flow)
                    while True:
                        request = await flow.asend((yield request))
        except AuthorizationRequiredError as error:
            with suppress(OSError):
                await asyncio.to_thread(self._note, error)
            status = f" (HTTP {error.response.status_code})" if error.response else ""
            need = "more permissions" if error.reason == "insufficient_scope" else self._need
            raise SignInError(f"It needs {need}{status}. Run: {command}") from None
        except OAuthUnavailableError as error:
            raise SignInError(f"Its sign-in cannot be renewed just now, and is kept: {error}.") from None
        except OAuthError as error:
            raise SignInError(f"Its sign-in does not work: {error}. Run: {command}") from None

    def _note(self, error: AuthorizationRequiredError) -> None:
        """Leave word for the login of which server has this name, and of the scopes that it asked for."""
        with self._sign_in.editing() as record:
            record["name"] = self._name
            record["challenge"] = error.challenge.params if error.challenge else record.get("challenge", {})


def user_auth(
    sign_in: SignIn, client: Mapping[str, Any], env: Mapping[str, str], steps: OAuthSteps | None = None
) -> UserAuth:
    """`client` holds the options of `dwcli mcp login`."""
    app = OAuthApp(
        "deep-worker",
        store=_Store(sign_in),
        client_metadata_url=client.get("client_metadata_url"),
        server_settings={sign_in.url: _settings(client)},
        steps=steps,
        http_client_factory=lambda: httpx2.AsyncClient(transport=_Transport(env), trust_env=False),
    )
    return app.auth(sign_in.url, user_id="local")


async def names_issuer_below(origin: str, env: Mapping[str, str]) -> bool:
    """Tell whether the metadata at this origin's root names an issuer on the same origin, but with a path."""
    async with httpx2.AsyncClient(transport=_Transport(env), trust_env=False) as http:
        with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError):
            issuer = (await http.get(f"{origin}/.well-known/oauth-authorization-server")).json()["issuer"]
            return str(issuer).rstrip("/").startswith(f"{origin}/")
    return False


def trusted_certificates(env: Mapping[str, str]) -> ssl.SSLContext | bool:
    file, folder = env.get("SSL_CERT_FILE") or None, env.get("SSL_CERT_DIR") or None
    return ssl.create_default_context(cafile=file, capath=folder) if file or folder else True


def _settings(client: Mapping[str, Any]) -> ServerSettings:
    registered = None
    if client_id := client.get("client_id"):
        registered = RegisteredClient(
            issuer=client["issuer"],
            client_id=client_id,
            client_secret=client.get("client_secret"),
            assertion_provider=signer(client_id, client["private_key"]) if "private_key" in client else None,
        )
    port, unattended = client.get("callback_port"), client.get("client_credentials")
    return ServerSettings(
        client=registered,
        issuer=client.get("issuer"),
        skip_issuer_metadata_validation=bool(client.get("issuer_has_path")),
        grant=client_credentials if unattended else None,
        scopes=client.get("scopes", [] if unattended else None),
        redirect_uri=f"http://localhost:{port}/callback" if port else None,  # as Claude Code's clients register it
        allow_fixed_redirect_uri=bool(port),
    )


def signer(client_id: str, key_file: str) -> AssertionProvider:
    async def sign(audience: str) -> str:
        from cryptography.hazmat.primitives.asymmetric import ec, rsa
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        pem = await asyncio.to_thread(Path(key_file).read_text)
        key = load_pem_private_key(pem.encode(), None)
        algorithm = "RS256" if isinstance(key, rsa.RSAPrivateKey) else "EdDSA"
        if isinstance(key, ec.EllipticCurvePrivateKey):
            algorithm = {384: "ES384", 521: "ES512"}.get(key.key_size, "ES256")
        claims = SignedJWTParameters(issuer=client_id, subject=client_id, signing_key=pem, signing_algorithm=algorithm)
        return await claims.create_assertion_provider()(audience)

    return sign


class _Store:
    """The SDK builds its lock around a refresh on `compare_and_set`, so a refresh token is spent only once."""

    def __init__(self, sign_in: SignIn) -> None:
        self._sign_in = sign_in

    async def get(self, key: StoreKey, /) -> str | None:
        return _live(await asyncio.to_thread(self._sign_in.read)).get(str(key), {}).get("value")

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        return await asyncio.to_thread(self._swap, str(key), expected, value, ttl)

    def _swap(self, key: str, expected: str | None, value: str | None, ttl: int | None) -> bool:
        with self._sign_in.editing() as record:
            values = _live(record)
            if values.pop(key, {}).get("value") != expected:
                return False
            if value is not None:
                values[key] = {"value": value} | ({} if ttl is None else {"until": time.time() + ttl})
            record["values"] = values
            return True


def _live(record: dict[str, Any]) -> dict[str, dict[str, str | Any]]:
    now = time.time()
    return {key: entry for key, entry in record.get("values", {}).items() if entry.get("until", now) >= now}


class _Transport(httpx2.AsyncBaseTransport):
    """Chooses the proxy by the request, since the authorization server is often on another network than the server."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._opened: list[httpx2.AsyncHTTPTransport] = []

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        self._opened.append(transport := await asyncio.to_thread(self._open, str(request.url)))
        return await transport.handle_async_request(request)

    def _open(self, url: str) -> httpx2.AsyncHTTPTransport:
        verify = trusted_certificates(self._env)
        return httpx2.AsyncHTTPTransport(verify=verify, proxy=proxy_for(url, self._env), trust_env=False)

    async def aclose(self) -> None:
        for transport in self._opened:
            await transport.aclose()
