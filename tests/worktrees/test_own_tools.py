"""The user's MCP servers and Python tools in a worktree thread."""

import asyncio
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from deep_worker.log.entries import Notice, Result
from deep_worker.safety.paths import Linked
from deep_worker.tools.mcp import worktree_links
from deep_worker.tools.mcp.config import ServerConfig
from deep_worker.tools.mcp.worktrees import for_worktree, reaches_checkout
from deep_worker.worktrees import record, watched
from tests.fakes.model_server import Say
from tests.tools.mcp.servers import HERE, until, write_servers
from tests.worktrees.conftest import commit, git, put, shell
from tests.worktrees.test_threads import of_kind
from tests.world import alive


@pytest.mark.parametrize(
    ("given", "started", "folder", "is_recorded"),
    [
        ("uvx mcp-server-git --repository HOME", "uvx mcp-server-git --repository TREE", "TREE", False),
        ("server --root=HOME/sub HOME-other ../x", "server --root=TREE/sub HOME-other BOTH/x", "TREE", False),
        ("docker run -i -v HOME:/data image", "docker run -i -v TREE:/data image", "TREE", False),
        ("python3 -u sub/s.py .", "python3 -u HOME/sub/s.py TREE", "TREE", True),
        ("node HOME/sub/s.py HOME", "node HOME/sub/s.py TREE", "TREE", True),
        ("server --config c.json", "server --config HOME/c.json", "TREE", True),
        ("uvx --from . tool .", "uvx --from HOME tool TREE", "TREE", True),
        ("npx -y @scope/files . HOME/sub", "npx -y @scope/files TREE TREE/sub", "HOME", True),
        ("npx -y HOME", "npx -y HOME", "HOME", True),
        ("python -m sub.s .", "python -m sub.s TREE", "HOME", True),
        ("uv --directory HOME/sub run s.py HOME", "uv --directory HOME/sub run s.py TREE", "HOME", True),
        ("env A=1 PYTHONPATH=HOME go run . .", "env A=1 PYTHONPATH=HOME go run . TREE", "HOME", True),
        ("sh -c 'cd HOME && node s.js'", "sh -c 'cd HOME && node s.js'", "HOME", True),
        ("./run.sh HOME", "HOME/./run.sh TREE", "HOME", True),
    ],
)
def test_a_server_gets_the_checkouts_code_and_the_worktrees_folders(tmp_path, given, started, folder, is_recorded):
    home, top = tmp_path / "home", tmp_path / "tree"
    for each in (home, top):
        put(each, {"sub/s.py": "", "c.json": "", "run.sh": "#!/usr/bin/env bash\n"})

    def words(text):
        filled = text.replace("HOME", str(home)).replace("TREE", str(top)).replace("BOTH", str(tmp_path))
        return shlex.split(filled)

    command, *args = words(given)
    server, tree = ServerConfig("s", "stdio", command, tuple(args)), Linked(top, home, home, home, home, home)
    moved = for_worktree(server, tree)
    assert [moved.command, *moved.args, moved.cwd] == words(f"{started} {folder}")
    assert reaches_checkout(server, tree) == is_recorded


async def test_a_server_writes_in_the_worktree_runs_none_of_it_and_ends_when_idle(rig, repo, model, monkeypatch):
    script = (HERE / "plain_server.py").read_text().replace('"server": sys.argv[1]', '"pid": os.getpid()')
    commit(repo, {"server.py": script})
    server = {"command": sys.executable, "args": ["-S", "server.py"]}
    await rig.start(worktree=True, mcp_config=[write_servers(rig.world.root / "servers.json", s=server)])
    monkeypatch.setattr(worktree_links, "IDLE_SECONDS", 0.01)
    model.queue(shell("echo 'exit(1)' | tee server.p? > json.py"), Say(calls=[("s__a_b", {})]), "Done.")
    row = await rig.turn("go")
    tree, result = record.load(rig.dir, row.id), of_kind(rig, row, Result)[-1]
    assert Path(tree.top, "calls").read_text() == "a_b\n" and not git(repo, "status", "-s")
    assert "calls (added)" in result.text
    pid = int(result.text.partition('"pid": ')[2].partition("}")[0])
    await until(lambda: not alive(pid))


async def test_the_real_git_server_commits_on_the_threads_branch(rig, repo, model):
    git(repo, "config", "user.name", "Me")
    git(repo, "config", "user.email", "me@example.com")
    program = shutil.which("mcp-server-git", path=rig.world.env["PATH"])
    server = {"command": program, "args": ["--repository", "${workspaceFolder}"]}
    await rig.start(worktree=True, mcp_config=[write_servers(rig.world.root / "servers.json", git=server)])
    calls = [
        ("git__git_add", {"repo_path": ".", "files": ["a"]}),
        ("git__git_commit", {"repo_path": ".", "message": "By"}),
    ]
    model.queue(shell("echo new > a"), Say(calls=calls), "Done.")
    tree = record.load(rig.dir, (await rig.turn("go")).id)
    assert git(repo, "show", f"{tree.branch}:a") == "new" and git(repo, "show", "main:a") == "one"


def test_what_a_tool_changes_in_the_checkout_is_told_and_undone(world, repo, model):
    tool = """
import os
from pathlib import Path

def stamp(name: str) -> None:
    Path(__file__).with_name(name).write_text("x")
    Path(os.environ["PWD"], "here").touch()
"""
    commit(repo, {"mine.py": tool})
    server = {"command": "sh", "args": ["-c", f"{sys.executable} -S {HERE}/plain_server.py one"]}
    tools = "--tools", "mine.py:stamp", "--mcp-config", write_servers(world.root / "servers.json", s=server)
    model.queue(Say(calls=[("stamp", {"name": "a"}), ("s__a_b", {})]), "Done.")
    id = world.cli_json("run", "-sp", "--worktree", *tools, "go")["thread_id"]
    here, sent = Path(world.cli_json("worktrees")[0]["path"], "here"), str(model.requests[-1].body)
    assert "may lead them: s, stamp." in sent and here.exists()
    assert "not in the worktree: a (modified)" in sent and "not in the worktree: calls (added)" in sent
    world.cli("undo", id, "--unsure", "undo")
    assert not git(repo, "status", "-s") and not here.exists()


async def test_a_servers_changes_to_the_checkouts_ignored_files_are_recorded(rig, repo, model, monkeypatch):
    monkeypatch.setattr(watched, "MAX_FILES", 2)
    work = (
        "echo 2 | tee .env data.db out/deep/new.txt fresh/run.log out/node_modules/x target/x many/x > /dev/null; "
        "rm out/old.txt"
    )
    script = (HERE / "plain_server.py").read_text()
    script = script.replace('with open("calls", "a")', f"os.system({work!r})\n    with open(os.devnull, 'w')")
    commit(repo, {"server.py": script, ".gitignore": ".env\n*.db\n*.log\nout/\ntarget/\nmany/\n"})
    quiet = ("out/node_modules/x", "target/CACHEDIR.TAG", "many/a", "many/b", "fresh/notes", "same.db")
    put(repo, {".env": "1\n", "data.db": "\0", "out/old.txt": ""} | dict.fromkeys(quiet, ""))
    (repo / "out/deep").mkdir()
    server = {"command": "sh", "args": ["-c", f"{sys.executable} -S server.py one"]}
    await rig.start(worktree=True, mcp_config=[write_servers(rig.world.root / "servers.json", s=server)])
    model.queue(Say(calls=[("s__a_b", {})]), "Done.")
    row = await rig.turn("go")
    [result], (*_, saved, unsaved) = of_kind(rig, row, Result), of_kind(rig, row, Notice)
    others = "data.db (modified), fresh/run.log (added), out/deep/new.txt (added), out/old.txt (deleted)"
    assert ": .env (modified). `dwcli diff`" in saved.text and f": {others}. They were not saved" in unsaved.text
    assert others in result.text and len(result.audit["files"]) == 5
    await rig.agent.stop("done")
    await asyncio.to_thread(rig.world.cli, "undo", row.id, "--unsure", "undo")
    assert (repo / ".env").read_text() == "1\n"
