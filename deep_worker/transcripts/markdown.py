"""The Markdown export puts every message in a code fence, so none can add a heading, a link or a remote image."""

import re

from deep_worker.transcripts.outline import byline, sections, without_escapes
from deep_worker.transcripts.record import Record


def render(record: Record) -> str:
    paragraphs = [f"# {_inline(record.row.title or record.row.id)}", _inline(byline(record))]
    for section in sections(record):
        paragraphs.append(f"{'###' if section.kind == 'result' else '##'} {_inline(section.heading)} · {section.time}")
        for block in section.blocks:
            if block.label:
                paragraphs.append(_inline(block.label))
            # All backticks in a line count, because removing control characters later can join two runs of them.
            fence = "`" * max(3, 1 + max(line.count("`") for line in block.text.split("\n")))
            paragraphs.append(f"{fence}text\n{block.text.rstrip()}\n{fence}")
    return "\n\n".join(paragraphs) + "\n"


def _inline(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>&#~|$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(without_escapes(text).split()))
