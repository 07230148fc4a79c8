"""The commands of docs/walk-throughs.md run in a shell as they are written, and do what the page says."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests import sshd
from tests.fakes.model_server import Say
from tests.world import eventually

PAGE = (Path(__file__).parent.parent / "docs/walk-throughs.md").read_text()
BUG, FIX = "sum(prices) - voucher", "max(sum(prices) - voucher, 0)"
CHECK = f"#!/bin/sh\ngrep -qF '{FIX}' cart.py && echo 1 passed\n"
EDIT = Say(calls=[("edit_file", {"file_path": "cart.py", "old_string": BUG, "new_string": FIX})])
# What a model would reply to each task, step by step. Its first claim to have fixed the tests is false.
REPLIES = {
    "A big voucher": [EDIT, Say(calls=[("execute", {"command": "pytest -q"})]), "Fixed."],
    "Add a test": [Say(calls=[("write_file", {"file_path": "test_voucher.py", "content": "pass\n"})]), "Added."],
    "Fix the failing": ["They pass.", EDIT, "They pass now."],
    "Correct the typos": [Say(calls=[("execute", {"command": "sed -i s/teh/the/ README"})]), "Corrected."],
}


def respond(request):
    for message in request.messages:
        if task := next((task for task in REPLIES if task in message["text"]), None):
            replies = iter(REPLIES[task])
        elif message["role"] == "assistant":
            next(replies)
    return next(replies)


def blocks(heading):
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"^```sh\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


def shell(script, env, cwd):
    # `set -e` alone passes over a failure to the left of &&.
    argv = ["bash", "-ec", script.replace(" && ", "; ")]
    done = subprocess.run(argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def need_sandbox():
    if subprocess.run("bwrap --unshare-all --ro-bind / / true", shell=True, capture_output=True).returncode:
        pytest.skip("bubblewrap cannot run here")


@pytest.fixture
def project(world):
    """A repository with a bug, and a `pytest` that fails on it. The real one may lie where the sandbox hides it."""
    folder = world.user_home / "project"
    folder.mkdir()
    (folder / "cart.py").write_text(f"def total(prices, voucher):\n    return {BUG}\n")
    (folder / "bin").mkdir()
    (folder / "bin/pytest").write_text(CHECK)
    (folder / "bin/pytest").chmod(0o755)
    (folder / "README").write_text("This is teh shop.\n")
    shell(
        "git init -q; git add .; git -c user.name=me -c user.email=me@example.com commit -qm Start", world.env, folder
    )
    world.env["PATH"] = f"{folder}/bin:{world.env['PATH']}"
    world.write_config(prices={"fake-model": {"input": 3, "output": 15}})
    world.model.respond = respond
    world.client.start_daemon()
    return folder


def test_fix_a_bug_and_review_it(world, project):
    fix, follow_up, review = blocks("Fix a bug and review it")
    assert "cart.py" in shell(fix, world.env, project)
    assert "1 passed" in world.model.requests[-1].last_text
    (thread,) = set(re.findall(r"\b[0-9a-f]{12}\b", shell(follow_up, world.env, project)))
    look, redo = review.replace("ID", thread[:4]).split("dwcli redo")
    assert f"+    return {FIX}" in shell(look, world.env, project)
    assert FIX in (project / "cart.py").read_text()
    assert not (project / "test_voucher.py").exists()
    shell(f"dwcli redo {redo}", world.env, project)
    assert (project / "test_voucher.py").exists()


def test_a_verified_nightly_job(world, project):
    need_sandbox()
    set_up, trial = blocks("A verified nightly job")
    printed = shell(set_up, world.env, project)
    (schedule,) = world.cli_json("schedule", "list")
    assert schedule["id"] in printed
    start, review = trial.replace("SCHEDULE", schedule["id"]).split("\n", 1)
    thread = re.search(r"\b[0-9a-f]{12}\b", shell(start, world.env, project).replace(schedule["id"], ""))[0]
    events = world.user_home / "nightly.jsonl"
    told = json.loads(eventually(lambda: events.exists() and events.read_text()))
    assert (told["event"], told["verification"]["passed"], told["verification"]["rounds"]) == ("completed", True, 2)
    assert BUG in (project / "cart.py").read_text() and FIX not in (project / "cart.py").read_text()
    assert f"+    return {FIX}" in shell(review.replace("ID", thread), world.env, project)
    assert FIX in (project / "cart.py").read_text()


@pytest.mark.skipif(not sshd.INSTALLED, reason="OpenSSH's sshd is not installed")
def test_parallel_jobs_on_a_server(world, project):
    need_sandbox()
    server = sshd.Sshd(world)
    try:
        printed = shell("".join(blocks("Parallel jobs on a server")), server.env, server.laptop)
    finally:
        server.close()
    assert "Corrected." in printed
    assert FIX in (project / "cart.py").read_text()
    assert "teh" in (project / "README").read_text()
    assert world.cli_json("worktrees") == []
