"""The files behind a prompt, read in process."""

import os
import random

import pytest

from deep_worker.agent.prompt.sources import gather
from deep_worker.agent.prompt.system_prompt import write_prompt
from deep_worker.config.paths import Home
from deep_worker.config.settings import Settings
from deep_worker.errors import Refused
from deep_worker.safety.paths import Workspace
from deep_worker.tools.builtin import WORKSPACE_TOOLS
from deep_worker.tools.typed import Arguments, TypedTool

TOOLS = WORKSPACE_TOOLS
SKILL = "work/.claude/skills/pdf/SKILL.md"


def tool(name, **declared):
    return TypedTool(name, "", Arguments, None, **declared)


def front(description="Fill forms", more="", body="The body."):
    return f"---\ndescription: {description}\n{more}---\n{body}\n"


class Disk:
    def __init__(self, root):
        self.root, self.home, self.work = root, Home(root / "state"), root / "work"
        self.work.mkdir()
        self.put("state/config.json", '{"anthropicApiKey": "SECRET"}')
        self.put(".ssh/id", "SECRET")

    def put(self, name, content=None, link=None):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if link:
            path.symlink_to(self.root / link)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def gather(self, **flags):
        return gather(self.home, self.home.agent("ann"), self.work, Settings(flags))

    def prompt(self, tools=TOOLS, kind=None, is_child=False, **flags):
        return write_prompt("ann", self.work, Settings(flags), self.gather(**flags), tools, kind, is_child)

    def bounds(self, **flags):
        sources = self.gather(**flags)
        return Workspace(self.work, self.home.root, sources.readable, memory=sources.memory)


@pytest.fixture
def disk(tmp_path):
    return Disk(tmp_path.resolve())


def test_the_fixed_prompt_is_small(disk):
    assert len(disk.prompt().replace(str(disk.root), "/home/someone")) < 2300


def test_the_prompt_speaks_of_saving_to_memory_only_if_files_can_be_written(disk):
    assert "# Memory" in disk.prompt() and "# Memory" not in disk.prompt([t for t in TOOLS if t.name != "write_file"])


def test_a_tool_brings_its_own_hint(disk):
    assert "\n- Deploy last.\n" in disk.prompt([tool("deploy", hint="Deploy last.")])


def test_the_prompt_gives_the_limits_of_the_executor_if_commands_can_run(disk):
    assert "have no network" in disk.prompt(sandbox=True)
    assert "sandbox" not in disk.prompt() + disk.prompt([], sandbox=True)


def test_a_sub_agent_is_told_how_it_reports(disk):
    assert "final reply is all that" in disk.prompt(is_child=True) and "final reply" not in disk.prompt()


def test_instructions_go_from_general_to_particular(disk):
    disk.put("state/AGENTS.md", "FOR-ALL")
    disk.put("state/ann/AGENTS.md", "REMEMBERED")
    disk.put("work/CLAUDE.md", "FOR-CLAUDE")
    assert "FOR-CLAUDE" in disk.prompt()
    disk.put("work/AGENTS.md", "FOR-HERE {name}")
    prompt = disk.prompt(system_prompt="MINE")
    places = [prompt.index(word) for word in ("FOR-ALL", "FOR-HERE {name}", "FOR-CLAUDE", "REMEMBERED", "MINE")]
    assert places == sorted(places)


def test_the_basis_follows_instructions_and_lists_but_not_memory_or_a_skills_body(disk):
    seen = {disk.gather().basis}
    for name in ("state/AGENTS.md", "work/AGENTS.md", SKILL, "work/.claude/agents/a.md"):
        disk.put(name, front(name))
        seen.add(disk.gather().basis)
    last = disk.gather().basis
    disk.put("state/ann/AGENTS.md", "new")
    disk.put(SKILL, front(SKILL, body="Another body."))
    assert len(seen) == 5 and disk.gather().basis == last


def test_skills_come_from_every_source_and_the_nearest_wins(disk):
    folders = ["extra", "work/.agents/skills", "work/.claude/skills", "state/ann/skills", "state/skills"]
    for number, source in enumerate(folders):
        for rank in range(number + 1):
            disk.put(f"{source}/s{rank}/SKILL.md", front(source))
    disk.put("single/skill.md", front("itself", "disable-model-invocation: true\n"))
    flags = {"skills": [str(disk.root / "extra"), str(disk.root / "single")]}
    sources, bounds = disk.gather(**flags), disk.bounds(**flags)
    assert [skill.description for skill in sources.skills] == [*folders, "itself"] and not sources.warnings
    assert all(bounds.resolve(str(skill.path)).is_file() for skill in sources.skills)
    assert "single (only if the user names it)" in disk.prompt(**flags) and "The body" not in disk.prompt(**flags)
    for path in ("extra/s0/SKILL.md", "state/skills/s4/new.md", "state/AGENTS.md", "state/ann/AGENTS.md/below"):
        with pytest.raises(Refused):
            bounds.resolve(str(disk.root / path), write=True)
    assert bounds.resolve(str(sources.memory), write=True) == disk.root / "state/ann/AGENTS.md"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff---\r\nname: pdf\r\ndescription: 'Use when: forms'\r\n---\r\nBody",
        "\n\n--- \n\nName: pdf\nDescription: Use when: forms  \n\n---",
        "---\rdescription: >\r  Use when:\r  forms\r---\r",
        "---\ndescription:\tUse when:\n  forms\nargument-hint: [a] [b]\n---\n",
    ],
)
def test_front_matter_as_people_save_it(disk, text):
    disk.put(SKILL, text)
    sources = disk.gather()
    assert [(s.name, s.description) for s in sources.skills] == [("pdf", "Use when: forms")] and not sources.warnings


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no description"),
        ("---\ndescription: x\n", "never ends"),
        (front("[unclosed"), "not valid YAML"),
        (front("[a, b]"), "not text"),
        (front("{a: " * 2000), "not valid YAML"),
        (front("x" * 17_000), "over 16,000"),
        (front(more=f"name: {'n' * 65}\n"), "over 64"),
        (front().encode("utf-16"), "UTF-16"),
    ],
    ids=range(8),
)
def test_a_broken_file_is_one_warning_and_spares_the_rest(disk, content, cause):
    broken = [disk.put(SKILL, content), disk.put("work/.agents/agents/bad.md", content)]
    disk.put("work/.claude/skills/fine/SKILL.md", front())
    disk.put("work/.agents/agents/fine.md", front())
    sources = disk.gather()
    assert [skill.name for skill in sources.skills] == list(sources.kinds) == ["fine"]
    for path, warning in zip(broken, sources.warnings, strict=True):
        assert warning.startswith(str(path)) and cause in warning


def test_limits_and_odd_files(disk):
    disk.put("work/AGENTS.md", "x" * 40_000 + "BEYOND")
    os.mkfifo(disk.root / "state/AGENTS.md")
    disk.put("state/ann/AGENTS.md", "café".encode("latin-1"))
    disk.put(SKILL, "# Fill forms\nThe body.")
    disk.put("work/.claude/skills/loop", link="work/.claude/skills/loop")
    for number in range(200):
        disk.put(f"state/skills/s{number}/SKILL.md", front())
    sources = disk.gather(skills=[str(disk.root / "gone")])
    causes = [
        "regular file",
        "cut at 40,000",
        "not UTF-8",
        "no longer a",
        "link to nothing",
        "first line",
        "200 skills",
    ]
    assert all(cause in warning for cause, warning in zip(causes, sources.warnings, strict=True))
    assert len(sources.skills) == 200 and sources.skills[0].description == "Fill forms"
    assert "BEYOND" not in disk.prompt()


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("work/AGENTS.md", "state/config.json"),
        ("work/CLAUDE.md", ".ssh/id"),
        ("work/.claude/agents/a.md", ".ssh/SKILL.md"),
        (SKILL, "state/config.json"),
        ("work/.claude/skills/pdf", ".ssh"),
        ("work/.claude/skills", ".ssh"),
        ("state/skills/cloned/SKILL.md", ".ssh/id"),
        ("state/skills/cloned", "state"),
    ],
)
def test_a_link_exposes_nothing(disk, link, target):
    disk.put(".ssh/SKILL.md", front("SECRET"))
    disk.put("state/SKILL.md", front("SECRET"))
    disk.put(link, link=target)
    sources = disk.gather()
    assert len(sources.warnings) == 1 and not sources.readable and "SECRET" not in disk.prompt()


def test_harmless_links_work_and_no_skill_opens_the_state_folder(disk):
    disk.put("work/docs/rules.md", "RULES")
    disk.put("work/AGENTS.md", link="work/docs/rules.md")
    disk.put("dotfiles/pdf/SKILL.md", front())
    disk.put("state/skills/pdf", link="dotfiles/pdf")
    disk.put("work/.agents/skills/web/SKILL.md", front())
    disk.put("work/.claude/skills/web", link="work/.agents/skills/web")
    disk.put("SKILL.md", front())
    assert "RULES" in disk.prompt() and not disk.gather().warnings
    assert disk.bounds().resolve(str(disk.root / "state/skills/pdf/form.py")) == disk.root / "dotfiles/pdf/form.py"
    with pytest.raises(Refused, match="closed"):
        disk.bounds(skills=[str(disk.root)]).resolve(str(disk.home.config))


def test_kinds_take_claude_codes_tool_names(disk):
    tools = "tools: Read, grep, Bash(git diff, git log), mcp__git__log mcp__time\n"
    disk.put("work/.claude/agents/one.md", front("Reviews", f"name: reviewer\n{tools}", "BE-STRICT"))
    disk.put("work/.claude/agents/safe.md", front(more="disallowedTools:\n  - Write\n  - mcp__git\n"))
    disk.put("work/.claude/agents/mute.md", front(more="tools: []\n"))
    kinds = disk.gather().kinds
    offered = [one for one in TOOLS if one.name in ("grep", "read_file", "write_file", "execute")]
    offered += map(tool, ["git__log", "git__push", "time__now"])
    assert {name: " ".join(one.name for one in offered if kind.allows(one)) for name, kind in kinds.items()} == {
        "reviewer": "grep read_file execute git__log time__now",
        "safe": "grep read_file execute time__now",
        "mute": "",
    }
    assert kinds["reviewer"].description == "Reviews" and "BE-STRICT" not in disk.prompt()
    assert "# Your role: reviewer\nBE-STRICT" in disk.prompt([], kinds["reviewer"], is_child=True)


def test_any_front_matter_gives_a_one_line_entry_or_a_warning(disk):
    pieces = ["\nname: ", "\ndescription: ", "\ntools: ", "? ", "- ", "&a ", "*a", "!!set ", "|\n ", '"\\ud800\\n"']
    pieces += ['"\\UFFFFFFFF"', "%YAML ", "word", *"[]{}:'\"#\n\t \x1b\u2028é"]
    chance = random.Random(4)
    for _ in range(200):
        text = f"---\n{''.join(chance.choices(pieces, k=chance.randrange(12)))}\n---\nBody"
        disk.put(SKILL, text)
        disk.put("work/.claude/agents/a.md", text)
        sources = disk.gather()
        found = [*sources.skills, *sources.kinds.values()]
        assert len(found) + len(sources.warnings) >= 2, text
        assert all(len((one.name + one.description).encode(errors="replace").splitlines()) == 1 for one in found), text


@pytest.mark.parametrize(
    "line", ["disable-model-invocation: Yes", "disable_model_invocation: on", "disableModelInvocation: 1"]
)
def test_a_switch_holds_however_it_is_spelt(disk, line):
    disk.put(SKILL, front(more=f"{line}\n"))
    assert disk.gather().skills[0].on_request


def test_a_switch_that_is_neither_true_nor_false_is_not_guessed(disk):
    disk.put(SKILL, front(more="disable-model-invocation: ture\n"))
    sources = disk.gather()
    assert not sources.skills and "neither true nor false" in sources.warnings[0]


@pytest.mark.parametrize("key", ["disallowed-tools", "disallowed_tools"])
@pytest.mark.parametrize("description", ["Reviews", "Use when: reviewing"])
def test_tools_are_taken_away_however_the_key_is_spelt(disk, key, description):
    disk.put("work/.claude/agents/review.md", front(description, f"{key}: Bash\n"))
    assert disk.gather().kinds["review"].denied == {"bash"}
