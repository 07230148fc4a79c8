"""`dwcli trust`: what a workspace offers loads only as the user saw it."""

import json
import random
import shutil
import subprocess
import sys

import pytest

from deep_worker.config.paths import Home
from deep_worker.safety.trust import Trust
from dwcli.commands.trust import _describe
from tests.fakes.model_server import Say
from tests.safety.test_safe_defaults import execute, play, put, rules
from tests.terminal import Terminal
from tests.tools.mcp.servers import HERE, pids, write_servers
from tests.world import BIN, alive, eventually

SETTINGS = ".claude/settings.json"


def guard(command, **more):
    return json.dumps({"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": command}]}]}, **more})


@pytest.fixture
def trust(tmp_path):
    (tmp_path / "w").mkdir()
    return lambda folder="w": Trust(Home(tmp_path / "state"), tmp_path / folder)


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        ('"$CLAUDE_PROJECT_DIR"/bin/check', "bin/check"),
        ("python3 ${CLAUDE_PROJECT_DIR}/bin/a.py --fast", "bin/util.py"),
        ("cat | bash -c 'cd bin && sh run.sh'", "bin/lib.sh"),
        ('sh "my hook.sh"', "my hook.sh"),
        ("python -m bin.a", "bin/a.py"),
        ("sh later.sh", "later.sh"),
        ("make lint", "Makefile"),
        ("npm run lint", "package.json"),
    ],
)
def test_a_changed_script_needs_trust_again(trust, tmp_path, command, changed):
    files = {"bin/check": "#!/bin/sh", "bin/a.py": "import os, util", "bin/util.py": "", "bin/lib.sh": ""}
    files |= {"bin/run.sh": '. "$(dirname "$0")"/lib.sh', "my hook.sh": "", "Makefile": "", "package.json": "{}"}
    put(tmp_path / "w", files | {SETTINGS: guard(f"{command} >> log.txt", permissions={"allow": ["Bash"]})})
    assert not trust().hooks() and not trust().allow_rules()
    trust().grant()
    loaded = trust()
    put(tmp_path / "w", {"log.txt": "ran"})
    assert loaded.hooks()[0][1]["PreToolUse"] and loaded.allow_rules() and not loaded.changed()
    put(tmp_path / "w", {changed: "#!/bin/sh\nother" if changed != "package.json" else '{"scripts": {"lint": "x"}}'})
    assert loaded.changed() and not trust().hooks() and not trust().allow_rules()
    assert "new or changed hooks" in trust().notice()


def test_only_what_was_shown_is_trusted_and_a_new_rule_leaves_the_rest(trust, tmp_path):
    put(tmp_path / "w", {".git/HEAD": "", "sub/x": "", SETTINGS: guard("true", permissions={"allow": ["Bash(ls)"]})})
    shown = trust()
    put(tmp_path / "w", {SETTINGS: "\ufeff// ours\r\n" + guard("true", permissions={"allow": ["Bash(ls)", "Bash"]})})
    shown.grant()
    assert [item.content for item in trust("w/sub").allow_rules()] == ["Bash(ls)"] and trust("w/sub").hooks()
    shutil.copytree(tmp_path / "w", tmp_path / "copy")
    assert not trust("copy").hooks()
    next((tmp_path / "state/.trust").iterdir()).write_text('{"digests": 3')
    assert not trust().hooks()


def test_any_file_is_read_without_a_crash_and_shown_without_hidden_characters(trust, tmp_path):
    draw = random.Random(17)
    words = ["\x1b[2K", "\r", "\n", "\u202e", "\u200b", "\x9b", "\ud800", "\0", "a.sh", "'", "cd", "-m", " ", "x" * 300]

    def value(depth):
        if not depth:
            return draw.choice([None, 3, *("".join(draw.choices(words, k=4)) for _ in range(6))])
        keys = draw.sample(["command", "args", "cwd", "envFile", "hooks", draw.choice(words)], 3)
        return draw.choice([[value(depth - 1)], {key: value(draw.randrange(depth)) for key in keys}])

    for _ in range(60):
        settings = {"hooks": {"Stop": [value(3)]}, "permissions": {"allow": [value(0)]}}
        put(tmp_path / "w", {SETTINGS: json.dumps(settings), ".mcp.json": json.dumps({"mcpServers": [value(3)]})})
        found = trust()
        assert len(found.items) >= 2 and not found.problems and "".join(_describe(found.items)).isprintable()
        found.grant()
        assert not trust().pending()


def test_rules_and_servers_load_once_trusted_and_go_when_revoked(world, model):
    shutil.copy(HERE / "plain_server.py", world.workspace / "server.py")
    script = f"echo $$ >> pids; exec {sys.executable} -S server.py one"
    write_servers(world.workspace / ".mcp.json", one={"command": "sh", "args": ["-c", script]})
    put(world.workspace, {SETTINGS: rules(allow=["Bash(touch *)"])})
    said = world.cli("run", "hello").stderr
    assert said.count("untrusted allow rules and MCP servers") == 1 and not (world.workspace / "pids").exists()
    assert "--yes" in world.cli("trust", code=None).stderr
    assert "own terminal" in world.cli("trust", "--yes", env={"DEEP_WORKER_CALL": "a/b"}, code=None).stderr
    assert world.cli_json("trust", "--list") == []

    terminal = Terminal([BIN / "dwcli", "trust"], world.env, world.workspace, forks=world.forks)
    terminal.see("It also covers the file server.py")
    terminal.see("[y/N]")
    terminal.enter(" Y")
    assert terminal.exit_code() == 0
    terminal.close()
    edit = "edit_file", {"file_path": "server.py", "old_string": "A quick-starting", "new_string": "An"}
    asked, said = play(world, model, [execute("touch made"), edit], "--continue")
    assert [call["file_path"] for call in asked] == ["server.py"] and (world.workspace / "made").exists(), said
    server = pids(world.workspace)[0]
    assert alive(server)
    assert [row["state"] for row in world.cli_json("trust", "--list")] == ["trusted"]

    world.cli("trust", "--revoke")
    assert play(world, model, [execute("touch again")], "--continue")[0] == [{"command": "touch again"}]
    eventually(lambda: not alive(server))
    assert "untrusted allow rules" in world.dw("--doctor", code=None).stdout


async def test_a_worktree_has_its_checkouts_trust(rig, world, model):
    put(world.workspace, {"g.sh": "exit 0", SETTINGS: guard("sh g.sh", permissions={"allow": ["Bash(touch *)"]})})
    script = "git init -q && git add . && git -c user.name=T -c user.email=t@example.invalid commit -qm a"
    subprocess.run(["sh", "-c", script], cwd=world.workspace, env=world.env, check=True)
    Trust(world.home, world.workspace).grant()
    await rig.start(worktree=True, skip_permissions=False, unattended=True)
    model.queue(Say(calls=[execute("touch made")]), "done")
    await rig.turn("go")
    assert list(world.user_home.rglob("made")) and not (world.workspace / "made").exists()
