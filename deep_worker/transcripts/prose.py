"""A model's Markdown as a tree, which the dashboard and the exports draw.

A node is a string, or `[tag, attributes, *children]`. The tags are HTML's and come only from the parser's rules:
HTML in the text stays text, an image becomes a link, and a link is always http or https.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from deep_worker.pacing import give_way

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

Node = str | list[Any]

MAX_CHARS = 500_000
MAX_DEPTH = 30  # a list takes two levels
MAX_SECONDS = 5  # of CPU, since some texts take the parser far longer than their size suggests
# A few characters can stand for a row of empty cells, or repeat a long address.
_MAX_TOKENS = 200_000
_MAX_LINK_CHARS = 2_000_000


class TooComplex(Exception):
    """The text is past a limit, and is to be shown as it was written. The message says which limit."""


def parse(text: str) -> list[Node]:
    """Parse CommonMark with tables, strikethrough and bare addresses."""
    if len(text) > MAX_CHARS:
        raise TooComplex(f"it has over {MAX_CHARS:,} characters")
    tree = _Tree()
    tree.add(_parser().parse(text.removeprefix("\ufeff"), {"deadline": time.thread_time() + MAX_SECONDS}))
    return tree.path[0][2:]


def text_of(node: Node) -> str:
    return node if isinstance(node, str) else "".join(map(text_of, node[2:]))


class _Tree:
    def __init__(self) -> None:
        self.path: list[list[Any]] = [["", {}]]  # the open nodes, outermost first
        self._link_chars = 0

    def add(self, tokens: Iterable[Token]) -> None:
        for token in tokens:
            give_way()
            if token.nesting > 0:
                self._open(token.tag, token)
            elif token.nesting < 0:
                self.path.pop()
            elif token.type == "inline":
                self.add(token.children or ())
            elif token.type == "image":
                self._open("a", token)
                self.add(token.children or ())
                if not text_of(image := self.path.pop()):
                    image.append(token.attrs["src"])
            elif leaf := _leaf(token):
                self.path[-1].append(leaf)

    def _open(self, tag: str, token: Token) -> None:
        if len(self.path) > MAX_DEPTH:
            raise TooComplex(f"it is nested over {MAX_DEPTH} deep")
        attributes: dict[str, Any] = {}
        if tag == "a":
            href = str(token.attrs.get("href") or token.attrs.get("src") or "")
            self._link_chars += len(href)
            if self._link_chars > _MAX_LINK_CHARS:
                raise TooComplex("its links are too long")
            # The parser lets `[label]()` through unchecked, and an image may lie inside a link.
            linked = _is_web(href) and all(node[0] != "a" for node in self.path)
            tag, attributes = ("a", {"href": href}) if linked else ("span", {})
        elif "start" in token.attrs:
            attributes["start"] = token.attrs["start"]
        elif "style" in token.attrs:
            attributes["align"] = str(token.attrs["style"]).removeprefix("text-align:")
        self.path[-1].append(node := [tag, attributes])
        self.path.append(node)


def _leaf(token: Token) -> Node:
    match token.type:
        case "fence" | "code_block":
            language = re.match(r"[\w+#-]{1,30}", token.info.strip(), re.ASCII)
            return ["pre", {"language": language[0].lower()} if language else {}, token.content.removesuffix("\n")]
        case "code_inline":
            return ["code", {}, token.content]
        case "softbreak" | "hardbreak":
            return "\n"  # a model that breaks a line means it
        case "hr":
            return ["hr", {}]
    return token.content


def _is_web(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


def _keep_to_limits(state: StateBlock | StateInline, *_: Any) -> bool:
    """This rule matches nothing. It comes first, so the parser calls it at every step."""
    give_way()
    if len(state.tokens) > _MAX_TOKENS or time.thread_time() > state.env["deadline"]:
        raise TooComplex("it has too many parts")
    return False


@cache
def _parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    # The parser silently drops what lies past its own limit of nesting, so ours must be met first.
    parser = MarkdownIt("gfm-like", {"html": False, "maxNesting": MAX_DEPTH + 5})
    parser.validateLink = _is_web  # type: ignore[method-assign, assignment]
    assert parser.linkify
    parser.linkify.set({"fuzzy_link": False, "fuzzy_email": False})  # `setup.py` is no address
    parser.block.ruler.before("table", "limits", _keep_to_limits, {"alt": ["blockquote"]})
    parser.inline.ruler.before("text", "limits", _keep_to_limits)
    parser.parse(
        "*a* http://b.c", {"deadline": float("inf")}
    )  # rules compile on first use, which threads must not share
    return parser
