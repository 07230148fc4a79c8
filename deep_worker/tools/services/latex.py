"""This module defines a document's blocks, and renders them as LaTeX source."""

from __future__ import annotations

import re
from typing import Literal

from pydantic import ConfigDict

from deep_worker.tools.base import ToolError
from deep_worker.tools.services.latex_text import Escaper
from deep_worker.tools.typed import Arguments

MAX_CHARACTERS, MAX_COLUMNS = 1_000_000, 20
CLASSES = ("article", "report", "book")
_ALWAYS = ("lmodern", "textcomp", "amsmath", "amssymb", "longtable")
# Loading a package runs it, so only known ones are taken. This is also the order that they load in.
PACKAGES = (
    *("inputenc", "fontenc", *_ALWAYS, "amsfonts", "amsthm", "mathtools", "bm", "array", "booktabs", "tabularx"),
    *("geometry", "graphicx", "xcolor", "float", "caption", "listings", "microtype", "parskip", "url", "hyperref"),
)
# Each kind of block shows these fields, and requires the first of them.
_FIELDS = {
    "section": ("text", "label"),
    "subsection": ("text", "label"),
    "equation": ("text", "label"),
    "text": ("text",),
    "code": ("text", "language"),
    "itemize": ("items",),
    "enumerate": ("items",),
    "table": ("rows", "headers", "caption", "label"),
    "figure_placeholder": ("caption", "label"),
}


class _Part(Arguments):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # years and table cells come as numbers


class Block(_Part):
    type: Literal[
        "section", "subsection", "text", "equation", "itemize", "enumerate", "table", "code", "figure_placeholder"
    ]
    text: str | None = None
    items: list[str] | None = None
    headers: list[str] | None = None
    rows: list[list[str | None]] | None = None
    caption: str | None = None
    label: str | None = None
    language: str | None = None


class Source(_Part):
    title: str
    key: str | None = None
    type: str | None = None
    author: str | None = None
    year: str | None = None
    journal: str | None = None
    booktitle: str | None = None
    publisher: str | None = None
    url: str | None = None


class Document(_Part):
    output_path: str
    content: list[Block]
    title: str | None = None
    author: str | None = None
    date: str | None = None
    document_class: str | None = None
    packages: list[str] | None = None
    bibliography: list[Source] | None = None


def render(document: Document) -> tuple[str, set[str]]:
    """Return the source, and the characters that had to be shown as their code points."""
    if not document.content:
        raise ToolError("content needs at least one block.")
    if len(document.model_dump_json(exclude_none=True)) > MAX_CHARACTERS:
        raise ToolError(f"A document takes up to {MAX_CHARACTERS:,} characters. Split it.")
    escape = Escaper()
    parts = [_preamble(document), r"\begin{document}"]
    title, author, date = (escape.line(text or "") for text in (document.title, document.author, document.date))
    if title or author or date:
        author = rf"\parbox{{0.9\textwidth}}{{\centering {author}}}"  # a bare \author never wraps
        parts.append(f"\\title{{{title}}}\n\\author{{{author}}}\n\\date{{{date}}}\n\\maketitle")
    for index, block in enumerate(document.content):
        try:
            parts.append(_block(block, escape))
        except ToolError as error:
            raise ToolError(f"content.{index}: {error}") from None
    if sources := document.bibliography:
        entries = "\n".join(_source(source, number, escape) for number, source in enumerate(sources, 1))
        parts.append(_inside("thebibliography", entries, f"{{{len(sources)}}}"))
    return "\n\n".join([*parts, "\\end{document}\n"]), escape.lacking


def _preamble(document: Document) -> str:
    kind = (document.document_class or "article").strip().lower()
    if kind not in CLASSES:
        raise ToolError(f"document_class is one of {', '.join(CLASSES)}.")
    wanted = {*_ALWAYS, "inputenc", "fontenc", *(name.strip().lower() for name in document.packages or [])}
    if unknown := wanted.difference(PACKAGES):
        raise ToolError(f"The package {min(unknown)[:60]!r} is not allowed. Choose from {', '.join(PACKAGES)}.")
    options = {"inputenc": "[utf8]", "fontenc": "[T1]"}
    loads = [rf"\usepackage{options.get(name, '')}{{{name}}}" for name in PACKAGES if name in wanted]
    return "\n".join([rf"\documentclass{{{kind}}}", *loads, r"\sloppy"])


def _inside(environment: str, body: str, arguments: str = "") -> str:
    return f"\\begin{{{environment}}}{arguments}\n{body}\n\\end{{{environment}}}"


def _name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9:._/+-]{1,100}", name):
        raise ToolError(f"{name[:60]!r} cannot be a label or key. Use up to 100 ASCII letters, digits and :._/+-")
    return name


def _block(block: Block, escape: Escaper) -> str:
    fields = _FIELDS[block.type]
    given = {name for name, value in block if value and name != "type"}
    if fields[0] not in given or not given.issubset(fields):  # what would not be shown is refused, not dropped
        raise ToolError(f"A {block.type} block needs {fields[0]}, and takes only {', '.join(fields)}.")
    text, label = block.text or "", rf"\label{{{_name(block.label)}}}" if block.label else ""
    caption = rf"\caption{{{escape.line(block.caption)}}}" if block.caption else ""
    match block.type:
        case "section" | "subsection":
            return f"\\{block.type}{{{escape.line(text)}}}{label}"
        case "text":
            return escape.paragraphs(text)
        case "equation":
            return _inside("equation", escape.math(text), label)
        case "code":
            return _inside("flushleft", escape.code(text), r"\ttfamily\small")
        case "itemize" | "enumerate":
            return _inside(block.type, "\n".join(rf"\item {escape.paragraphs(item)}" for item in block.items or []))
        case "table":
            return _table(block, caption + label, escape)
        case "figure_placeholder":
            frame = r"\centering\fbox{\rule{0pt}{4cm}\rule{0.7\linewidth}{0pt}}"
            return _inside("figure", f"{frame}\n{caption}{label}", "[htbp]")


def _table(block: Block, caption: str, escape: Escaper) -> str:
    """Cells wrap and rows run on over pages, so that a big table loses nothing off the edge."""
    rows, headers = block.rows or [], block.headers or []
    columns = max(len(headers), *map(len, rows))
    if not 0 < columns <= MAX_COLUMNS:
        raise ToolError(f"A table has 1 to {MAX_COLUMNS} columns.")
    lines = [rf"{caption}\\"] if caption else []
    lines.append(r"\hline")
    if headers:
        lines.append(" &\n".join(rf"\textbf{{{escape.line(cell)}}}" for cell in headers) + r" \\ \hline")
    lines += [" & ".join(escape.line(cell or "") for cell in row) + r" \\" for row in rows]
    column = rf"p{{\dimexpr\linewidth/{columns}-2\tabcolsep\relax}}"
    return _inside("longtable", "\n".join([*lines, r"\hline"]), f"{{*{{{columns}}}{{{column}}}}}")


def _source(source: Source, number: int, escape: Escaper) -> str:
    facts = source.author, source.title, source.journal, source.booktitle, source.publisher, source.year, source.url
    text = ". ".join(fact.strip().removesuffix(".") for fact in facts if fact)
    return rf"\bibitem{{{_name(source.key or f'source{number}')}}} {escape.line(text)}"
