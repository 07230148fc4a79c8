"""Which instruction files are read, in which order, and what an import may reach."""

import random
from pathlib import Path

import pytest

from deep_worker.agent.environments import saved_part
from deep_worker.agent.prompt.files import Unusable
from deep_worker.agent.prompt.imports import imports_in
from deep_worker.agent.prompt.kind_models import model_for
from deep_worker.agent.prompt.kinds import Kind
from deep_worker.agent.prompt.sources import gather
from deep_worker.config.settings import Settings
from tests.agent.prompt.test_sources import Disk


@pytest.fixture
def disk(tmp_path):
    disk = Disk(tmp_path.resolve())
    disk.put("work/.git/config", "SECRET")
    return disk


def load(disk, folder="work", **flags):
    settings = Settings({"dir": str(disk.root / folder), **flags}, {"HOME": str(disk.root)})
    return gather(disk.home, disk.home.agent("ann"), disk.root / folder, settings)


def texts(sources):
    return [text for _, text in sources.instructions]


def test_files_go_from_the_users_own_down_to_the_working_folder(disk):
    names = [".codex/AGENTS.md", ".claude/CLAUDE.md", ".claude/rules/a.md", "state/AGENTS.md"]
    names += [f"work/{name}" for name in ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")]
    names += ["work/.claude/rules/deep/b.md", "work/lib/AGENTS.override.md"]
    for name in [*names, "AGENTS.md", "work/lib/AGENTS.md", "work/other/AGENTS.md", "work/lib/pkg/AGENTS.md"]:
        disk.put(name, name)
    sources = load(disk, "work/lib")
    assert texts(sources) == names and not sources.warnings


def test_a_claude_md_that_imports_agents_md_gives_both_once(disk):
    disk.put("work/AGENTS.md", "SHARED")
    disk.put("work/CLAUDE.md", "\ufeff@AGENTS.md\r\nMORE")
    disk.put("work/CLAUDE.local.md", link="work/AGENTS.md")
    sources = load(disk)
    assert texts(sources) == ["SHARED", "@AGENTS.md\nMORE"] and not sources.warnings
    assert "same text" in sources.reader.start.why[disk.work / "CLAUDE.local.md"]


def test_code_comments_and_addresses_import_nothing():
    text = "See @a.md, **@b/__c__.md#top** and (@my\\ file).\n\n`x @no` ``` ` @no ``` me@no.org <!-- @no -->\n\n"
    text += "```\n@no\n```\n\n    @no\n\n- item\n\n    @d.md\n  ~~~\n  @no\n  ~~~\n\n<!--\n\n@no\n\n-->\n"
    assert imports_in(text) == ("a.md", "b/__c__.md", "my file", "d.md")


def test_limits_and_missing_files_are_reported(disk):
    disk.put("work/CLAUDE.md", "@1.md @gone.md @someone " + " ".join(f"@big{n}.md" for n in range(6)))
    for n in range(1, 7):
        disk.put(f"work/{n}.md", f"@{n + 1}.md @CLAUDE.md")
        disk.put(f"work/big{n - 1}.md", str(n) * 39_000)
    sources = load(disk)
    assert len(sources.instructions) == 1 + 5 + 5
    assert all(c in w for c, w in zip(["5 files deep", "no such file", "200,000"], sources.warnings, strict=True))


@pytest.mark.parametrize(
    "name",
    [".env", "plain.md", "key.txt", "../out.md", "~/out.md", "door/out.md", ".git/config", "denied.md", "held/a.md"],
)
def test_a_projects_import_reaches_no_secret_denied_or_outside_file(disk, name):
    for secret in ("work/.env", "out.md", "work/denied.md", "work/held/a.md"):
        disk.put(secret, "SECRET")
    disk.put("work/key.txt", "-----BEGIN RSA PRIVATE KEY-----\nSECRET")
    disk.put("work/plain.md", link="work/.env")
    disk.put("work/door", link=".")
    disk.put("work/.claude/settings.json", '{"permissions": {"deny": ["Read(./held/**)"]}}')
    disk.put("work/CLAUDE.md", f"@{name}")
    sources = load(disk, deny=["read_file(denied.md)"])
    assert texts(sources) == [f"@{name}"] and len(sources.warnings) == 1 and "imports it" in sources.warnings[0]


def test_a_rule_against_reading_stops_the_users_imports_but_not_their_own_files(disk):
    disk.put("state/AGENTS.md", "@~/mine.md")
    disk.put("mine.md", "SECRET")
    assert texts(load(disk, deny=["Read(~/**)"])) == ["@~/mine.md"]


def test_the_users_imports_may_leave_the_project_but_lend_it_no_trust(disk):
    disk.put(".claude/CLAUDE.md", "@~/mine.md @~/.ssh/id @~/state/config.json @~/work/theirs.md")
    disk.put("mine.md", "MINE")
    disk.put("private.md", "SECRET")
    disk.put("work/theirs.md", "@~/private.md")
    sources = load(disk)
    assert texts(sources)[1:] == ["MINE", "@~/private.md"] and len(sources.warnings) == 3


@pytest.mark.parametrize(
    "paths", ['"src/**/*.{ts,tsx}"', "**/*.tsx, lib/*", "\n  - **/*.tsx\n  - lib/*", "['/src/']", '\n  - "*.tsx"']
)
def test_a_rule_waits_for_its_paths(disk, paths):
    disk.put("work/.claude/rules/ui.md", f"---\npaths: {paths}\n---\nRULE")
    disk.put("work/node_modules/a/AGENTS.md", "THEIRS")
    sources = load(disk)
    found = [sources.reader.for_paths([disk.work / name]).texts for name in ("src/a/b.tsx", "node_modules/a/b.py")]
    assert not sources.instructions and [list(each.values()) for each in found] == [["RULE"], []]


def test_any_web_of_imports_ends_and_gives_each_text_once(disk):
    chance, names = random.Random(17), ["CLAUDE.md", "a.md", "b.md", "sub/a.md", "sub/b.md"]
    disk.put("a.md", "SECRET")
    for _ in range(60):
        for name in names:
            disk.put(f"work/{name}", " ".join(f"@{n}" for n in chance.choices([*names, "../a.md", "../b.md"], k=2)))
        sources = load(disk)
        assert len(set(texts(sources))) == len(sources.instructions) > 0 and "SECRET" not in texts(sources)
        assert all(sources.reader.imports(Path(path)) for path, _ in sources.instructions[1:])


@pytest.mark.parametrize(
    ("provider", "now", "wanted", "gets"),
    [
        ("anthropic", "claude-opus-5-6", "Haiku", "claude-haiku-5-5"),
        ("anthropic", "claude-opus-4-8", "opus", ""),
        ("anthropic", "claude-opus-5-6", "inherit", ""),
        ("anthropic", "claude-opus-5-6", "anthropic:claude-sonnet-4-6", "claude-sonnet-4-6"),
        ("bedrock", "global.anthropic.claude-opus-5-6", "sonnet[1m]", "global.anthropic.claude-sonnet-5-6"),
        ("openrouter", "anthropic/claude-opus-5.6", "haiku", "anthropic/claude-haiku-5.5"),
        ("ollama", "qwen3", "sonnet", ""),
        ("ollama", "qwen3", "llama3:8b", "llama3:8b"),
        ("ollama", "qwen3", "gpt-oss:120b-cloud", None),
        ("ollama", "qwen3", "openai:gpt-5", None),
        ("ollama", "qwen3", "ollama:openai:gpt-5", None),
        ("openai", "gpt-5", "claude-sonnet-5-6", None),
        ("openai", "gpt-5", "local", None),
        ("openrouter", "anthropic/claude-opus-5.6", "other/model", None),
        ("claude-code", "claude-opus-5-6", "--claude-flag", None),
        ("scripted", "script.json", "other.json", None),
    ],
)
def test_a_kind_chooses_only_among_the_providers_own_models(provider, now, wanted, gets):
    given = Kind("a", "", "", model=wanted), Settings({"provider": provider, "model": now})
    if gets is None:
        with pytest.raises(Unusable):
            model_for(*given)
    else:
        assert model_for(*given) == gets


@pytest.mark.parametrize("folder", ["moved", ".claude"])
def test_deny_rules_bind_in_claude_config_dir_and_in_the_usual_folder(disk, folder):
    disk.put(f"{folder}/settings.json", '{"permissions": {"deny": ["Read(plan.md)"]}}')
    disk.put("work/CLAUDE.md", "@plan.md")
    disk.put("work/plan.md", "SECRET")
    after_a_reboot = saved_part({"HOME": str(disk.root), "CLAUDE_CONFIG_DIR": "~/moved"})
    settings = Settings({"dir": str(disk.work)}, after_a_reboot)
    assert texts(gather(disk.home, disk.home.agent("ann"), disk.work, settings)) == ["@plan.md"]
