"""Tavily: web search and page extraction."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from deep_worker.net import Answer
from deep_worker.tools.base import CallContext, Tool
from deep_worker.tools.services.api import Api, Fault, capability
from deep_worker.tools.services.results import Hit, Offset, Words, list_hits, show_pages
from deep_worker.tools.typed import Arguments

_KINDS = {432: "quota", 433: "quota", 434: "transient"}


class Search(Arguments):
    query: Words
    max_results: int = Field(8, ge=1, le=20)
    search_depth: Literal["basic", "advanced"] | None = None
    topic: Literal["general", "news", "finance"] | None = None
    time_range: Literal["day", "week", "month", "year"] | None = None
    include_domains: list[str] | None = None
    exclude_domains: list[str] | None = None
    include_answer: bool | None = None


class Extract(Arguments):
    urls: list[str] = Field(min_length=1, max_length=10)
    extract_depth: Literal["basic", "advanced"] | None = None
    offset: Offset = 0


def tools(key: str | None, base_url: str | None) -> list[Tool]:
    api = Api("tavily", base_url or "https://api.tavily.com", key, _fault, {"authorization": f"Bearer {key}"})

    async def search(given: Search, context: CallContext) -> str:
        data = (await api.post("/search", given.model_dump())).data
        hits = (Hit(r["url"], r.get("title"), r.get("content"), r.get("published_date")) for r in data["results"])
        return (f"Answer: {data['answer']}\n\n" if data.get("answer") else "") + list_hits(hits)

    async def extract(given: Extract, context: CallContext) -> str:
        data = (await api.post("/extract", given.model_dump(exclude={"offset"}))).data
        pages = [Hit(row["url"], row.get("title"), row.get("raw_content")) for row in data["results"]]
        failures = [(row["url"], row.get("error") or "no reason given") for row in data.get("failed_results") or []]
        return show_pages(pages, failures, given.offset, context)

    return [
        capability("tavily.search", "Search the web, or the news.", Search, search, billed=True),
        capability("tavily.extract", "Read the text of pages.", Extract, extract, billed=True),
    ]


def _fault(answer: Answer) -> Fault | None:
    kind = _KINDS.get(answer.status, "")
    match answer.data:
        case {"detail": {"error": said}} | {"error": {"message": said}} | {"detail": said}:
            return Fault(str(said), kind)
    return Fault(str(answer.data), kind) if kind else None
