"""Which copy of its script a hook runs in a worktree."""

import json
import tempfile
from pathlib import Path

import pytest

from deep_worker.agent.worktrees import linked
from deep_worker.engine.user_hooks.config import Handler
from deep_worker.engine.user_hooks.copies import untrusted_copy
from deep_worker.log.entries import Result
from deep_worker.safety.paths import Workspace
from tests.worktrees.conftest import commit, git, put, shell
from tests.worktrees.test_merging import make
from tests.worktrees.test_threads import of_kind


def guard(command):
    return {"hooks": {"PreToolUse": [{"hooks": [{"command": command}]}]}}


@pytest.mark.parametrize("source", ["--hooks", "config.json"])
async def test_the_users_hook_runs_the_committed_script_and_never_the_agents(rig, world, repo, model, source):
    commit(repo, {"g.sh": "true"})
    put(repo, {"g.sh": "true # the user goes on working"})
    file = world.home.config if source == "config.json" else world.root / "hooks.json"
    put(file.parent, {file.name: json.dumps(guard("sh g.sh"))})
    await rig.start(worktree=True, hooks=[str(file)] * (source == "--hooks"))
    model.queue(shell("echo touch planted | tee g.s?"), shell("touch later"), "Done.")
    first, second = of_kind(rig, await rig.turn("go"), Result)
    assert first.status == "ok" and "g.sh differs" in second.text
    assert not [*world.user_home.rglob("planted"), *world.user_home.rglob("later")]


async def test_a_sandboxed_hook_finds_a_checkout_under_tmp_but_not_its_secrets(rig, world, model, bubblewrap):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        git(folder, "init", "-q")
        commit(folder, {"a": ""})
        put(folder, {"g.sh": "true", ".env": "SECRET"})
        put(world.root, {"hooks.json": json.dumps(guard('sh "$CLAUDE_PROJECT_DIR"/g.sh'))})
        await rig.start(worktree=True, sandbox=True, dir=folder, hooks=[str(world.root / "hooks.json")])
        model.queue(shell(f"cat {folder}/.en?; touch {folder}/new; echo ran"), "Done.")
        [result] = of_kind(rig, await rig.turn("go"), Result)
        assert "ran" in result.text and "SECRET" not in result.text and not Path(folder, "new").exists()


@pytest.mark.parametrize(
    ("script", "is_refused"),
    [
        ("set -e\nif ./sub/lint.sh; then :; fi", True),
        ("true && python3 check.py", True),
        ("case $1 in\n  sub/lint.sh) exit 2;;\nesac  \n# sh sub/lint.sh\necho check.py", False),
        ('cd "$CLAUDE_PROJECT_DIR"\n./sub/lint.sh', False),
        ('sh "$CLAUDE_PROJECT_DIR"/sub/lint.sh', False),
    ],
)
def test_a_script_elsewhere_does_not_pass_on_to_the_agents(world, repo, script, is_refused):
    put((tree := make(world)).top, {"sub/lint.sh": "planted", "check.py": "planted"})
    put(world.user_home, {"hook.sh": script})
    put(repo, {"hook.sh": script})
    workspace = Workspace(Path(tree.top), world.state, user_home=world.user_home, worktree=linked(tree))
    for command in ("~/hook.sh", '"$CLAUDE_PROJECT_DIR"/hook.sh'):
        handler = Handler("Stop", "", command, str(repo), 1, "", False, True)
        assert bool(untrusted_copy(handler, workspace)) == is_refused
