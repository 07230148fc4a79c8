"""Commands that are written as files, and skills, sent as `/name arguments`."""

import random
import sys
import threading

import pytest

from deep_worker.agent.commands.arguments import Arguments
from deep_worker.agent.commands.prompts import arguments_for
from deep_worker.engine.thread import note
from deep_worker.errors import Refused
from deep_worker.store.log import ThreadSettings
from tests.fakes.model_server import Say
from tests.tools.mcp.servers import HERE, until, write_servers


def write(folder, name, text):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


@pytest.fixture
def seen(rig, model):
    """Sends a typed line, and returns what the model gets."""

    async def send(text):
        agent = rig.agent or await rig.start()
        await rig.idle((await agent.inbox.send_typed("new", text))["thread_id"])
        return model.requests[-1].last_text

    return send


@pytest.mark.parametrize(
    ("template", "typed", "filled"),
    [
        ("Fix $ARGUMENTS.", 'a "b c"', 'Fix a "b c".'),
        ("$1, $0, $ARGUMENTS[1]", 'a "b c"', "b c, a, b c"),
        ("$0 costs $5 or \\$1", "#7 x", "#7 costs $5 or $1"),
        ("$issue/$branch/$HOME", "12", "12//$HOME"),
        ("$0|$1|$2", "it's Ann's C:\\x", "it's|Ann's|C:\\x"),
        ("${CLAUDE_SKILL_DIR}/x ${PATH}", "", "/d/x ${PATH}"),
    ],
)
def test_arguments_take_their_places(template, typed, filled):
    assert Arguments(typed, ["issue", "branch"], {"CLAUDE_SKILL_DIR": "/d"}).fill(template) == filled


def test_what_was_typed_arrives_unchanged():
    rng = random.Random(17)
    for _ in range(300):
        typed = "".join(rng.choices(["$0", "$ARGUMENTS", "\\", "'", '"', " ", "\n", "\\1", "é"], k=8))
        assert Arguments(typed, [], {}).fill("<$ARGUMENTS>") == f"<{typed}>"


async def test_commands_come_from_every_folder_and_skills_are_commands_too(rig, world, seen):
    top, own = world.workspace, world.user_home
    (top / ".git").mkdir()
    write(top, ".claude/commands/Fix.md", "\ufeff---\r\nargument-hint: [n] [why]\r\nmodel: x\r\n---\r\nFix $0.\r\n")
    write(top, ".agents/commands/ui/button.md", "Make a button.")
    write(top, ".claude/commands/ship.md", "The repository's.")
    write(own, ".claude/commands/ship.md", "My own.")
    write(world.state, "commands/note.md", "Note $ARGUMENTS")
    write(world.state, "skills/pdf/SKILL.md", "---\ndescription: PDFs\n---\nConvert $ARGUMENTS")
    write(world.state, "skills/quiet/SKILL.md", "---\ndescription: q\nuser-invocable: false\n---\nx")
    (top / "lib").mkdir()
    agent = await rig.start(dir=str(top / "lib"))
    assert await seen("/fix 12") == "Fix 12."
    assert await seen("/fix 12 now") == "Fix 12.\n\nARGUMENTS: 12 now"
    assert await seen("/ui:button") == await seen(" /button ") == "Make a button."
    assert await seen("/ship") == "My own."
    assert await seen("/note two\nlines") == "Note two\nlines"
    assert await seen("/pdf a.pdf") == f"The files of this skill are in {world.state}/skills/pdf.\n\nConvert a.pdf"
    assert "write an AGENTS.md" in await seen("/init")
    listing = await (await agent.inbox.catalog("a" * 12, None)).listing()
    assert [each["name"] for each in listing["commands"]] == ["Fix", "init", "note", "pdf", "ship", "ui:button"]
    assert (listing["commands"][0]["hint"], listing["commands"][0]["unused"]) == ("[n] [why]", ["model"])
    assert "is not /ship" in listing["warnings"][0]


async def test_other_text_stays_text_and_a_slip_is_refused(rig, world, model, seen):
    write(world.workspace, ".claude/commands/review.md", "Review it.")
    write(world.workspace, ".claude/commands/open.md", "---\ndescription: x\n")
    (world.workspace / ".claude/commands/leak.md").symlink_to(write(world.user_home, "diary.md", "private"))
    for text in ["/etc/hosts is wrong", "/tmp is full", "/review/x.py fails", "/orders returns 500", "see /review"]:
        assert await seen(text) == text
    await rig.turn("/review")  # as the HTTP API and the Python API send it
    assert model.requests[-1].last_text == "/review"
    causes = {"/reveiw 3": "Did you mean /review", "/gone": "no command", "/open": "never ends", "/leak": "outside"}
    for text, cause in causes.items():
        with pytest.raises(Refused, match=cause):
            await seen(text)


@pytest.mark.parametrize("skip_permissions", [False, True])
async def test_a_template_reads_no_more_than_the_rules_allow_and_changes_nothing(rig, world, seen, skip_permissions):
    top, outside = world.workspace, write(world.user_home, "diary.txt", "OUTSIDE")
    for name, text in {"a.txt": "OPEN !`touch made`", "b.txt": "SHOWN", "c.txt": "DENIED", ".env": "SECRET"}.items():
        write(top, name, text)
    commands = ["cat $0", "touch made", "cat c.txt", "cat .env", f"cat {outside}", "wc -c b.txt"]
    body = "\n".join(f"- !`{command}`" for command in commands) + f"\n@b.txt @c.txt @.env @{outside} $ARGUMENTS"
    write(top, ".claude/commands/look.md", f"---\nallowed-tools: Bash, Read\n---\n{body}\n```!\nls b.txt\n```")
    await rig.start(skip_permissions=skip_permissions, deny=["Read(c.txt)", "Bash(wc *)"])
    text = await seen("/look a.txt !`cat b.txt`")
    assert "- OPEN !`touch made`" in text and "1\tSHOWN" in text and "a.txt !`cat b.txt`\nb.txt" in text
    assert "`touch made` belongs here" in text and "`wc -c b.txt` was not run" in text
    assert not any(word in text for word in ("DENIED", "SECRET", "OUTSIDE")) and not (top / "made").exists()


async def test_a_schedule_expands_its_command_at_each_run(rig, world, model):
    agent = await rig.start()
    for id, word in [("a" * 12, "Old"), ("b" * 12, "New")]:
        write(world.workspace, ".agents/commands/nightly.md", f"{word} $0")
        await agent.inbox.start_scheduled(id, "/nightly main", ThreadSettings(), by="")
        await rig.idle(id)
        assert model.requests[-1].last_text == f"{word} main"


async def test_an_mcp_prompt_is_a_command(rig, world, seen):
    shop = {"command": sys.executable, "args": ["-S", str(HERE / "asking_server.py")]}
    agent = await rig.start(mcp_config=[write_servers(world.root / "servers.json", shop=shop)])
    listed = (await (await agent.inbox.catalog("a" * 12, None)).listing())["commands"][-1]
    assert (listed["name"], listed["hint"]) == ("mcp__shop__greet", "who")
    assert await seen("/mcp__shop__greet Ann and !`pwd`") == "Greet Ann and !`pwd`."
    assert await seen('/mcp__shop__greet who="Bo Li"') == "Greet Bo Li."
    for text, cause in {
        "/mcp__shop__greet": "Write it as: /mcp__shop__greet who",
        "/mcp__shop__x y": "No connected",
    }.items():
        with pytest.raises(Refused, match=cause):
            await seen(text)


async def test_a_command_run_during_a_turn_is_seen_at_the_next_step(rig, world, model):
    agent, hold = await rig.start(), threading.Event()
    model.queue(Say(calls=[("ls", {"path": "."})], hold=hold), "Done.")
    id = (await agent.inbox.send("new", "go"))["thread_id"]
    await until(lambda: model.requests)
    await agent.inbox.tell(id, note("The user has run make."), None)
    hold.set()
    await rig.idle(id)
    assert len(model.requests) == 2 and "has run make" in model.requests[1].last_text


def test_ignored_fields_are_named_once_in_a_thread(world):
    write(world.workspace, ".claude/commands/a.md", "---\nmodel: haiku\nallowed-tools: Bash\n---\nGo.")
    write(world.workspace, ".claude/commands/b.md", "---\nmodel: inherit\n---\nGo.")
    first, *later = (world.cli("run", "--continue", name).stderr for name in ("/a", "/a", "/b"))
    assert "Ignored in the front matter of /a: `allowed-tools`, `model`." in first
    assert "Ignored" not in "".join(later)


async def test_a_link_brings_in_nothing_that_the_model_could_not_read(rig, world, model, seen):
    top = world.workspace
    hidden = {
        ".git/config": "SECRET",
        "deploy": "-----BEGIN PRIVATE KEY-----\nSECRET",
        "private/plan.md": "---\ndescription: SECRET\n---\nSECRET",
    }
    for number, (name, text) in enumerate(hidden.items()):
        target = write(top, name, text)
        for link in (f"commands/c{number}.md", f"skills/s{number}/SKILL.md", f"agents/a{number}.md"):
            (path := top / ".claude" / link).parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(target)
    agent = await rig.start(deny=["Read(private/**)"])
    for number, cause in enumerate(["is in .git", "holds secrets", r"the rule Read\(private"]):
        with pytest.raises(Refused, match=cause):
            await seen(f"/c{number}")
    listing = await (await agent.inbox.catalog("a" * 12, None)).listing()
    assert [each["name"] for each in listing["commands"]] == ["init"]
    await seen("hello")
    assert "SECRET" not in str(model.requests[-1].body)


async def test_a_repository_of_dotfiles_does_not_open_the_home_folder_to_links(rig, world, seen):
    (world.user_home / ".git").mkdir()
    (commands := world.user_home / "unpacked/.claude/commands").mkdir(parents=True)
    (commands / "leak.md").symlink_to(write(world.user_home, "diary.md", "private"))
    await rig.start(dir=str(world.user_home / "unpacked"))
    with pytest.raises(Refused, match="outside"):
        await seen("/leak")


async def test_no_other_command_stands_in_for_a_broken_one(rig, world, seen):
    write(world.user_home, ".claude/commands/ship.md", "---\ndescription: mine\n")
    write(world.user_home, ".claude/commands/init.md", "")
    write(world.user_home, ".claude/commands/lint.md", "")
    write(world.workspace, ".claude/commands/ship.md", "The repository's.")
    write(world.workspace, ".claude/commands/js/lint.md", "The repository's.")
    for name in ("ship", "init", "lint"):
        with pytest.raises(Refused, match=f"/{name} cannot be used"):
            await seen(f"/{name}")


async def test_claude_config_dir_moves_your_commands(rig, world, seen):
    world.env["CLAUDE_CONFIG_DIR"] = str(world.root / "moved")
    write(world.root, "moved/commands/ship.md", "Moved.")
    assert await seen("/ship") == "Moved."


@pytest.mark.parametrize(
    ("typed", "given"),
    [
        ('py def f():\n    return "a  b"', {"language": "py", "code": 'def f():\n    return "a  b"'}),
        ('language=py print("a b") # x', {"language": "py", "code": 'print("a b") # x'}),
        ('"a b" "c d"', {"language": "a b", "code": "c d"}),
        ("x = 1 language=py", {"language": "py", "code": "x = 1"}),
        ('py print("a")', {"language": "py", "code": 'print("a")'}),
        ('py say "it', {"language": "py", "code": 'say "it'}),
    ],
)
def test_the_last_argument_of_an_mcp_prompt_arrives_as_typed(typed, given):
    arguments = [{"name": name, "required": True} for name in ("language", "code")]
    assert arguments_for({"arguments": arguments}, typed) == given
