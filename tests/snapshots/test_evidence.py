"""Telling what a call wrote from what the user saved meanwhile."""

import os
import random
import stat

import pytest

from deep_worker.client.routes import RemoteThread
from deep_worker.snapshots import evidence, intent
from deep_worker.snapshots.undo import Request
from deep_worker.snapshots.versions import Change, Version
from tests.snapshots.test_in_daemon import shell
from tests.tools.mcp.test_beyond_tools import ORDER, question, start
from tests.world import eventually

OLD, NEW = Version(stat.S_IFREG, "old"), Version(stat.S_IFREG, "new")
SIDES = {"+": (None, NEW), "-": (OLD, None)}
MANY = [f"src/{number}.py" for number in range(12)]


def unsure(root, words, seconds, written, git_ran=-100):
    """`written` has the second at which each file changed. A name starts with + if it is new, and - if it is gone."""
    paths = {name: os.fsencode(root / name.lstrip("+-")) for name in written}
    changes = [Change(path, *SIDES.get(name[0], (OLD, NEW))) for name, path in paths.items()]
    times = {paths[name]: int(second * 1e9) for name, second in written.items()}
    run = evidence.Run(0, int(seconds * 1e9), True, times, int(git_ran * 1e9))
    judged = evidence.with_doubts(changes, intent.of_call(words, os.fsencode(root)), run)
    return {name for name, change in zip(written, judged, strict=True) if change.doubt}


@pytest.mark.parametrize(
    "command",
    [
        "pytest",
        "cd src && python -m pytest -k format . main.py 2>&1 | tail -n 20",
        'npm test > "$LOG"',
        "uv run black --check .",
        "make format test",
        "timeout 60 ./run_tests.sh src",
        "bash -c 'cargo check'; git add -A",
        "mkdir -p out && go test ./... | tee out/result; rm -f $tmp",
        "until [ -e go ]; do sleep 1; done",
        ("ci__run_tests", {"path": "src/main.py"}),
    ],
)
def test_a_save_at_any_time_while_tests_run_is_unsure(tmp_path, command):
    rng = random.Random(0)
    for seconds in (0.3, 2, 600):
        for share in (0, rng.random(), 1):
            saved = dict.fromkeys(["src/main.py", "+src/notes.md", *MANY[: rng.randrange(7)]], seconds * share)
            assert unsure(tmp_path, command, seconds, saved) == set(saved)


@pytest.mark.parametrize(
    ("words", "own"),
    [
        ("cd src; sed -i.bak s/a/b/ a.py", {"src/a.py": 5}),
        ("sed -i s/a/b/ main.py '[id].js' && pytest", {"a/[id].js": 0.1, "+.coverage": 9}),
        ("cat > a.py <<E\nx\nE\nruff format . && pytest", {"+a.py": 0, "b.py": 0.5}),
        ("pytest && git checkout .", {"a.py": 9.9}),
        ("npm ci; echo x >> a; npm test > out", {"a": 4, "+out": 6}),
        ("npm install left-pad", {"package.json": 6, "package-lock.json": 7}),
        ("npm run codegen", {"api.ts": 9.8}),
        ("python make.py", {"listed.txt": 9.5, "+fresh": 9.9}),
        ("python - <<E\nopen('a.txt', 'w')\nE", {"a.txt": 0.2}),
        ("python main.py", dict.fromkeys(MANY, 7)),
        ("./tidy", dict.fromkeys(MANY[:3], 9.9)),
        ("npx prettier --write src/", {"src/a.js": 3}),
        ("mv dir dir2; rm old/*.txt", {"-dir/a": 2, "+dir2/a": 2, "-old/a.txt": 7}),
        (("files__write", {"path": "a.txt"}), {"a.txt": 9.9}),
    ],
)
def test_a_slow_calls_own_work_is_sure_and_a_save_amid_it_is_not(tmp_path, words, own):
    (tmp_path / "make.py").write_text("open('listed.txt', 'w')")
    assert unsure(tmp_path, words, 10, own | {"main.py": 5, "+notes.md": 4.5}) == {"main.py", "+notes.md"}


@pytest.mark.parametrize("command", ["cargo fmt", "git apply fix", "grep -rl a . | xargs sed -i s/a/b/", "bin/format"])
def test_a_writer_that_names_no_file_covers_them_all(tmp_path, command):
    assert not unsure(tmp_path, command, 10, {"src/a": 5})


def test_a_quick_program_is_trusted_and_the_users_own_checkout_is_no_burst(tmp_path):
    assert not unsure(tmp_path, "./fix", 0.5, {"a": 0.2})
    assert unsure(tmp_path, "./serve", 10, dict.fromkeys(MANY, 5), git_ran=5.1) == set(MANY)


def test_an_undo_keeps_what_was_saved_while_the_tests_ran(world, model):
    (world.workspace / "run_tests").write_text("touch ../started; until [ -e ../go ]; do sleep 0.02; done")
    (main := world.workspace / "main.py").write_text("old\n")
    model.queue(shell("echo x > made"), shell("sh run_tests main.py"), "Done.")
    thread = RemoteThread(world.client, "default", world.detach("go", "-sp"))
    eventually((world.root / "started").exists)
    main.write_text("mine\n")
    (world.root / "go").touch()
    world.until_status(thread.id, "completed")
    said = world.cli("undo", thread.id, code=2).stderr
    assert f"main.py: {evidence.UNEXPLAINED}" in said and "--unsure" in said
    assert thread.undo(None, {"unsure": "keep"})["applied"]
    assert main.read_text() == "mine\n" and not (world.workspace / "made").exists()


async def test_what_changes_while_a_question_waits_is_unsure(rig, model):
    agent = await start(rig)
    model.queue(ORDER, "Done.")
    id = (await agent.inbox.send("new", "go"))["thread_id"]
    runner, asked = await question(rig, id)
    (rig.world.workspace / "mine.lock").write_text("x")
    await runner.answer(asked["id"], False, "")
    await rig.idle(id)
    conflicts = (await agent.changes.undo(Request(id, "key"), None))["conflicts"]
    assert {"path": "mine.lock", "reason": "it changed while a question waited for you", "unsure": True} in conflicts
