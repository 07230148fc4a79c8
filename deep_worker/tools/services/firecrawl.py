"""Firecrawl: pages as a browser renders them, search, and site maps."""

from __future__ import annotations

from pydantic import Field

from deep_worker.net import Answer
from deep_worker.tools.base import CallContext, Tool, ToolError
from deep_worker.tools.services.api import Api, Fault, capability
from deep_worker.tools.services.results import Hit, Offset, Words, clip, list_hits, show_page
from deep_worker.tools.typed import Arguments

TIMEOUT = 75  # seconds; Firecrawl gives up at 60, and says why


class Scrape(Arguments):
    url: Words
    onlyMainContent: bool | None = None
    maxAge: int | None = Field(None, ge=0, description="oldest cached copy to take, in ms; default 2 days")
    offset: Offset = 0


class Search(Arguments):
    query: str = Field(min_length=1, max_length=500)
    limit: int = Field(8, ge=1, le=30)
    tbs: str | None = Field(None, description="qdr:d, qdr:w, qdr:m or qdr:y for recent pages")
    country: str | None = Field(None, description="ISO code")


class Map(Arguments):
    url: Words
    search: str | None = None
    limit: int = Field(100, ge=1, le=5000)


def tools(key: str | None, base_url: str | None) -> list[Tool]:
    root = (base_url or "https://api.firecrawl.dev").removesuffix("/v2")
    api = Api("firecrawl", f"{root}/v2", key, _fault, {"authorization": f"Bearer {key}"})

    async def scrape(given: Scrape, context: CallContext) -> str:
        body = given.model_dump(exclude={"offset"}) | {"formats": ["markdown"]}
        data = (await api.post("/scrape", body, TIMEOUT)).data["data"]
        about = data.get("metadata") or {}
        if (status := about.get("statusCode") or 200) >= 400:
            said = about.get("error") or clip(data.get("markdown"), 300)
            raise ToolError(f"{given.url} answered {status}. {said}".rstrip())
        title = about.get("title")  # a list, if the page has several
        page = Hit(about.get("url") or given.url, title if isinstance(title, str) else None, data.get("markdown"))
        warning = f"Firecrawl warns: {clip(data['warning'], 150)}\n\n" if data.get("warning") else ""
        return warning + show_page(page, given.offset, context)

    async def search(given: Search, context: CallContext) -> str:
        rows = (await api.post("/search", given.model_dump(), TIMEOUT)).data["data"].get("web") or []
        return list_hits(Hit(row["url"], row.get("title"), row.get("description")) for row in rows)

    async def site_map(given: Map, context: CallContext) -> str:
        links = (await api.post("/map", given.model_dump(), TIMEOUT)).data["links"]
        lines = [" ".join([link["url"], *clip(link.get("title"), 100).split()]) for link in links]
        if len(links) >= given.limit:
            lines.append(f"[The first {len(links)}. There may be more: raise limit, or narrow with search.]")
        return "\n".join(lines) or "No results."

    return [
        capability(
            "firecrawl.scrape", "Read a page as Markdown, after its scripts have run.", Scrape, scrape, billed=True
        ),
        capability("firecrawl.search", "Search the web.", Search, search, billed=True),
        capability("firecrawl.map", "List the URLs of a site.", Map, site_map, billed=True),
    ]


def _fault(answer: Answer) -> Fault | None:
    match answer.data:
        case {"success": False, **rest}:
            return Fault(" ".join(str(rest[part]) for part in ("code", "error", "details") if rest.get(part)))
    return None
