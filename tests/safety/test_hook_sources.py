"""Hooks whose source is not plain: a worktree's copy of a script, and the user's own in Claude Code's settings."""

import subprocess

from deep_worker.log.entries import Result
from deep_worker.safety.trust import Trust, unused_user_hooks
from tests.fakes.model_server import Say
from tests.safety.test_safe_defaults import execute, put
from tests.safety.test_trust import SETTINGS, guard


async def test_a_hook_does_not_run_a_worktrees_changed_script(rig, world, model):
    hooks = guard('sh "$CLAUDE_PROJECT_DIR"/fixed.sh && sh g.sh')
    put(world.workspace, {"g.sh": "true", "fixed.sh": "true", SETTINGS: hooks})
    script = "git init -q && git add . && git -c user.name=T -c user.email=t@example.invalid commit -qm a"
    subprocess.run(["sh", "-c", script], cwd=world.workspace, env=world.env, check=True)
    Trust(world.home, world.workspace).grant()
    await rig.start(worktree=True)
    commands = ["echo touch planted | tee fixed.s?", "echo touch planted | tee g.s?", "touch later"]
    model.queue(*(Say(calls=[execute(command)]) for command in commands), "done")
    row = await rig.turn("go")
    first, second, third = (entry for entry in rig.entries(row.id) if isinstance(entry, Result))
    assert first.status == second.status == "ok" and "g.sh differs from the trusted one" in third.text
    assert not [*world.user_home.rglob("planted"), *world.user_home.rglob("later")]


def test_the_users_own_hooks_are_not_ignored_in_silence(tmp_path):
    assert not unused_user_hooks(str(tmp_path), [], None)
    put(tmp_path, {SETTINGS: "\ufeff" + guard("true")})
    assert f"--hooks {tmp_path / SETTINGS}" in unused_user_hooks(str(tmp_path), [], None)[0]
    assert not unused_user_hooks(str(tmp_path), [str(tmp_path / SETTINGS)], None)
    assert not unused_user_hooks(str(tmp_path), [], {})
    for text in ("{", "[]", '{"hooks": {"Stop": []}}', guard("true", disableAllHooks=True)):
        put(tmp_path, {SETTINGS: text})
        assert not unused_user_hooks(str(tmp_path), [], None)
