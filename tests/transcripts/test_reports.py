"""The PDF export, and the export of the answer alone."""

import io
import json
import os
import re
import shutil
import subprocess
from contextlib import closing

import pypdf
import pytest

from deep_worker.errors import Refused
from deep_worker.log.entries import TurnEnd
from deep_worker.transcripts import pdf, prose
from deep_worker.transcripts.answer import Answer, final_answer
from deep_worker.transcripts.record import Record
from tests.fakes.model_server import Say
from tests.forking import Forked
from tests.terminal import Terminal
from tests.transcripts.test_prose import random_texts
from tests.world import BIN

REPORT = """# Findings

| Город | Πόλη |
|---|--:|
| **Oslo** | 412 |

See [the law](https://example.com/Tax_(law)), [a file](file:///x) and ![a chart](https://example.com/c.png).

#read("notes.txt") $x$ <script>a</script> \U0010fffd"""


def pages_of(data):
    return pypdf.PdfReader(io.BytesIO(data)).pages


def text_in(data):
    return "\n".join(page.extract_text() for page in pages_of(data))


def typeset(text):
    return pdf.render_answer(Answer(None, text, prose.parse(text)))


def on_a_terminal(world, command):
    with closing(Terminal(command, world.env, world.workspace, forks=world.forks)) as terminal:
        terminal.exit_code()
        return terminal.raw


def test_a_thread_and_its_answer_are_shared(world, model):
    (world.workspace / "notes.txt").write_text("private figures")
    model.queue(Say("Reading.", calls=[("read_file", {"file_path": "notes.txt"})]), REPORT, Say("No", stop="refusal"))
    id = world.cli_json("run", "My own prompt")["thread_id"]

    done = world.cli("export", id, "--as", "pdf", "--answer", "-o", "answer.pdf")
    assert "No installed font has" in done.stderr and "U+10FFFD" in done.stderr and "export again" in done.stderr
    data = (world.workspace / "answer.pdf").read_bytes()
    text = text_in(data)
    for part in ("Findings", "Город", "Πόλη", '#read("notes.txt") $x$ <script>a</script> [U+10FFFD]'):
        assert part in text
    assert not any(part in text for part in ("**", "|", "private figures", "My own prompt"))
    links = {note.get_object()["/A"]["/URI"] for note in pages_of(data)[0]["/Annots"]}
    assert links == {"https://example.com/Tax_(law)", "https://example.com/c.png"}

    html = world.cli("export", id, "--as", "html", "--answer").stdout
    assert '<td class="right">412</td>' in html and "<title>Findings</title>" in html
    assert not any(part in html for part in ("<script", "<img", 'href="file', "My own prompt"))
    assert world.cli("export", id, "--as", "md", "--answer").stdout == REPORT + "\n"
    assert "whole thread" in world.cli("export", id, "--as", "wdagent", "--answer", code=2).stderr

    command = [BIN / "dwcli", "export", id, "--as", "pdf"]
    assert "%PDF" not in on_a_terminal(world, command)
    whole = text_in((world.workspace / f"{id}.pdf").read_bytes())
    assert all(part in whole for part in ("My own prompt", "read_file", "private figures", "Findings"))
    assert "cannot be shown on a terminal" in on_a_terminal(world, [*command, "-o", "-"])
    with open(world.root / "redirected", "w+b") as file, open(os.devnull, "r+") as nothing:
        streams = [stream.fileno() for stream in (nothing, file, nothing)]
        assert Forked(world.forks.address, command, world.env, world.workspace, streams).wait(60) == 0
    assert (world.root / "redirected").read_bytes().startswith(b"%PDF")

    world.cli("run", "--thread", id, "More", code=None)
    done = world.cli("export", id, "--as", "json", "--answer")
    assert json.loads(done.stdout)["answer"] == REPORT and "an earlier one" in done.stderr
    model.queue(Say("No", stop="refusal"))
    unfinished = world.cli_json("run", "Another", code=None)["thread_id"]
    assert "no answer yet" in world.cli("export", unfinished, "--as", "pdf", "--answer", code=2).stderr


@pytest.mark.parametrize("end", [{"output": '{\n  "a": "*b*"\n}'}, {"totals": {"tool_result": {"a": "*b*"}}}])
def test_an_answer_that_is_data_is_shown_as_json(end):
    answer = final_answer(Record("a", None, [TurnEnd("completed", **end)], []))
    assert answer.nodes == [["pre", {"language": "json"}, '{\n  "a": "*b*"\n}']]


def test_any_markdown_can_be_laid_out():
    deepest = ["> " * 29 + "a", "- " * 14 + "b", "*a " * 28 + "c" + " a*" * 28]
    odd = [
        "#",
        "-",
        "0. a",
        "|a|\n|-|",
        "```\n```",
        f"[a](http://{'x' * 9000})",
        "&#x202e;",
        "שלום",
        "> ",
        "a||\n-|-\n|",
    ]
    nodes = [node for text in (*deepest, *odd, *random_texts(60)) for node in prose.parse(text)]
    assert pages_of(pdf.render_answer(Answer(None, "", nodes)).data)


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="There is no `pdftotext` on the PATH.")
def test_nothing_runs_off_the_page():
    word = "q" * 300
    table = "|a" * 12 + "\n" + "|-" * 12 + "\n" + f"|{word}" * 12
    text = f"{word}\n\n`{word}`\n\n```python\n{'q.q(1)+' * 50}\n```\n\n{table}"
    made = typeset(text)
    boxes = subprocess.run(["pdftotext", "-bbox", "-", "-"], input=made.data, capture_output=True).stdout.decode()
    assert max(map(float, re.findall(r'xMax="([\d.]+)"', boxes))) < 545  # the right margin is at 539 points
    assert text_in(made.data).count("q") == text.count("q") + len(word)  # the second table repeats the first column
    assert not made.warnings


def test_a_pdf_past_its_limit_is_refused():
    with pytest.raises(Refused, match="--as html"):
        pdf.render_answer(Answer(None, "", ["a" * (pdf.MAX_CHARS + 1)]))
