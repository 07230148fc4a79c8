"""OpenAlex: scholarly works, authors and institutions."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from pydantic import AliasChoices, Field

from deep_worker.net import Answer, value_at
from deep_worker.tools.base import CallContext, Tool, ToolError
from deep_worker.tools.services.api import Api, Fault, capability
from deep_worker.tools.services.results import clip
from deep_worker.tools.typed import Arguments

MAX_ROWS = 10_000  # the API's numbered pages reach no further
_AUTHORS_SHOWN = 5
_ABSTRACT, _ALL_ABSTRACTS = 1500, 8000  # characters
_WORKS = "Search scholarly papers. filter: e.g. publication_year:>2020,author.id:A123. sort: e.g. cited_by_count:desc."
_WORK_FIELDS = "doi,publication_date,authorships,primary_location,open_access,is_retracted,abstract_inverted_index"

Row = dict[str, Any]


class Search(Arguments):
    query: str | None = Field(None, validation_alias=AliasChoices("query", "search"))
    filter: str | None = None
    sort: str | None = None
    per_page: int = Field(10, ge=1, le=100)
    page: int = Field(1, ge=1)


def _fault(answer: Answer) -> Fault | None:
    if not isinstance(answer.data, dict) or not answer.data.get("error"):
        return None
    said = ": ".join(str(answer.data[part]) for part in ("error", "message") if answer.data.get(part))
    # A 429 is also how it says that the day's budget is spent, or that a filter needs a paid plan.
    spent = answer.headers.get("x-ratelimit-remaining") == "0" or re.search("budget|upgrade", said, re.IGNORECASE)
    return Fault(said, "quota" if answer.status == 429 and spent else "")


def _facts(**facts: Any) -> str:
    return "; ".join(f"{name.replace('_', ' ')}: {value}" for name, value in facts.items() if value not in (None, ""))


def _work(row: Row, max_abstract: int) -> list[str]:
    names = [value_at(entry, "author", "display_name") or "unknown" for entry in row.get("authorships") or []]
    places = sorted((at, word) for word, ats in (row.get("abstract_inverted_index") or {}).items() for at in ats)
    return [
        "RETRACTED" if row.get("is_retracted") else "",
        ", ".join(names[:_AUTHORS_SHOWN]) + " et al." * (len(names) > _AUTHORS_SHOWN),
        _facts(
            published=row.get("publication_date"),
            venue=value_at(row, "primary_location", "source", "display_name"),
            doi=row.get("doi"),
            open_access=value_at(row, "open_access", "oa_url"),
        ),
        clip(" ".join(word for _, word in places), max_abstract),
    ]


def _author(row: Row, max_abstract: int) -> list[str]:
    places = ", ".join(place.get("display_name") or "unknown" for place in row.get("last_known_institutions") or [])
    h_index = value_at(row, "summary_stats", "h_index")
    return [
        _facts(works=row.get("works_count"), h_index=h_index, at=clip(places, max_abstract), orcid=row.get("orcid"))
    ]


def _institution(row: Row, max_abstract: int) -> list[str]:
    kind, country, site = row.get("type"), row.get("country_code"), row.get("homepage_url")
    return [_facts(works=row.get("works_count"), type=kind, country=country, site=site, ror=row.get("ror"))]


# For each kind of record: the fields to ask for, and the function that shows them.
_KINDS = {
    "works": (_WORK_FIELDS, _work),
    "authors": ("orcid,works_count,summary_stats,last_known_institutions", _author),
    "institutions": ("ror,country_code,type,homepage_url,works_count", _institution),
}


async def _search(api: Api, kind: str, given: Search, context: CallContext) -> str:
    fields, describe = _KINDS[kind]
    if given.page * given.per_page > MAX_ROWS:
        raise ToolError(f"Only the first {MAX_ROWS:,} results can be paged. Narrow the query or the filter.")
    params = {
        "search": " ".join(re.sub(r"[*?]", " ", given.query or "").split()) or None,  # it refuses wildcards
        "filter": given.filter or None,
        "sort": given.sort or None,
        "per_page": given.per_page,
        "page": given.page,
        "select": f"id,display_name,cited_by_count,{fields}",
    }
    if not (params["search"] or given.filter or given.sort):
        raise ToolError("Give a query, a filter or a sort.")
    data = (await api.get(f"/{kind}", params)).data
    rows, total, before = data["results"], data["meta"]["count"], (given.page - 1) * given.per_page
    if not rows:
        return f"Page {given.page} is past the end of the {total:,} {kind}." if total else f"No {kind} found."
    last, max_abstract = before + len(rows), min(_ABSTRACT, _ALL_ABSTRACTS // len(rows))
    more = f" For more, pass page={given.page + 1}." if last < total and last + given.per_page <= MAX_ROWS else ""
    parts = [f"{kind.capitalize()} {before + 1}-{last} of {total:,}.{more}"]
    for number, row in enumerate(rows, before + 1):
        head = f"{number}. {clip(row.get('display_name'), 300) or 'Untitled'}"
        source = _facts(citations=row.get("cited_by_count"), id=row["id"])
        parts.append("\n".join(filter(None, [head, source, *describe(row, max_abstract)])))
    return "\n\n".join(parts)


def tools(key: str | None, base_url: str | None) -> list[Tool]:
    headers = {"authorization": f"Bearer {key}"} if key else {}
    api = Api("openalex", base_url or "https://api.openalex.org", key, _fault, headers=headers)
    return [
        capability(f"openalex.{kind}", description, Search, partial(_search, api, kind), priority=priority)
        for kind, description, priority in (
            ("works", _WORKS, 40),
            ("authors", "Search researchers.", 30),
            ("institutions", "Search research institutions.", 20),
        )
    ]
