"""This module lays a thread out as sections of plain text with headings, for the Markdown, HTML and PDF exports."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from deep_worker.config.paths import iso
from deep_worker.config.services import shown
from deep_worker.log.entries import Answer, Entry, Input, Reply, Result, Summary, TurnEnd
from deep_worker.transcripts.record import Record, arguments_text


class Block(NamedTuple):
    label: str
    text: str
    code: bool = False
    markdown: bool = False


class Section(NamedTuple):
    kind: str
    heading: str
    time: str
    blocks: list[Block]


def without_escapes(text: str) -> str:
    """Remove terminal escape sequences. Do this before adding markup, which an unfinished sequence would swallow."""
    return re.sub(r"\x1b(?:\[[0-?]*[ -/]*[@-~])?", "", text)


def byline(record: Record) -> str:
    row = record.row
    return f"Thread {row.id} of {record.agent} · {row.status} · steps: {row.steps} · times in UTC"


def sections(record: Record) -> Iterator[Section]:
    for entries, suffix in ((record.entries, ""), (record.queued, " (queued)")):
        for entry in entries:
            if shown := _describe(entry):
                heading, blocks = shown
                time = iso(entry.time)[:19].replace("T", " ")
                yield Section(entry.kind, heading + suffix, time, [block for block in blocks if block.text.strip()])


def _describe(entry: Entry) -> tuple[str, list[Block]] | None:
    match entry:
        case Input():
            return entry.source.capitalize() + f" ({entry.by})" * bool(entry.by), [
                Block("", entry.text),
                *(Block("Attached", name) for name in entry.attached),
            ]
        case Reply():
            calls = [Block(f"Call: {shown(call.name)}", arguments_text(call, 2), True) for call in entry.calls]
            said = [
                Block("Thinking", entry.thinking),
                Block("Reply" if entry.thinking else "", entry.text, markdown=True),
            ]
            return f"Assistant, step {entry.step}", [*said, *calls]
        case Result():
            images = [Block("Image, not included", image.source) for image in entry.images]
            return f"Result of {entry.name}: {entry.status}", [Block("", entry.text, True), *images]
        case Answer():
            verdict = "Approved" if entry.approved else "Denied"
            return verdict + f" by {entry.by}" * bool(entry.by), [Block("", entry.text)]
        case Summary():
            return "Summary of earlier messages", [Block("", entry.text)]
        case TurnEnd() if entry.status != "completed":
            return f"Turn {entry.status}", [Block("", entry.reason)]
    return None
