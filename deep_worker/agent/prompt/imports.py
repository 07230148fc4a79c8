"""The `@path` imports that a Markdown text names."""

from __future__ import annotations

import re
from functools import lru_cache

_IMPORT = re.compile(r"(?<!\S)[*_(]{0,3}@((?:\\ |[^\s\\`]){1,500})")
_CODE_OR_COMMENT = re.compile(r"(?<!`)(`{1,9})(?!`).*?(?<!`)\1(?!`)|<!--.*?(?:-->|\Z)", re.DOTALL)


@lru_cache(maxsize=256)  # files are read at every turn, and seldom change
def imports_in(text: str) -> tuple[str, ...]:
    """Return the names in order, each once. Code and HTML comments import nothing."""
    if not _IMPORT.search(text):
        return ()
    from markdown_it import MarkdownIt

    blocks = MarkdownIt("commonmark", {"html": False}).disable("inline").parse(_without_comments(text))
    prose = (_CODE_OR_COMMENT.sub("`", block.content) for block in blocks if block.type == "inline")
    names = (name.partition("#")[0].rstrip(".,;:!?)*") for part in prose for name in _IMPORT.findall(part))
    return tuple(dict.fromkeys(name.replace("\\ ", " ") for name in names if name))


def _without_comments(text: str) -> str:
    """Drop the comments that begin a line, since those may span paragraphs."""
    return re.sub(r"^<!--.*?(?:-->|\Z)", "", text, flags=re.DOTALL | re.MULTILINE)
