"""The PDF export. Typst lays out a tree of `prose` nodes with `pdf.typ`, and is given no file and no markup."""

from __future__ import annotations

import json
import re
import sys
import tempfile
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

import regex
import typst

from deep_worker.errors import Refused
from deep_worker.transcripts.answer import Answer
from deep_worker.transcripts.outline import Block, byline, sections, without_escapes
from deep_worker.transcripts.prose import Node, TooComplex, parse, text_of
from deep_worker.transcripts.record import Record

MAX_CHARS = 1_000_000  # the layout is held in memory whole
_MAX_COLUMNS = 8
_TABLE_CHARS = 84  # that fit across the page
_MAX_ADDRESS = 8000  # Typst's limit
_BODY_FONTS = (
    "Noto Sans",
    "Helvetica Neue",
    "Liberation Sans",
    "DejaVu Sans",
    "Libertinus Serif",
)  # the last is Typst's
# Typst looks through every installed font for a character that none of these has.
_OTHER_FONTS = (
    "Noto Color Emoji", "Apple Color Emoji", "Noto Sans Arabic", "Noto Sans Hebrew", "Noto Sans CJK SC", "PingFang SC",
)  # fmt: skip
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NEEDS_NO_GLYPH = regex.compile(r"[\x00-\x7f\p{Default_Ignorable_Code_Point}\p{Z}]")
_LANGUAGES = {"ja": r"[\p{Hiragana}\p{Katakana}]", "ko": r"\p{Hangul}", "zh": r"\p{Han}"}  # they draw Han differently
_BLOCKS = {"p", "ul", "ol", "blockquote", "title", "h1", "h2", "h3", "h4", "h5", "h6"}
# A page for each character. One that looks like that of a noncharacter shows the sign for a missing glyph.
_PROBE = rb"""#set page(width: 40pt, height: 40pt, margin: 0pt)
#set text(font: "Libertinus Serif")
#for character in ("\u{10ffff}" + sys.inputs.data).codepoints() { page(character) }"""


class Pdf(NamedTuple):
    data: bytes
    warnings: list[str]


def render(record: Record) -> Pdf:
    title, warnings = record.row.title or record.row.id, list[str]()
    nodes: list[Node] = [["title", {}, title], ["label", {}, byline(record)]]
    for section in sections(record):
        heading = ["label", {}, ["strong", {}, section.heading], f" · {section.time}"]
        body = [node for block in section.blocks for node in _block(block, warnings)]
        nodes.append(["section", {"kind": section.kind}, heading, *body])
    return _typeset(title, nodes, warnings)


def render_answer(answer: Answer) -> Pdf:
    return _typeset(answer.title, answer.nodes, [])


def _block(block: Block, warnings: list[str]) -> list[Node]:
    label: list[Node] = [["label", {}, block.label]] if block.label else []
    if block.markdown:
        try:
            return [*label, *parse(without_escapes(block.text))]
        except TooComplex as why:
            warnings.append(f"A reply is not formatted, because {why}.")
    return [*label, ["pre" if block.code else "p", {}, block.text.rstrip().expandtabs(4)]]


def _typeset(title: str, nodes: list[Node], warnings: list[str]) -> Pdf:
    text = "".join(map(text_of, nodes))
    if len(text) > MAX_CHARS:
        raise Refused(
            f"A PDF holds up to {MAX_CHARS:,} characters, and this has {len(text):,}. Use --as html or --answer."
        )
    fonts = typst.Fonts()
    installed = set(fonts.families())
    families = [next(name for name in _BODY_FONTS if name in installed), *(n for n in _OTHER_FONTS if n in installed)]
    try:
        missing = _missing(_clean(text), fonts)
        spelt = {ord(character): f"[U+{ord(character):04X}]" for character in missing}
        nodes = [part for node in nodes for part in _prepare(node, spelt)]
        data = json.dumps({"title": _clean(title), "fonts": families, "nodes": nodes})
        pdf = _compile(Path(__file__).with_suffix(".typ").read_bytes(), data, fonts, "pdf")
    except typst.TypstError as error:
        raise Refused(f"The PDF could not be laid out: {error.message}. Use --as html, and print that.") from None
    return Pdf(pdf, [*warnings, _no_font(missing)] if missing else warnings)


def _compile(source: bytes, data: str, fonts: typst.Fonts, kind: typst.OutputFormat) -> Any:
    with tempfile.TemporaryDirectory() as empty:  # the only folder that Typst may read
        return typst.Compiler(source, root=empty, font_paths=fonts, sys_inputs={"data": data}).compile(format=kind)


def _missing(text: str, fonts: typst.Fonts) -> list[str]:
    """Return the characters that no font has. Typst itself gives no warning of them."""
    characters = list(dict.fromkeys(_NEEDS_NO_GLYPH.sub("", text)))
    if not characters:
        return []
    absent, *pages = _compile(_PROBE, "".join(characters), fonts, "svg")
    return [character for character, page in zip(characters, pages, strict=True) if page == absent]


def _no_font(missing: list[str]) -> str:
    named = ", ".join(f"{character} (U+{ord(character):04X})" for character in missing[:5])
    more = f" and {len(missing) - 5:,} more" if len(missing) > 5 else ""
    remedy = (
        "Add one in Font Book, such as a Noto font"
        if sys.platform == "darwin"
        else "Install one (on Debian or Ubuntu: sudo apt install fonts-noto-core fonts-noto-cjk fonts-noto-color-emoji)"
    )
    return f"No installed font has {named}{more}, so the PDF shows the code instead. {remedy}, and export again."


def _clean(text: str) -> str:
    return _CONTROLS.sub("", without_escapes(text))


def _prepare(node: Node, spelt: dict[int, str]) -> list[Node]:
    """Return what the layout draws for a node: clean text, with each block's direction and language."""
    if isinstance(node, str):
        return [_clean(node).translate(spelt)]
    tag, attributes = node[0], dict(node[1])
    children = [part for child in node[2:] for part in _prepare(child, spelt)]
    if tag == "table":
        return _tables(children)
    if tag in (*_BLOCKS, "th", "td", "pre"):
        text = "".join(map(text_of, children))
        if tag != "pre":
            directions = (kind for kind in map(unicodedata.bidirectional, text) if kind in ("L", "R", "AL"))
            attributes["rtl"] = next(directions, "L") != "L"
        elif re.search(r"\S{60}", text):
            attributes.pop("language", None)  # colours cut a long word into pieces that no longer break
        if language := next((name for name, script in _LANGUAGES.items() if regex.search(script, text)), None):
            attributes["lang"] = language
    if len(attributes.get("href", "")) > _MAX_ADDRESS:
        tag = "span"
    return [[tag, attributes, *children]]


def _tables(groups: list[Any]) -> list[Node]:
    """Cut a table that is too wide for the page into several, each of which repeats the first column."""
    head, *body = (row[2:] for group in groups for row in group[2:])
    tables: list[Node] = []
    for start in range(1, max(len(head), 2), _MAX_COLUMNS - 1):
        columns = [0, *range(start, min(start + _MAX_COLUMNS - 1, len(head)))]
        aligns = [head[column][1].get("align", "start") for column in columns]
        rows = [["tr", {}, *(row[column] for column in columns)] for row in (head, *body)]
        tables.append(["table", {"aligns": aligns, "longest": _TABLE_CHARS // len(columns)}, *rows])
    return tables
