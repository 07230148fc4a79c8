"""Web search through Anthropic's SDK: a small Claude model runs Anthropic's search tool, and reports the results."""

from __future__ import annotations

import asyncio
import os
from typing import TYPE_CHECKING, Any

from deep_worker import net
from deep_worker.config.file import Config, Env
from deep_worker.config.providers import PROVIDERS
from deep_worker.config.proxy import proxy_for
from deep_worker.config.settings import Settings
from deep_worker.log.entries import Charge
from deep_worker.log.parts import Usage
from deep_worker.models.facts import model_facts
from deep_worker.models.prices import ModelFacts
from deep_worker.providers.anthropic import read_usage
from deep_worker.tools.base import CallContext, ToolError
from deep_worker.tools.metering import Unanswered, metered
from deep_worker.tools.services.api import Api, Fault
from deep_worker.tools.services.results import Hit, Query, list_hits

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic

MODEL = "claude-haiku-5-5"
USD_PER_SEARCH = 0.01
MAX_REQUESTS = 3  # including the requests that continue after `pause_turn`
_MAX_TOKENS = 4096
_USUAL = Usage(10_000, 500)  # assumed for a request that was cut off
_TOOL: Any = {"type": "web_search_20250305", "name": "web_search", "max_uses": 3}
_PROMPT = "Search the web for the user's query. Report briefly what the results say, with their figures and dates."


async def search(config: Config, env: Env, given: Query, context: CallContext) -> str:
    # If the agent itself uses this key, it may be a gateway's key, and must go only to the agent's own address.
    flags = {"provider": "anthropic", "model": MODEL}
    if context.settings.key_service == Settings(flags).key_service:
        flags["base_url"] = context.settings.key_address or ""
    settings = Settings(flags, env, config)
    facts = await model_facts(Settings({"model": MODEL}), config)  # without a key, this asks no server
    base_url = settings.row.api_url(settings.base_url).removesuffix("/v1")
    if problem := settings.model_problem():
        raise ToolError(f"{problem} Tell the user.")
    service = Api(settings.provider, base_url, settings.api_key)
    blocks: list[dict[str, Any]] = []
    async with await asyncio.to_thread(_sdk_client, service, proxy_for(base_url, env)) as client:
        for _ in range(MAX_REQUESTS):
            estimate = Charge("web_search", MODEL, _USUAL, (facts.cost(_USUAL) or 0) + USD_PER_SEARCH)
            async with metered(context, estimate, _most_cost(facts)) as pay:
                reply = await _ask(client, service, given.query, blocks)
                usage = read_usage(reply["usage"])
                searches = (reply["usage"].get("server_tool_use") or {}).get("web_search_requests") or 0
                await pay(MODEL, usage, (facts.cost(usage) or 0) + searches * USD_PER_SEARCH)
            blocks += reply["content"]
            if reply["stop_reason"] != "pause_turn":
                break
    return _report(blocks, reply["stop_reason"])


def _most_cost(facts: ModelFacts) -> float | None:
    """The model reads its context once at the start, and again after each search."""
    searches: int = _TOOL["max_uses"]
    each = facts.most_cost(facts.window, _MAX_TOKENS) if facts.window else None
    return None if each is None else each * (searches + 1) + searches * USD_PER_SEARCH


def _sdk_client(service: Api, proxy: str | None) -> AsyncAnthropic:
    """Build a client that takes nothing from the daemon's environment. The first call blocks on the import."""
    import anthropic
    import httpx2

    # The SDK sends the headers that this variable lists, unless each one is omitted by name.
    inherited = [line.partition(":")[0].strip() for line in os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").split("\n")]
    omitted: dict[str, Any] = dict.fromkeys(filter(None, inherited), anthropic.omit)
    http = httpx2.AsyncClient(proxy=proxy, verify=net.tls_context(), trust_env=False)
    return anthropic.AsyncAnthropic(
        api_key=service.key, base_url=service.base_url, default_headers=omitted, http_client=http, open_telemetry=False
    )


async def _ask(client: AsyncAnthropic, service: Api, query: str, blocks: list[dict[str, Any]]) -> dict[str, Any]:
    import anthropic
    import httpx2

    so_far = [{"role": "assistant", "content": blocks}] if blocks else []
    messages: Any = [{"role": "user", "content": query}, *so_far]
    try:
        reply = await client.messages.create(
            model=MODEL, max_tokens=_MAX_TOKENS, system=_PROMPT, tools=[_TOOL], messages=messages, timeout=120,
            extra_headers=PROVIDERS[service.service].headers(service.key),
        )  # fmt: skip
    except anthropic.APIStatusError as error:
        said = str(net.value_at(error.body, "error", "message") or error)
        raise service.error(Fault(said, "quota" if "credit balance" in said else ""), error.status_code) from None
    except anthropic.APIError as error:
        if isinstance(error.__cause__, httpx2.ReadTimeout):
            raise Unanswered(f"{service.service} did not answer in time. Try again later.") from None
        raise service.error(Fault(f"the connection failed ({error.__cause__ or error})", "transient")) from None
    return reply.to_dict(warnings=False)


def _report(blocks: list[dict[str, Any]], stop: str) -> str:
    results = [block["content"] for block in blocks if block["type"] == "web_search_tool_result"]
    errors = ", ".join(sorted({result["error_code"] for result in results if isinstance(result, dict)}))
    found = {row["url"]: row for result in results if isinstance(result, list) for row in result}
    # Without results, the model's text is only what it remembers.
    if not found and (errors or not results):
        raise ToolError(f"anthropic failed: {errors or f'the model ran no search ({stop})'}.")
    if not found:
        return "No results."
    texts = [block for block in blocks if block["type"] == "text"]
    quotes = {cite.get("url"): cite.get("cited_text") for block in texts for cite in block.get("citations") or []}
    hits = list_hits(Hit(url, row.get("title"), quotes.get(url), row.get("page_age")) for url, row in found.items())
    parts = [
        "".join(block["text"] for block in texts).strip(),
        f"Sources:\n{hits}",
        f"[Some searches failed: {errors}.]" if errors else "",
        f"[The report is unfinished: {stop}.]" if stop != "end_turn" else "",
    ]
    return "\n\n".join(filter(None, parts))
