"""A shell word, with its quoting removed."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node


@dataclass(slots=True, frozen=True)
class Word:
    text: str  # expansions stay as they were written
    literal: bool = True  # the program gets exactly `text`
    pattern: bool = False  # it has an unquoted wildcard or brace


def source(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def join(words: list[Word], separator: str = "") -> Word:
    return Word(
        separator.join(word.text for word in words),
        all(word.literal for word in words),
        any(word.pattern for word in words),
    )


def read_word(node: Node) -> Word:
    text = source(node)
    match node.type:
        case "command_name" | "concatenation" | "variable_assignment" | "translated_string":
            parts = [c for c in node.children if c.type != "$" or node.type != "translated_string"]
            word = join([read_word(part) for part in parts])
            return Word(word.text) if word.text == "{}" else word
        case "raw_string":
            return Word(text[1:-1])
        case "ansi_c_string":
            return _ansi_c(text[2:-1])
        case "string":
            plain = all(child.type == "string_content" for child in node.named_children)
            return Word(re.sub(r'\\\n|\\([$`"\\])', r"\1", text[1:-1]), plain)
        case _ if node.child_count:
            return Word(text, literal=False)
    pattern = text != "[" and bool(re.search(r"[*?\[{]", re.sub(r"\\.|\{\}", "", text)))
    return Word(re.sub(r"\\\n|\\(.)", r"\1", text), not pattern and not text.startswith("~"), pattern)


def _ansi_c(text: str) -> Word:
    known = r"""\\(?:[abfnrtv\\'"]|[0-3]?[0-7]{1,2}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})"""
    decoded = re.sub(known, lambda escape: codecs.decode(escape[0], "unicode_escape"), text)
    return Word(decoded, "\\" not in re.sub(known, "", text))


def read_words(nodes: list[Node], script: bytes) -> list[Word]:
    """Read words, joining those that the grammar splits but the shell does not, as at a line continuation."""
    words: list[Word] = []
    end = 0
    for node in nodes:
        word = read_word(node)
        if words and not script[end : node.start_byte].replace(b"\\\n", b""):
            word = join([words.pop(), word])
        words.append(word)
        end = node.end_byte
    return words
