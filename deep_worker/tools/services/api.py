"""The HTTP layer of every service: time-outs, retries, a size cap, and errors that a model can act on."""

from __future__ import annotations

import asyncio
import json
import random
import re
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from deep_worker.config.file import Env, variable
from deep_worker.errors import Refused
from deep_worker.log.entries import clean_text
from deep_worker.net import Close, client_options, shared
from deep_worker.safety.secrets import MASK
from deep_worker.tools.base import ToolError

if TYPE_CHECKING:
    import httpx

MAX_BYTES = 20_000_000
ATTEMPTS = 3
FIRST_DELAY, LONGEST_DELAY = 0.5, 20.0  # seconds; a longer Retry-After is reported, not waited for
_PASSING = (408, 429, 500, 502, 503, 504, 524, 529)

caller_env: ContextVar[Env] = ContextVar("caller_env")  # of the agent whose call this is; agents share the tools


@dataclass(slots=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    data: Any  # the body as JSON data, or as text if it is none


@dataclass(slots=True)
class Fault:
    """What a service said went wrong, in its own words."""

    said: str
    kind: str = ""  # "key", "quota" or "passing", if the status alone would tell wrongly


@dataclass
class Api:
    service: str
    base_url: str
    key: str | None
    # Finds the fault in an answer of any status, 200 included. None leaves it to the status.
    fault_in: Callable[[Answer], Fault | None]
    headers: dict[str, str] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)

    async def get(self, path: str, params: Mapping[str, Any], timeout: float = 30) -> Answer:
        return await self._call("GET", path, params, None, timeout, ATTEMPTS)

    async def post(self, path: str, body: Mapping[str, Any], timeout: float = 60, attempts: int = ATTEMPTS) -> Answer:
        return await self._call("POST", path, {}, _given(body), timeout, attempts)

    async def _call(
        self, method: str, path: str, params: Mapping[str, Any], body: Any, timeout: float, attempts: int
    ) -> Answer:
        for attempt in range(1, attempts + 1):
            answer = await self._send(method, path, params, body, timeout)
            fault = Fault(answer, "passing") if isinstance(answer, str) else self._judge(answer)
            if not fault:
                assert isinstance(answer, Answer)
                return answer
            wait = None if isinstance(answer, str) else _retry_after(answer)
            if fault.kind != "passing" or attempt == attempts or (wait or 0) > LONGEST_DELAY:
                break
            await asyncio.sleep(FIRST_DELAY * 2 ** (attempt - 1) * random.uniform(0.75, 1) if wait is None else wait)
        assert fault
        raise ToolError(self._explain(fault, None if isinstance(answer, str) else answer.status, wait))

    async def _send(self, method: str, path: str, params: Mapping[str, Any], body: Any, timeout: float) -> Answer | str:
        """The answer, or why the connection failed."""
        try:
            client = await shared(build_client, self.base_url, caller_env.get({}))
        except Refused as error:
            raise ToolError(f"{error} Tell the user.") from None
        import httpx

        query = self.params | _given(params)
        try:
            async with (
                asyncio.timeout(timeout),
                client.stream(method, self.base_url + path, params=query, json=body, headers=self.headers) as response,
            ):
                raw = bytearray()
                async for chunk in response.aiter_bytes():
                    raw += chunk
                    if len(raw) > MAX_BYTES:
                        raise ToolError(f"{self.service} sent over {MAX_BYTES // 10**6} MB. Ask for less.")
        except TimeoutError:  # not repeated: it may have been paid for, and the next would take as long
            raise ToolError(f"{self.service} did not answer in {timeout:g} s. Ask for less, or try later.") from None
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, UnicodeError):
            raise ToolError(f"The key or the base URL of {self.service} is malformed. Tell the user.") from None
        except (httpx.HTTPError, OSError) as error:
            return f"the connection failed ({str(error) or type(error).__name__})"
        return Answer(response.status_code, response.headers, await asyncio.to_thread(_parse, raw))

    def _judge(self, answer: Answer) -> Fault | None:
        fault = self.fault_in(answer)
        if not fault and not 200 <= answer.status < 300:
            fault = Fault(answer.data if isinstance(answer.data, str) else json.dumps(answer.data))
        if fault and not fault.kind:
            fault.kind = "passing" if answer.status in _PASSING else {401: "key", 402: "quota"}.get(answer.status, "")
        return fault

    def _explain(self, fault: Fault, status: int | None, wait: float | None) -> str:
        said = fault.said
        for spelling in (self.key, quote(self.key, safe="")) if self.key else ():
            said = said.replace(spelling, MASK)
        remedy = {
            "key": f"The user must set a valid key: `dwcli config set apiKeys.{self.service} KEY`, "
            f"or {variable(self.service, 'API_KEY')}.",
            "quota": f"The quota or plan at {self.service} does not cover this. Do not retry; tell the user.",
            "passing": f"Try again in {wait:.0f} s." if wait else "Try again later.",
        }.get(fault.kind, "")
        said = " ".join(clean_text(said[:500]).split()).rstrip(".") or "no reason given"
        return f"{self.service} failed{f' ({status})' if status and status != 200 else ''}: {said}. {remedy}".rstrip()


def build_client(proxy: str | None) -> tuple[httpx.AsyncClient, Close]:
    import httpx

    client = httpx.AsyncClient(proxy=proxy, **client_options(httpx))
    return client, client.aclose


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _parse(raw: bytearray) -> Any:
    try:
        return json.loads(raw)
    except (ValueError, RecursionError):
        return raw.decode(errors="replace")


def _retry_after(answer: Answer) -> float | None:
    value = answer.headers.get("retry-after", "")
    return float(value) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", value) else None
