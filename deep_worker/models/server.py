"""Asking a provider's server, within limits of time and size."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from deep_worker.config.file import Env
from deep_worker.config.proxy import proxy_for
from deep_worker.errors import DeepWorkerError, Refused

if TYPE_CHECKING:
    import httpx

TIMEOUT_SECONDS = 10.0  # for all the requests of one list
MAX_BYTES = 16_000_000


class NoAnswer(DeepWorkerError):
    """The server cannot be reached, or its answer is of no use."""


class KeyRejected(NoAnswer):
    """The server wants another key."""


class Server:
    def __init__(self, client: httpx.Client, provider: str, base_url: str, key: str | None) -> None:
        self.provider, self._client = provider, client
        self._base = base_url.rstrip("/").removesuffix("/chat/completions")
        if provider in ("anthropic", "ollama"):
            self._base = self._base.removesuffix("/v1")
        self._shown = re.sub(r"(?<=://)[^/]*@", "", base_url)
        self._deadline = time.monotonic() + TIMEOUT_SECONDS
        if key and not re.fullmatch(r"[!-~]+", key):
            raise KeyRejected("A key is one word of ASCII characters.")
        self._headers = {"authorization": f"Bearer {key}"} if key else {}
        if provider == "anthropic":
            self._headers = {"x-api-key": key or "", "anthropic-version": "2023-06-01"}

    def ask(self, path: str, query: dict[str, str] | None = None, post: Any = None) -> dict[str, Any]:
        """The JSON object at `path`. No error quotes the server, whose words may hold the key."""
        import httpx

        raw, method, url = bytearray(), "GET" if post is None else "POST", self._base + path
        try:
            with self._client.stream(
                method, url, params=query, json=post, headers=self._headers, timeout=self._time_left()
            ) as response:
                # A 403 does not count: a key may be allowed to chat, yet not to list.
                if response.status_code == 401:
                    raise KeyRejected(f"{self.provider} does not accept the key.")
                if response.status_code != 200:
                    raise self.failure(f"answered HTTP {response.status_code}")
                for chunk in response.iter_bytes():
                    raw += chunk
                    self._time_left()
                    if len(raw) > MAX_BYTES:
                        raise self.failure(f"sent more than {MAX_BYTES // 10**6} MB")
            found = json.loads(raw)
        except httpx.TimeoutException:
            raise self.failure(f"took more than {TIMEOUT_SECONDS:g} s") from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise self.failure(f"cannot be reached ({error})") from None
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, dict):
            raise self.failure("does not answer as a model server does")
        return found

    def failure(self, what: str) -> NoAnswer:
        return NoAnswer(f"{self._shown} {what}.")

    def _time_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise self.failure(f"took more than {TIMEOUT_SECONDS:g} s")
        return left


@contextmanager
def connect(provider: str, base_url: str, key: str | None, env: Env) -> Iterator[Server]:
    import ssl

    import certifi
    import httpx

    tls = ssl.create_default_context()
    tls.load_verify_locations(certifi.where())  # some Python builds come with no roots
    try:
        proxy = proxy_for(base_url, env)
    except Refused as error:
        raise NoAnswer(str(error)) from None
    with httpx.Client(verify=tls, trust_env=False, proxy=proxy) as client:
        yield Server(client, provider, base_url, key)


def verify_key(provider: str, base_url: str, key: str | None, env: Env = os.environ) -> None:
    """Returns if the server takes the key, at no cost. Raises KeyRejected, or NoAnswer if it does not say."""
    # OpenRouter lists its models to anyone.
    path = {"anthropic": "/v1/models", "ollama": "/v1/models", "openrouter": "/key"}.get(provider, "/models")
    with connect(provider, base_url, key, env) as server:
        server.ask(path)
