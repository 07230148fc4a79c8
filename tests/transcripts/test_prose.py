import random

import pytest

from deep_worker.transcripts import prose

PIECES = [*"*_`|>#-[]()!\\ \n\n", "**", "```", "- ", "1. ", "    ", "-|-", "é", "<b>", "[é](javascript:x)", "~~"]
PIECES += ["[é](http://x)", " https://x.org ", "![](http://i)", "[e]()", "<file:///x>", "\n\na|b\n-|-\n"]


def random_texts(count):
    dice = random.Random(1)
    return ["".join(dice.choices(PIECES, k=40)) for _ in range(count)]


def elements(nodes):
    for node in nodes:
        if not isinstance(node, str):
            yield node
            yield from elements(node[2:])


@pytest.mark.parametrize(
    "text",
    ["f(*args, **kwargs) or g(*args, **kwargs)", "<b>a</b> setup.py a@b.org", "[a](data:text/html,b) [c](//d)"],
)
def test_what_only_looks_like_markup_stays_as_written(text):
    assert prose.parse(text) == [["p", {}, text]]


def test_code_keeps_its_indentation_however_the_text_was_saved():
    for text in ("    if a:\n        b\n", "\ufeff    if a:\r\n        b\r\n"):
        assert prose.parse(text) == [["pre", {}, "if a:\n    b"]]


@pytest.mark.parametrize("text", ["[a]({})", "(see {})", "<{}>", "![a]({})", "[![a](http://i)]({})", "{}."])
def test_a_link_keeps_its_last_bracket(text):
    address = "https://example.com/Tax_(law)"
    assert [node[1]["href"] for node in elements(prose.parse(text.format(address))) if node[0] == "a"] == [address]


def test_any_text_gives_only_known_tags_and_web_links():
    tags = {"p", "blockquote", "ul", "ol", "li", "hr", "pre", "code", "strong", "em", "s", "a", "span"}
    tags |= {"table", "thead", "tbody", "tr", "th", "td", *(f"h{level}" for level in range(1, 7))}
    for text in random_texts(300):
        for tag, attributes, *_ in elements(prose.parse(text)):
            assert tag in tags and set(attributes) <= {"href", "start", "align", "language"}, text
            assert tag != "a" or attributes["href"].startswith(("http://", "https://")), text


@pytest.mark.parametrize("opener", ["> ", "- ", "*a "])
def test_deep_nesting_is_refused_and_never_cut(opener):
    refused = 0
    for depth in range(1, 60):
        try:
            assert "core" in "".join(map(prose.text_of, prose.parse(opener * depth + "core" + " a*" * depth)))
        except prose.TooComplex:
            refused += 1
    assert 0 < refused < 50


def test_a_text_past_a_limit_is_refused(monkeypatch):
    for text in ("a" * (prose.MAX_CHARS + 1), f"[a]: http://{'x' * 5000}\n\n" + "[a] " * 500):
        with pytest.raises(prose.TooComplex):
            prose.parse(text)
    monkeypatch.setattr(prose, "MAX_SECONDS", -1)
    with pytest.raises(prose.TooComplex):
        prose.parse("a")
