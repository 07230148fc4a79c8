"""Web search as a side call: a small Claude model runs Anthropic's search tool, and reports."""

from __future__ import annotations

from typing import Any

from deep_worker.config.file import Config, Env
from deep_worker.config.settings import Settings
from deep_worker.log.entries import Usage
from deep_worker.models.prices import model_facts
from deep_worker.tools.base import CallContext, ToolError
from deep_worker.tools.services.api import Answer, Api, Fault
from deep_worker.tools.services.results import Hit, list_hits

MODEL = "claude-haiku-5-5"
USD_PER_SEARCH = 0.01
MAX_REQUESTS = 3  # the first, and those that go on after `pause_turn`
_TOOL = {"type": "web_search_20250305", "name": "web_search", "max_uses": 3}
_PROMPT = "Search the web for the user's query. Report briefly what the results say, with their figures and dates."


async def search(query: str, context: CallContext, config: Config, env: Env) -> str:
    # An agent that reaches Claude through a gateway holds that gateway's key, which must go nowhere else.
    gateway = context.settings.base_url if context.settings.provider == "anthropic" else None
    own = Settings({"provider": "anthropic", "model": MODEL, "base_url": gateway}, env, config)
    headers = {"x-api-key": own.api_key or "", "anthropic-version": "2023-06-01"}
    api = Api("anthropic", (own.base_url or "").rstrip("/").removesuffix("/v1"), own.api_key, _fault, headers)
    facts = await model_facts(Settings({"model": MODEL}), config)  # with no address, no server is asked for its window
    blocks: list[dict[str, Any]] = []
    for _ in range(MAX_REQUESTS):
        if context.meter:
            await context.meter.check()
        messages = [{"role": "user", "content": query}, *([{"role": "assistant", "content": blocks}] if blocks else [])]
        body = {"model": MODEL, "max_tokens": 4096, "system": _PROMPT, "tools": [_TOOL], "messages": messages}
        reply = (await api.post("/v1/messages", body, timeout=120)).data
        if context.meter:
            usage, searches = _used(reply["usage"])
            await context.meter.charge("web_search", MODEL, usage, (facts.cost(usage) or 0) + searches * USD_PER_SEARCH)
        blocks += reply["content"]
        if reply["stop_reason"] != "pause_turn":
            break
    return _report(blocks, reply["stop_reason"])


def _used(counts: dict[str, Any]) -> tuple[Usage, int]:
    read, written = counts.get("cache_read_input_tokens") or 0, counts.get("cache_creation_input_tokens") or 0
    usage = Usage(counts["input_tokens"] + read + written, counts["output_tokens"], read, written)
    return usage, (counts.get("server_tool_use") or {}).get("web_search_requests") or 0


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


def _fault(answer: Answer) -> Fault | None:
    match answer.data:
        case {"error": {"message": str(said)}}:
            return Fault(said, "quota" if "credit balance" in said else "")
    return None
