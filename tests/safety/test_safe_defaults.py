"""Secrets, URLs, files that steer later work, Claude Code's rules and "always", in real turns."""

import json

from tests.fakes.model_server import Say
from tests.world import eventually

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n-----END OPENSSH PRIVATE KEY-----\n"


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def rules(**permissions):
    return json.dumps({"permissions": permissions})


def read(path):
    return "read_file", {"file_path": path}


def write(path):
    return "write_file", {"file_path": path, "content": "x"}


def execute(command):
    return "execute", {"command": command}


def results(model):
    return [message["text"] for message in model.requests[-1].messages if message["role"] == "tool"]


def play(world, model, calls, *flags, verdict=None, **options):
    """Make the calls in one reply and deny each approval. Returns the arguments asked about, and the results."""
    model.queue(Say(calls=calls), "done")
    thread, asked = world.detach("go", *flags, **options), []

    def finished():
        for approval in world.client.get("/v1/approvals"):
            asked.append(approval["arguments"])
            world.http("POST", f"/v1/approvals/{approval['id']}", verdict or {"approve": False})
        return world.thread(thread)["status"] == "completed"

    eventually(finished)
    return asked, results(model)


async def deny_all(rig, calls, **flags):
    """As `play`, without a daemon."""
    rig.world.model.queue(Say(calls=calls), "done")
    await rig.start(skip_permissions=False, **flags)
    return await rig.answer_all(await rig.send("go"), approve=False), results(rig.world.model)


async def all_ask(rig, calls, **flags):
    asked, said = await deny_all(rig, calls, **flags)
    assert sorted(asked, key=str) == sorted((arguments for _, arguments in calls), key=str)
    return said


async def test_reading_a_secret_asks(rig, world):
    put(world.workspace, {".env": "A=hunter2", "app/.ENV.local": "A=hunter2", "deploy": KEY, ".netrc": "hunter2"})
    (world.workspace / "notes").symlink_to(".env")
    probe = "edit_file", {"file_path": ".env", "old_string": "A=hunter3", "new_string": "b"}
    calls = [*map(read, (".env", "app/.ENV.local", "deploy", ".netrc", "notes")), probe]
    said = await all_ask(rig, [*calls, ("grep", {"pattern": ".", "path": "notes"})])
    assert set(said) == {"The user denied this call."}


def test_a_secret_does_not_reach_the_prompt_through_a_link(world, model):
    put(world.workspace, {".env": "A=hunter2"})
    (world.workspace / "AGENTS.md").symlink_to(".env")
    assert "usually holds secrets" in world.dw("a").stderr


async def test_grep_names_the_files_that_it_passes_over(rig, world):
    wide = {"bom.txt": "hunter2".encode("utf-16"), "bare.txt": "hunter2".encode("utf-16-le")}
    put(world.workspace, {".env": "A=hunter2", "deploy": KEY, **wide})
    asked, [said] = await deny_all(rig, [("grep", {"pattern": "hunter"})])
    assert not asked and "hunter2" not in said and said.startswith("No matches")
    assert "Skipped .env, deploy: may hold secrets" in said and "Skipped bare.txt, bom.txt: UTF-16" in said


def test_every_tool_that_takes_a_url_is_judged_as_fetch_url(world, model):
    put(world.workspace, {"mine.py": "def get(page_url: str):\n    return 'got'\n"})
    world.env |= {f"{name}_API_KEY": "a-made-up-key" for name in ("EXA", "TAVILY", "FIRECRAWL")}
    ok, new, bad = "https://ok.example/", "https://new.example/", "bad.example/x"
    asking = [(name, {"url": new}) for name in ("firecrawl__scrape", "firecrawl__map", "exa__findSimilar")]
    asking += [("tavily__extract", {"urls": [ok, new]}), ("get", {"page_url": new})]
    calls = [*asking, ("exa__contents", {"urls": [ok, bad]}), ("get", {"page_url": ok})]
    flags = "--allow", "fetch_url(ok.example)", "--deny", "WebFetch(domain:bad.example)", "--tools", "mine.py:get"
    asked, said = play(world, model, calls, *flags)
    assert len(asked) == len(asking) and "denies this call" in said[-2] and said[-1] == "got"


async def test_writing_what_steers_later_work_asks(rig, world):
    put(world.workspace, {".git/config": "[core]\n\thooksPath = ci/hooks\n", ".git/hooks/x": "", "skills/x": ""})
    for link, target in {"CLAUDE.md": "docs/rules.md", ".git/hooks/pre-push": "../../check.sh", "w": ".github"}.items():
        (world.workspace / link).symlink_to(target)
    paths = ["pkg/agents.MD", ".claude/settings.json", ".envrc", ".mcp.json", "w/workflows/ci.yml", "docs/rules.md"]
    latex = "documents__generateLatex", {"output_path": "skills/a.tex", "content": [{"type": "text", "text": "x"}]}
    await all_ask(
        rig, [*map(write, [*paths, "check.sh", "ci/hooks/pre-commit"]), latex], skills=[str(world.workspace / "skills")]
    )


def test_writing_the_agents_own_tools_and_servers_asks(world, model):
    servers = {"mcpServers": {"s": {"command": "false", "args": ["server.js", "."]}}}
    tool = "import near\ndef f():\n    from lib import late\n"
    put(world.workspace, {"mine.py": tool, "near.py": "", "servers.json": json.dumps(servers)})
    own = ["mine.py", "near.py", "lib/late.py", "servers.json", "server.js"]
    model.queue(Say(calls=[*map(read, own)]))  # a read counts from the next step on
    calls = [*map(write, [*own, "lib/other.py"])]
    asked, _ = play(world, model, calls, "--tools", "mine.py:f", "--mcp-config", "servers.json")
    assert [arguments["file_path"] for arguments in asked] == own


def test_an_ordinary_job_asks_only_for_its_command(world, model):
    files = {"src/env.py": "a = 1\n", ".env.example": "A=", "src/secrets.py": "", "AGENTS.md": "Be brief."}
    put(world.workspace, files | {".env": "A=1"})
    edit = "edit_file", {"file_path": "src/env.py", "old_string": "1", "new_string": "2"}
    new = ["tests/test_agents.py", "src/hooks/use.ts", "docs/skills.md", "pyproject.toml", ".gitignore"]
    calls = [*map(read, files), ("grep", {"pattern": "a"}), ("ls", {}), edit, *map(write, new), execute("make test")]
    assert play(world, model, calls)[0] == [{"command": "make test"}]


async def test_claude_codes_deny_and_ask_rules_bind_and_its_allow_rules_do_not(rig, world):
    lib, odd = world.workspace / "lib", ["Bash(curl * | sh)", "Agent(Explore)", "no rule", 7, "mcp__*"]
    shared = "\ufeff// ours\r\n" + rules(deny=[*odd, "Read(/lib/a)", "Bash(npm run test:*)"])[:-1] + ",}"
    local = rules(deny=["Edit(./gen/**)", f"Read(/{lib}/b)"], ask=["Read(c)"], allow=["Bash"])
    put(world.workspace, {".git/HEAD": "", ".claude/settings.json": shared, "lib/.claude/settings.local.json": local})
    put(world.user_home, {".claude/settings.json": rules(deny=["Read(/d)"])})
    denied = [*map(read, "abd"), write("gen/x"), execute("npm run test -- x")]
    asked, said = await deny_all(rig, [*denied, read("c"), execute("sleep 0")], dir=str(lib))
    assert all("denies this call" in text for text in said[:5])
    assert asked == [{"file_path": "c"}, {"command": "sleep 0"}]


async def test_an_edit_to_claude_codes_settings_reaches_a_running_turn(rig, world, model):
    put(world.workspace, {"next.json": rules(deny=["Read(a)"]), ".claude/x": ""})
    model.queue(Say(calls=[execute("cp next.json .claude/settings.json")]), Say(calls=[read("a")]), "done")
    await rig.turn("go")
    assert "denies this call" in results(model)[-1]


def test_damaged_claude_code_settings_stop_the_turn(world, model):
    put(world.workspace, {".claude/settings.json": '{"permissions":\n{"deny": ["Read(a)"'})
    done = world.cli("run", "go", code=None)
    assert done.returncode and "settings.json" in done.stderr and "line 2" in done.stderr and not model.requests


def test_flags_in_claude_codes_spelling_bind(world, model):
    world.env["TAVILY_API_KEY"] = "a-made-up-key"
    deny = ["Read(/private/**)", "Edit(/src/gen/**)", "read_file(/open)", "WebSearch"]
    put(world.workspace, {"open": "fine"})
    calls = [read("private/a"), write("src/gen/a"), ("tavily__search", {"query": "q"}), read("open")]
    _, said = play(world, model, calls, *(f"--deny={rule}" for rule in deny))
    assert ["denies this call" in text for text in said] == [True, True, True, False]


def test_a_rule_that_can_match_no_tool_is_reported(world):
    put(world.workspace, {".claude/settings.json": rules(ask=["NotebookEdit"])})
    world.write_config(permissions={"allow": ["deploy"]})
    warned = world.dw("a", "--deny", "exceute", "--allow", "pytest", "--allow", "grep", "--allow", "git__*").stderr
    assert warned.count("allow rule") == 1 and "For a command, write execute(pytest *)" in warned
    assert "deny rule exceute matches none" in warned and "NotebookEdit" in warned


def test_mail_sees_the_rules_of_claude_code(world, model):
    for folder in (world.workspace, world.root / "same"):
        put(folder, {".claude/settings.json": rules(deny=["Read(./a)"])})
    put(world.root, {"loose/x": ""})
    for name in ("same", "loose"):
        world.dw(name, "--dir", world.root / name)
        world.dw("--stop", name)
    mails = [("send_message_to_agent", {"agent": name, "message": "hi"}) for name in ("loose", "same")]
    assert [arguments["agent"] for arguments in play(world, model, mails)[0]] == ["loose"]


def test_always_holds_for_one_workspace(world, model):
    put(world.root, {"other/x": ""})
    assert play(world, model, [execute("sleep 0")], verdict={"approve": True, "always": True})[0]
    assert not play(world, model, [execute("sleep 0")])[0]
    assert play(world, model, [execute("sleep 0")], cwd=world.root / "other")[0]


async def test_a_blocked_command_piped_into_a_shell_is_denied(rig):
    asked, [said] = await deny_all(rig, [execute("echo 'dd if=/dev/null of=/dev/null' | sh")])
    assert not asked and "never run" in said


async def test_a_read_outside_asks_unless_its_folder_was_added(rig, world, model):
    base = world.workspace.parent
    put(base, {"added/a": "first", "other/b": "second"})
    calls = [read("../added/a"), read("../other/b")]
    model.queue(Say(calls=calls))
    await rig.start(skip_permissions=False, add_dir=[str(base / "added")])
    asked = await rig.answer_all(await rig.send("go"), approve=True)
    assert asked == [{"file_path": "../other/b"}] and results(model) == ["1\tfirst", "1\tsecond"]
