"""The client for the routes of a provider's server that describe its models."""

from __future__ import annotations

import asyncio
import os
import re
from typing import Any

from deep_worker import net
from deep_worker.config.file import Env
from deep_worker.config.providers import PROVIDERS
from deep_worker.errors import DeepWorkerError, Refused

TIMEOUT_SECONDS = 10.0
MAX_BYTES = 16_000_000
WRONG_KEY = re.compile("(?i)api key not valid|pass a valid api key|incorrect api key")  # a 400 from Gemini and xAI


class NoAnswer(DeepWorkerError):
    """The server cannot be reached, or its answer cannot be used."""


class KeyRejected(NoAnswer):
    """The server does not accept the API key."""


class ModelServer:
    """All the requests of one instance share one deadline, which starts with the first of them."""

    def __init__(self, provider: str, base_url: str, key: str | None, env: Env, seconds: float = TIMEOUT_SECONDS):
        self.row, self._base_url, self._key, self._env = PROVIDERS[provider], base_url, key, env
        self._seconds, self._deadline = seconds, 0.0

    async def ask(self, path: str, *, at_root: bool = False, **request: Any) -> dict[str, Any]:
        """Return the JSON object at `path`. No error quotes the server, whose words may contain the key.

        A path `at_root` lies outside the base URL. It may belong to another service, so a GET there carries no key.
        """
        if self._key and not re.fullmatch(r"[!-~]+", self._key):
            raise KeyRejected("A key must be one word of ASCII characters.")
        method, base = "POST" if "json" in request else "GET", self.row.api_url(self._base_url)
        url = (base.removesuffix("/v1") if at_root else base) + path
        headers = {} if at_root and method == "GET" else self.row.headers(self._key)
        try:
            client = net.client_for(url, self._env)
            self._deadline = self._deadline or asyncio.get_running_loop().time() + self._seconds
            async with asyncio.timeout_at(self._deadline):
                answer = await client.ask(method, url, MAX_BYTES, headers=headers, **request)
        except Refused as error:
            raise NoAnswer(str(error)) from None
        except TimeoutError:
            raise self.failure(f"took more than {self._seconds:g} s") from None
        except net.RequestFailed as error:
            raise self.failure(str(error) if error.kind == "too_large" else f"cannot be reached ({error})") from None
        # A 403 is no rejection, since a key may be allowed to chat but not to list models.
        if answer.status == 401 or (answer.status == 400 and WRONG_KEY.search(str(answer.data))):
            raise KeyRejected(f"{self.row.name} does not accept the key.")
        if answer.status != 200:
            raise self.failure(f"answered HTTP {answer.status}")
        if not isinstance(answer.data, dict):
            raise self.failure("does not answer like a model server")
        return answer.data

    def failure(self, what: str) -> NoAnswer:
        return NoAnswer(f"{re.sub(r'(?<=://)[^/]*@', '', self._base_url)} {what}.")


def verify_key(provider: str, base_url: str, key: str | None, env: Env = os.environ) -> None:
    """Check a key with a free request, and block meanwhile. Raises KeyRejected, or NoAnswer if that is unclear."""
    net.run_blocking(ModelServer(provider, base_url, key, env).ask(PROVIDERS[provider].key_check_path or "/models"))
