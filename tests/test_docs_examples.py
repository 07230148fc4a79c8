"""Each page's Python examples run in order, as one script, and print what their `# ->` comments say."""

import ast
import asyncio
import inspect
import re
from pathlib import Path
from unittest.mock import patch

import pytest

from deep_worker.config.providers import PROVIDERS
from deep_worker.tools.python.functions import load_tools
from tests.embedded import inside
from tests.fakes.model_server import Say

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```py(?:thon)?\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text())]

# What a model would do with the examples' tasks.
CALLS = {
    "How many bolts are left?": ("stock", {"part": "bolt"}),
    "Get the latest commits.": ("execute", {"command": "git fetch"}),
    "File a report on the outage.": ("file_report", {"title": "Outage", "body": "The disk was full."}),
}


def respond(request):
    if call := CALLS.get(request.last_text):
        return Say(calls=[call])
    if request.last_text == "Count the nuts.":
        return '{"count": 12}'
    return "There are 40." if request.last_text == '{"part": "bolt", "count": 40}' else "Done."


def test_the_examples_are_found():
    assert {"python.md", "turn-ending.md"} <= {page.name for page in PAGES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, world, model, capsys):
    model.respond, names = respond, {"__name__": "__main__"}
    with inside(world), patch.dict(PROVIDERS):  # an example registers one
        for source in BLOCK.findall(page.read_text()):
            if module := re.match(r"# (\w+)\.py\n", source):
                (world.workspace / f"{module[1]}.py").write_text(source)
                spec = re.search(rf"--tools ({module[1]}:\w+)", page.read_text())[1]
                assert load_tools([spec], str(world.workspace))[0]
                continue
            outcome = eval(compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
            if inspect.iscoroutine(outcome):
                asyncio.run(outcome)
            assert capsys.readouterr().out.splitlines() == re.findall(r"# -> (.*)", source), source
