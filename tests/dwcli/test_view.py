import random
import re

import pytest
from rich.cells import cell_len

from dwcli.interactive.completion import paths
from dwcli.interactive.editor import PrivateHistory
from dwcli.interactive.markdown import MarkdownStream
from dwcli.interactive.paint import Painter
from dwcli.interactive.view import View

OPENED = {
    "agent": "scout", "thread_id": "t", "model": "m", "window": 1000, "context_tokens": 100, "cost_usd": 1.0,
    "skip_permissions": False, "plan": False,
}  # fmt: skip
LIVE = {"type": "live", "status": "running", "approvals": []}
DOCUMENT = """# Title

Use `List<String>` or Map<K, V> with **care**.
日本語のテキストです。

1. one

   more
2. two

| a | b |
|---|---|
| 1 | 2 |

````python
x = '''
```

'''
````
The end."""


def stream(text, size, columns=60):
    markdown, rows, tallest = MarkdownStream(Painter(lambda: columns)), [], 0
    while text:
        cut = size()
        rows += markdown.feed(text[:cut])
        text, tallest = text[cut:], max(tallest, len(markdown.tail()))
    return [row.plain for row in rows + markdown.finish()], tallest


def shown(events, columns=80):
    painter = Painter(lambda: columns)
    view = View(painter, OPENED)
    for event in events:
        view.take(event)
    return view, "\n".join(painter.ansi([*view.finished(), *view.live(""), view.state.bar(painter.width)]))


def reply(*calls, cost=0.5):
    usage = {"input_tokens": 400, "output_tokens": 100}
    return {"type": "reply", "calls": list(calls), "usage": usage, "cost_usd": cost}


def result(text, **detail):
    return {"type": "result", "index": 0, "name": "t", "status": "ok", "text": text, "detail": detail, "duration_ms": 5}


@pytest.mark.parametrize("seed", range(5))
def test_markdown_is_the_same_however_it_arrives(seed):
    rng = random.Random(seed)
    whole, _ = stream(DOCUMENT, lambda: 10_000)
    assert stream(DOCUMENT.replace("\n", "\r\n"), lambda: rng.randint(1, 12))[0] == whole
    assert whole[1:4] == ["Title", "", "Use List<String> or Map<K, V> with care."]
    assert whole[-6:] == ["x = '''", "```", "", "'''", "", "The end."]


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        ("", "w{} "),
        ("", "w{}語"),
        ("", "- w{}\n"),
        ("```js\n", "w{}\n"),
        ("```\n", "w{};"),
        ("|a|\n|-|\n", "|w{}" + " " * 90 + "|\n"),
    ],
)
def test_an_endless_block_keeps_a_short_tail_and_loses_nothing(start, piece):
    count = 300 if "|" in start else 700
    rows, tallest = stream(start + "".join(map(piece.format, range(count))), lambda: 900)
    assert re.findall(r"w(\d+)", "".join(rows)) == [str(number) for number in range(count)]
    assert tallest < (200 if "-" in start + piece else 35)


def test_text_from_models_and_tools_is_inert():
    evil = "[red]x[/red] \x1b]0;title\x07\x1b[2J\x9b1m &#27;[2J &#x202e; [here](http://a.test/) <http://b.test/>"
    ask = {"type": "ask", "id": "1", "thread_id": "t", "tool": "t", "arguments": {"command": evil}, "reason": evil}
    _, text = shown(
        [
            LIVE,
            {"type": "input", "starts_turn": True, "text": evil, "source": "agent:x"},
            *({"type": "thinking", "text": character} for character in evil),
            *({"type": "text", "text": character} for character in f"{evil}\n```\n{evil}"),
            reply({"name": evil, "arguments": {"command": evil}}),
            result(f"{evil}\n{evil}", diff=f"+{evil}"),
            {"type": "notice", "text": evil},
            ask | {"preview": evil, "question": False, "always": [evil], "similar": [evil]},
        ],
        columns=200,
    )
    bare = re.sub(r"\x1b\[[\d;]*m", "", text)
    assert not re.search("[\x1b\x07\x9b\u202e]", bare)
    assert "[red]x[/red]" in bare and "here (http://a.test/)" in bare and "command: [red]x[/red] \\x1b]0;" in bare


@pytest.mark.parametrize("columns", [12, 40, 160])
def test_live_rows_fit_the_window(columns):
    child = {"type": "child", "thread_id": "c", "title": "調査" * 50, "status": "running", "steps": 2, "calls": []}
    call = {"name": "execute", "arguments": {"command": "語" * 200}}
    _, text = shown([LIVE, reply(call), child, {"type": "text", "text": "日本語 " * 90}], columns)
    assert "↳ 調査" in text and "working" in text
    assert max(map(cell_len, re.sub(r"\x1b\[[\d;]*m", "", text).split("\n"))) < columns


def test_the_status_bar_counts_only_what_came_after_attaching():
    view, _ = shown([reply(), LIVE, reply(), result("done", child={"cost_usd": 0.25})])
    assert view.state.bar(80).plain.startswith("working · scout · m · 50% of 1.0k · $1.75")


def test_paths_complete_in_any_case_and_hide_dot_files(tmp_path):
    (tmp_path / "Src").mkdir()
    for name in (".env", "Src/a.py", "bad\x1b[2J"):
        (tmp_path / name).touch()
    assert [paths(str(tmp_path), typed) for typed in ("", "s", ".", "Src/")] == [
        ["Src/"],
        ["Src/"],
        [".env"],
        ["Src/a.py"],
    ]


def test_the_history_file_stays_small(tmp_path):
    history = PrivateHistory(tmp_path / "history")
    for number in range(80):
        history.store_string(f"{number}\n" + "x" * 19_000)
    kept = [int(entry.split()[0]) for entry in history.load_history_strings()]
    assert 20 < len(kept) < 60 and kept == list(range(79, 79 - len(kept), -1))


def test_the_end_of_a_turn_shows_its_change_to_memory():
    view = View(Painter(lambda: 60), OPENED)
    end = {
        "type": "turn_end",
        "status": "completed",
        "reason": "",
        "steps": 1,
        "cost_usd": 0,
        "denied": [],
        "files_changed": 0,
        "verification": None,
    }
    view.take(end | {"usage": {"input_tokens": 0, "output_tokens": 0}, "memory_diff": "+Use tabs.\x1b[2K\n"})
    assert "    +Use tabs.\\x1b[2K" in [row.plain for row in view.finished()]


def test_indented_code_is_shown_as_written_and_a_lists_paragraph_is_not_code():
    code = ["    def __init__(self, *args, **kwargs):", "        f(*args, **kwargs)", "", "    # the end"]
    rows, _ = stream("\n".join(["1. one", "", "    **more**", "", "Use:", "", *code]), lambda: 7)
    assert rows[-8:] == ["    more", "", "Use:", "", *code]


def test_a_narrow_table_cuts_nothing_short():
    rows, _ = stream(f"|a|b|\n|-|-|\n|{'x' * 70}|{'y' * 70}|", lambda: 7)
    assert ("".join(rows).count("x"), "".join(rows).count("y")) == (70, 70)
