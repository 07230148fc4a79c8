"""The manual against the code: flags, settings, defaults, variables and links."""

import json
import re
from pathlib import Path

import pytest

from deep_worker.cli.main import make_parser
from deep_worker.config.settings import OPTIONS
from deep_worker.errors import Refused
from dwcli.commands.completion import _parser_of
from dwcli.commands.config import spelling
from dwcli.subcommands import COMMANDS

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def table(page, heading):
    """The cells of every table in a section, without the tables' headers."""
    section = (ROOT / "docs" / page).read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    tables = re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE)
    lines = [line for rows in tables for line in rows.splitlines()[2:]]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])(?:--?[a-z][a-z-]*|-[A-Z]\b)", text))


def own_flags(parser):
    """Without the launch flags, and those that the page names once for all."""
    own = [action for action in parser._actions if action.help != "==SUPPRESS==" and "launch_" not in action.dest]
    return {flag for action in own for flag in action.option_strings} - {"-h", "--help", "--format"}


def test_launch_settings():
    def expected(option):
        default = option.default
        shown = "" if not default else json.dumps(default) if default is True else default
        shown = f"{shown:,}" if isinstance(shown, int) else shown
        flags = {*option.flags, option.off} - {""}
        return sorted(flags), option.repeat, option.config, shown

    rows = table("settings.md", "Launch settings")
    found = [
        (sorted(flags_in(flag)), "…" in flag, key.strip("`"), default.strip("`")) for flag, key, default, _ in rows
    ]
    assert sorted(found) == sorted(map(expected, OPTIONS.values()))


def test_config_keys():
    with pytest.raises(Refused) as refusal:
        spelling("?")
    accepted = set(str(refusal.value).partition("The settings: ")[2].rstrip(".").split(", "))
    others = {key for row in table("settings.md", "Other keys of config.json") for key in re.findall("`(.*?)`", row[0])}
    assert others == accepted - {option.config for option in OPTIONS.values()}


def test_variables():
    source = "".join(
        path.read_text() for package in ("deep_worker", "dwcli") for path in (ROOT / package).rglob("*.py")
    )
    listed = " ".join(row[0] for row in table("settings.md", "Environment"))
    assert set(re.findall(r"DEEP_WORKER_\w+", listed)) == set(re.findall(r"DEEP_WORKER_\w+", source))


def test_the_flags_of_deep_worker():
    assert flags_in(" ".join(row[0] for row in table("commands.md", "deep-worker"))) == own_flags(make_parser())


def test_the_commands_of_dwcli_and_their_flags():
    found = {}
    for row in table("commands.md", "dwcli"):
        for use in re.findall("`(.*?)`", row[0]):
            found.setdefault(use.split()[0], set()).update(flags_in(use))
    assert found == {name: own_flags(_parser_of(name)) for name in COMMANDS}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_use_flags_that_exist_and_links_lead_somewhere(page):
    text = page.read_text()
    for program, rest in re.findall(r"(?:^|[`(]|\| )(deep-worker|dwcli) ([^`|#;)\n]*)", text, re.MULTILINE):
        words = re.sub(r"""".*?"|'.*?'""", "", rest)
        words = re.sub(r"--(host|via)( \S+)?", "", words)  # they are taken out before a command is parsed
        name = next(iter(words.split()), "")
        parser = _parser_of(name if name in COMMANDS else "attach") if program == "dwcli" else make_parser()
        assert flags_in(words) <= {*parser.flags(), "--version"}, f"{program} {rest}"
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_pages_that_the_code_names_exist():
    files = [*ROOT.glob("scripts/*"), *ROOT.glob("deep_worker/**/*.py"), *ROOT.glob("dwcli/**/*.py")]
    named = {page for file in files if file.is_file() for page in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\(docs/(\S+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}
