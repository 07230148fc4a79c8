"""These functions format search hits and pages in the same way for every service."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple

from pydantic import Field

from deep_worker.tools.base import CallContext, ToolError
from deep_worker.tools.typed import Arguments

PAGE = 20_000  # characters of one page in one result
EXCERPT = 1_000

Words = Annotated[str, Field(min_length=1)]
Offset = Annotated[int, Field(ge=0)]


class Query(Arguments):
    query: str = Field(min_length=1, max_length=400)


class Hit(NamedTuple):
    url: str
    title: str | None = None
    text: str | None = None
    date: str | None = None


def clip(text: str | None, limit: int) -> str:
    """Shorten a text to `limit` characters, and say how many were left out."""
    text = (text or "").strip()
    more = len(text) - limit
    return text if more <= 0 else f"{text[:limit]}… [{more:,} more character{'s' * (more != 1)}]"


def list_hits(hits: Iterable[Hit]) -> str:
    return "\n\n".join(f"{number}. {_entry(hit)}" for number, hit in enumerate(hits, 1)) or "No results."


def _entry(hit: Hit) -> str:
    title = _line(hit.title, 200) or "Untitled"
    lines = [f"{title} ({_line(hit.date, 40)})" if hit.date else title, _line(hit.url, 2000), _line(hit.text, EXCERPT)]
    return "\n".join(filter(None, lines))


def _line(text: str | None, limit: int) -> str:
    """Put a text on one line, so that a page's words cannot be mistaken for another hit."""
    return clip(" ".join((text or "").split()), limit)


def show_page(page: Hit, offset: int, context: CallContext, among: int = 1) -> str:
    """Show a page's source and a part of its text, and say how to get the next part."""
    head = "\n".join(filter(None, [_line(page.title, 200), _line(page.url, 2000)]))
    size = max(50, min(PAGE, context.settings.max_result // among - len(head) - 300))
    text = (page.text or "").strip()
    end = min(offset + size, len(text))
    if not text:
        return f"{head}\n\n[The page has no text.]"
    if offset >= len(text):
        return f"{head}\n\n[Nothing at offset {offset}: the page has {len(text)} characters.]"
    if end - offset == len(text):
        return f"{head}\n\n{text}"
    then = f"Call again with offset={end} for more" if end < len(text) else "That is the end"
    return f"{head}\n\n{text[offset:end]}\n\n[Characters {offset} to {end} of {len(text)}. {then}.]"


def show_pages(pages: Sequence[Hit], failures: Sequence[tuple[str, str]], offset: int, context: CallContext) -> str:
    """Show pages and failures, each a URL with a reason. Raises ToolError only if no page was read."""
    failed = "\n".join(f"Could not read {_line(url, 2000)}: {_line(why, 200)}" for url, why in failures)
    if not pages:
        raise ToolError(failed or "No page came back, and no reason was given.")
    shown = [show_page(page, offset, context, len(pages) + bool(failed)) for page in pages]
    return "\n\n---\n\n".join(filter(None, [failed, *shown]))
