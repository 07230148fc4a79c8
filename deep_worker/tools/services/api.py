"""Every service builds its tools on this module, which adds time-outs, retries and errors that a model can act on."""

from __future__ import annotations

import asyncio
import json
import random
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote

from deep_worker.config.file import Env, variable
from deep_worker.errors import Refused
from deep_worker.net import Answer, RequestFailed, client_for, retry_after
from deep_worker.safety.secrets import MASK
from deep_worker.tools.base import CallContext, Output, Tool, ToolError
from deep_worker.tools.metering import Unanswered
from deep_worker.tools.typed import Arguments, TypedTool

A = TypeVar("A", bound=Arguments)
Run = Callable[[A, CallContext], Awaitable[str]]
MAX_BYTES = 20_000_000
ATTEMPTS = 3
FIRST_DELAY, LONGEST_DELAY = 0.5, 20.0  # seconds; a longer Retry-After is reported, not waited for
_WEB_SEARCHES = ("exa.search", "exa.answer", "tavily.search", "firecrawl.search")
_KINDS = {401: "key", 402: "quota"} | dict.fromkeys((408, 429, 500, 502, 503, 504, 524, 529), "transient")

caller_env: ContextVar[Env] = ContextVar("caller_env")  # the calling agent's environment; agents share the tools


@dataclass(slots=True)
class Fault:
    """A Fault is a service's own description of what went wrong."""

    said: str
    kind: str = ""  # "key", "quota" or "transient"; if empty, the HTTP status decides


@dataclass
class Api:
    service: str
    base_url: str
    key: str | None
    # This finds the fault in an answer of any status, even 200. If it returns None, the status decides.
    fault_in: Callable[[Answer], Fault | None] = lambda answer: None
    headers: dict[str, str] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)

    async def get(self, path: str, params: Mapping[str, Any], timeout: float = 30) -> Answer:
        return await self._call("GET", path, timeout, ATTEMPTS, params=self.params | _given(params))

    async def post(self, path: str, body: Mapping[str, Any], timeout: float = 60) -> Answer:
        return await self._call("POST", path, timeout, ATTEMPTS, params=self.params, json=_given(body))

    async def _call(self, method: str, path: str, timeout: float, attempts: int, **request: Any) -> Answer:
        try:
            client = client_for(self.base_url, caller_env.get({}))
            async with asyncio.timeout(timeout):
                answer = await client.ask(method, self.base_url + path, MAX_BYTES, headers=self.headers, **request)
        except Refused as error:
            raise ToolError(f"{error} Tell the user.") from None
        except TimeoutError:  # not retried: the request may have been billed, and a retry would take as long
            raise Unanswered(f"{self.service} did not answer in {timeout:g} s. Ask for less, or try later.") from None
        except RequestFailed as error:
            if error.kind == "too_large":
                raise Unanswered(f"{self.service} {error}. Ask for less.") from None
            if error.kind == "malformed":
                raise ToolError(f"The key or the base URL of {self.service} is malformed. Tell the user.") from None
            fault, status, wait = Fault(f"the connection failed ({error})", "transient"), None, None
        else:
            if not (found := self.fault_in(answer)) and 200 <= answer.status < 300:
                return answer
            fault = found or Fault(answer.data if isinstance(answer.data, str) else json.dumps(answer.data))
            status, wait = answer.status, retry_after(answer.status, answer.headers)
        if (fault.kind or _KINDS.get(status or 0)) != "transient" or attempts == 1 or (wait or 0) > LONGEST_DELAY:
            raise self.error(fault, status, wait)
        backoff = FIRST_DELAY * 2 ** (ATTEMPTS - attempts) * random.uniform(0.75, 1)
        await asyncio.sleep(backoff if wait is None else wait)
        return await self._call(method, path, timeout, attempts - 1, **request)

    def error(self, fault: Fault, status: int | None = None, wait: float | None = None) -> ToolError:
        said = fault.said
        for spelling in (self.key, quote(self.key, safe="")) if self.key else ():
            said = said.replace(spelling, MASK)
        remedy = {
            "key": f"The user must set a valid key: `dwcli config set apiKeys.{self.service} KEY`, "
            f"or {variable(self.service, 'API_KEY')}.",
            "quota": f"The quota or plan at {self.service} does not cover this. Do not retry; tell the user.",
            "transient": f"Try again in {wait:.0f} s." if wait else "Try again later.",
        }.get(fault.kind or _KINDS.get(status or 0, ""), "")
        said = " ".join(said[:500].split()).rstrip(".") or "no reason given"
        code = f" ({status})" if status and status != 200 else ""
        return ToolError(f"{self.service} failed{code}: {said}. {remedy}".rstrip())


def capability(
    name: str,
    description: str,
    arguments: type[A],
    run: Run[A],
    read_only: bool = True,
    priority: int | None = None,
    billed: bool = False,
) -> Tool:
    """Declare a tool such as `exa.search`. `run` may assume the documented answer; others become a ToolError."""

    async def checked(given: A, context: CallContext) -> Output:
        caller_env.set(context.settings.env)
        try:
            return Output(await run(given, context))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            service = name.partition(".")[0]
            raise ToolError(f"{service} answered in an unknown form ({type(error).__name__}: {error}).") from None

    aliases = ("WebSearch",) if name in _WEB_SEARCHES else ()
    return TypedTool(
        name, description, arguments, checked, read_only=read_only, aliases=aliases, priority=priority, billed=billed
    )


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
