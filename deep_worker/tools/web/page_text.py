"""This module turns a page's bytes into readable text. Import it and call it in a thread, as both are slow."""

from __future__ import annotations

import codecs
import contextlib
import re
from typing import Any
from urllib.parse import urljoin

import webencodings  # type: ignore[import-untyped]
from bs4 import BeautifulSoup, ParserRejectedMarkup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from deep_worker.tools.base import ToolError
from deep_worker.tools.limits import Deadline
from deep_worker.tools.services.results import Hit

_UNSEEN = ["title", "script", "style", "template", "svg", "iframe", "nav", "select"]
_LOOKS_LIKE_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html)", re.IGNORECASE)


def readable(url: str, raw: bytes, kind: str, charset: str | None, deadline: Deadline) -> Hit:
    is_html = "html" in kind or (not kind and bool(_LOOKS_LIKE_HTML.match(raw)))
    text = _decode(raw, charset, is_html).replace("\r\n", "\n")
    if "\0" in text:
        raise ToolError(f"{url} holds binary data, not text.")
    return _from_html(url, text, deadline) if is_html else Hit(url, None, text)


def _decode(raw: bytes, charset: str | None, is_html: bool) -> str:
    """Choose the encoding as a browser does: by the BOM, the header, the page's declaration, or valid UTF-8."""
    labels = (charset, EncodingDetector.find_declared_encoding(raw[:4096], is_html))
    encoding = next(filter(None, (webencodings.lookup(label or "") for label in labels)), "utf-8")
    if encoding == "utf-8":
        try:
            codecs.getincrementaldecoder("utf-8")().decode(raw)  # the size cap may have split the last character
        except UnicodeDecodeError:
            encoding = "windows-1252"
    return str(webencodings.decode(raw, encoding)[0])


def _from_html(url: str, html: str, deadline: Deadline) -> Hit:
    # A thread cannot be stopped from outside, so both passes look at the deadline as they go.
    class Soup(BeautifulSoup):
        def endData(self, *args: Any, **options: Any) -> None:
            deadline.check()
            super().endData(*args, **options)

        def handle_data(self, data: str) -> None:
            deadline.check()
            super().handle_data(data)

    class Converter(MarkdownConverter):
        def process_tag(self, *args: Any, **options: Any) -> Any:
            deadline.check()
            return super().process_tag(*args, **options)  # type: ignore[misc]

        def convert_img(self, el: Tag, *args: Any, **options: Any) -> str:
            return str(el.get("alt") or "")

    try:
        soup = Soup(f"<div>{html}", "html.parser")  # the tag keeps it from guessing that this is XML or a file name
    except ParserRejectedMarkup:
        return Hit(url, None, html)
    title = soup.title.get_text() if soup.title else None
    base = str(soup.base.get("href") or "") if soup.base else ""
    for tag in soup.find_all(_UNSEEN):
        deadline.check()
        tag.extract()
    for link in soup.find_all("a", href=True):
        target = str(link.attrs.pop("href"))
        with contextlib.suppress(ValueError):
            if not target.startswith(("#", "javascript:", "data:")):
                link["href"] = urljoin(urljoin(url, base), target)
    try:
        text = Converter(heading_style="atx", escape_asterisks=False, escape_underscores=False).convert_soup(soup)
    except (RecursionError, ValueError):  # nested too deep to keep its structure, or with senseless attributes
        text = soup.get_text("\n", strip=True)
    return Hit(url, title, text)
