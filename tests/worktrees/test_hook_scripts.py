"""Which copy of its script a hook runs in a worktree."""

import json
import random
import tempfile
from pathlib import Path

import pytest

from deep_worker.agent.worktrees import linked
from deep_worker.engine.user_hooks.config import Handler
from deep_worker.engine.user_hooks.copies import untrusted_copy
from deep_worker.log.entries import Result
from deep_worker.safety.named_scripts import named_scripts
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


ONLY_READ = [
    "ruff check app.py",
    "cd . && uv run -q ruff check --fix app.py >/dev/null 2>&1 || exit 2",
    'python3 -m black -q "my app.py" app.py; ./lint.sh',
    "timeout 9 sh -c '.venv/bin/mypy --config-file=m.ini app.py'",
    "npx -y prettier@3 --write app.js && bash -n app.sh",
    "test -f app.py && grep -c TODO app.py | head -1; git add app.js",
    "sh lint.sh",
    "npx tsc --noEmit app.js && node_modules/.bin/eslint app.js",
]
MAY_RUN = [
    "ruff check app.py && python app.py",
    "ruff check $(python app.py)",
    "pytest app.py",
    "uv run app.py ruff",
    "uv run --with ruff app.py",
    "./lint.sh app.py",
    "scripts/test app.py",
    "pnpm test app.js",
    "hatch run test app.py",
    "eslint -c app.js src",
    "prettier --plugin=./app.js src",
    "cat app.sh | sh",
    'eval "$(cat app.sh)"',
    "sh both.sh",
]


def test_a_file_that_a_hook_only_checks_is_not_its_script(tmp_path):
    put(tmp_path, {"lint.sh": "eslint app.js", "both.sh": "eslint app.js\nnode app.js"})
    put(tmp_path, edited := dict.fromkeys(("app.py", "my app.py", "app.js", "app.sh"), "#!edited"))

    def runs_one(command):
        return {path.name for path in named_scripts([command], tmp_path, tmp_path)} & {*edited}

    assert list(filter(runs_one, ONLY_READ + MAY_RUN)) == MAY_RUN
    chance = random.Random(5)
    for _ in range(60):
        parts = [*chance.sample(ONLY_READ, 2), chance.choice(MAY_RUN)]
        chance.shuffle(parts)
        assert runs_one(command := chance.choice([" && ", "; ", "\n", " | "]).join(parts)), command


async def test_the_real_ruff_checks_a_file_that_the_agent_has_edited(rig, world, repo, model):
    commit(repo, {"app.py": ""})
    world.write_config(hooks={"PostToolUse": [{"hooks": [{"command": "ruff check -n app.py >&2 || exit 2"}]}]})
    await rig.start(worktree=True)
    model.queue(shell("echo import os > app.py"), "Done.")
    await rig.turn("go")
    assert "F401" in str(model.requests[-1].body)
