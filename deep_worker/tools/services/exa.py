"""Exa: search by meaning, page contents and cited answers."""

from __future__ import annotations

from datetime import date
from functools import partial
from typing import Any, Literal

from pydantic import Field

from deep_worker.log.entries import Charge
from deep_worker.log.parts import Usage
from deep_worker.net import Answer, value_at
from deep_worker.tools.base import CallContext, Tool
from deep_worker.tools.metering import metered
from deep_worker.tools.services.api import Api, Fault, capability
from deep_worker.tools.services.results import Hit, Offset, Words, clip, list_hits, show_pages
from deep_worker.tools.typed import Arguments

_USUAL_FEE = 0.01  # USD; assumed for a request that was cut off


class Question(Arguments):
    query: Words


class Search(Question):
    numResults: int = Field(8, ge=1, le=30)
    type: Literal["auto", "fast", "deep"] | None = None
    category: Literal["company", "news", "publication", "people", "personal site", "financial report"] | None = None
    includeDomains: list[str] | None = None
    excludeDomains: list[str] | None = None
    startPublishedDate: date | None = None
    endPublishedDate: date | None = None


class Similar(Arguments):
    url: Words
    numResults: int = Field(8, ge=1, le=30)
    excludeSourceDomain: bool | None = None


class Contents(Arguments):
    urls: list[str] = Field(min_length=1, max_length=10)
    offset: Offset = 0


def tools(key: str | None, base_url: str | None) -> list[Tool]:
    api = Api("exa", base_url or "https://api.exa.ai", key, _fault, {"x-api-key": key or ""})

    async def post(path: str, body: dict[str, Any], context: CallContext) -> Any:
        async with metered(context, Charge("exa", "exa", Usage(), _USUAL_FEE)) as pay:
            data = (await api.post(path, body)).data
            if isinstance(fee := value_at(data, "costDollars", "total"), int | float) and fee > 0:
                await pay("exa", Usage(), fee)
        return data

    async def find(path: str, given: Arguments, context: CallContext) -> str:
        data = await post(path, given.model_dump(mode="json") | {"contents": {"highlights": True}}, context)
        return list_hits(map(_hit, data["results"])) + _notices(data)

    async def contents(given: Contents, context: CallContext) -> str:
        data = await post("/contents", {"urls": given.urls, "text": True}, context)
        failures = [(row["id"], _why(row)) for row in data.get("statuses") or [] if row["status"] == "error"]
        pages = [Hit(row["url"], row.get("title"), row.get("text")) for row in data["results"]]
        return show_pages(pages, failures, given.offset, context) + _notices(data)

    async def answer(given: Question, context: CallContext) -> str:
        data = await post("/answer", {"query": given.query}, context)
        cited = data.get("citations")
        sources = f"Sources:\n{list_hits(map(_hit, cited))}" if cited else "No sources were cited."
        return f"{(data['answer'] or '').strip() or 'No answer.'}\n\n{sources}"

    return [
        capability("exa.search", "Search the web by meaning.", Search, partial(find, "/search"), billed=True),
        capability("exa.findSimilar", "Find pages like a URL.", Similar, partial(find, "/findSimilar"), billed=True),
        capability("exa.contents", "Read the text of pages.", Contents, contents, billed=True),
        capability("exa.answer", "Answer a question from the web, with sources.", Question, answer, billed=True),
    ]


def _hit(row: dict[str, Any]) -> Hit:
    text = " … ".join(row.get("highlights") or []) or row.get("text")
    return Hit(row["url"], row.get("title"), text, (row.get("publishedDate") or "")[:10])


def _notices(data: dict[str, Any]) -> str:
    return "".join(f"\n\nExa notes: {clip(notice['message'], 300)}" for notice in data.get("notices") or [])


def _why(status: dict[str, Any]) -> str:
    error = status.get("error") or {}
    return " ".join(str(error[part]) for part in ("tag", "httpStatusCode") if error.get(part)) or "no reason given"


def _fault(answer: Answer) -> Fault | None:
    if isinstance(answer.data, dict) and (error := answer.data.get("error")):
        return Fault(f"{error} ({tag})" if (tag := answer.data.get("tag")) else str(error))
    return None
