"""Files that are saved while a confined command runs, against the real bubblewrap and Podman."""

import asyncio
import json
import random
import string

import psutil
import pytest

from deep_worker.execution import bubblewrap as sandbox
from deep_worker.execution.guard.saves import Saves
from tests.execution.test_container import shell, until_none_is_left, use
from tests.execution.test_sandbox import box as box
from tests.execution.test_sandbox import bubblewrap as bubblewrap
from tests.tools.conftest import bench as bench
from tests.world import alive, eventually

SECRET = "made-up-password"
WAIT = "touch began; until [ -e go ]; do sleep 0.02; done"
REREAD = "exec 2>/dev/null; echo serving; touch began; until [ -e go ]; do cat .env; sleep 0.02; done"


def save(path, text):
    """As editors do."""
    path.parent.mkdir(exist_ok=True)
    (draft := path.with_name("draft")).write_text(text)
    draft.replace(path)


async def begin(bench, command):
    for name in ("began", "go"):
        (bench.root / name).unlink(missing_ok=True)
    running = asyncio.create_task(bench.text("execute", command=command, timeout=15))
    await asyncio.to_thread(eventually, (bench.root / "began").exists)
    return running


@pytest.fixture
def ending_jobs(world):
    """A job outlives its daemon, so one that a failed test left would poll for good."""
    yield
    world.dw("--shutdown", code=None)


def processes_with(word):
    return [p.pid for p in psutil.process_iter(["cmdline"]) if word in " ".join(p.info["cmdline"] or ())]


@pytest.mark.parametrize("place", ["sandbox", "container"])
def test_a_job_is_ended_when_a_secret_is_saved_with_no_daemon_there(place, request, world, model, ending_jobs):
    engine = request.getfixturevalue("podman" if place == "container" else "bubblewrap")
    world.env |= engine.env if engine else {}
    (world.workspace / ".env.example").write_text("PASSWORD=change-me\n")
    model.queue(shell(f"cp .env.example .env; {REREAD}", background=True))
    thread = world.detach("go", *(engine.flags if engine else ["--sandbox"]))
    eventually(lambda: world.thread(thread)["code"] == "jobs")
    log = eventually(lambda: next((p for p in world.state.rglob("job-*.log") if "change-me" in p.read_text()), None))
    world.kill_daemon()
    (world.workspace / ".env").write_text(f"PASSWORD={SECRET}\n")
    eventually(lambda: "ended this command" in log.read_text() or SECRET in log.read_text())
    assert SECRET not in log.read_text()
    world.cli("approvals")
    world.until_status(thread, "completed")
    assert f"{world.workspace}/.env was written while it ran" in model.requests[-1].last_text
    assert SECRET not in json.dumps(world.history(thread))
    if engine:
        world.dw("default", "--stop")
        until_none_is_left(engine)


def test_the_user_is_told_why_a_job_was_ended(bubblewrap, world, model, ending_jobs):
    (world.workspace / ".env").write_text("old")
    model.queue(shell(REREAD, background=True))
    world.client.start_daemon()
    client = world.spawn("dwcli", "run", "--sandbox", "go")
    eventually((world.workspace / "began").exists)
    save(world.workspace / ".env", SECRET)
    assert f"was ended: {world.workspace}/.env was saved" in "".join(filter(None, client.communicate(timeout=30)))


async def test_a_replaced_secret_ends_a_command_before_it_can_print_it(box):
    box.put(".env", "old")
    running = await begin(box, REREAD.replace("sleep 0.02", "true"))
    save(box.root / ".env", SECRET)
    text = await running
    assert text.startswith("serving") and ".env was saved while it ran" in text and SECRET not in text


async def test_a_command_may_make_a_secret_file_and_a_new_one_is_masked_whoever_made_it(box):
    box.put(".env.example", "HOST=example.com\n")
    own = "cp .env.example .env; echo NAME=by-the-model >> .env; echo KEY=$RANDOM$$-$RANDOM >> .env; cat .env"
    assert await box.text("execute", command=own) == "HOST=example.com\nNAME=by-the-model\n[masked secret]"
    in_halves = 'printf "is ${A:0:5}"; sleep 0.1; printf "${A:5}."'
    running = await begin(box, f"{WAIT}; . ./.env.local; {in_halves}; cat .env.local >&2")
    box.put(".env.local", f'A="{SECRET}" # note\nPIN=1234\n')
    box.put("go")
    assert await running == "is [masked secret].\n[stderr]\n[masked secret]\n[masked secret]"


async def test_what_a_command_leaves_running_is_guarded_too(box):
    marker = f"left-{box.prefix}"
    assert await box.text("execute", command=f"setsid sh -c 'sleep 60; : {marker}' >&- 2>&- & echo ok") == "ok"
    left = processes_with(marker)
    assert left
    box.put(".env", SECRET)
    await asyncio.to_thread(eventually, lambda: not any(map(alive, left)))


async def test_the_sandbox_covers_other_files_again_and_the_command_goes_on(box):
    fixed, keys = ["AGENTS.md", ".git/config", ".github/workflows/ci.yml"], ["../.netrc", "../.aws/credentials"]
    for name in (*fixed, keys[0]):
        box.put(name, "old")
    wait = "until [ ! -w AGENTS.md -a ! -w .git/config -a ! -w .github/workflows -a ! -s ~/.netrc -a ! -e ~/.aws/c* ]"
    probes = f"for f in {' '.join(fixed)}; do echo x > $f; done; mv .github moved; cat {' '.join(keys)} AGENTS.md"
    running = await begin(box, f"exec 2>/dev/null; {WAIT}; {wait}; do sleep 0.02; done; {probes}; true")
    (box.root / ".github").rename(box.root / "earlier")
    (box.root / ".github").mkdir()
    for name in (*fixed, *fixed, *keys):
        save(box.root / name, SECRET if name in keys else "new")
    box.put("go")
    assert await running == "new"
    assert {(box.root / name).read_text() for name in fixed} == {"new"}


async def test_a_save_while_the_sandbox_starts_fails_no_command(box, monkeypatch):
    rules, add_guard = box.put("AGENTS.md", "old"), sandbox.add_guard

    def after_a_save(*arguments, **options):
        if rules.read_text() == "old":
            save(rules, "new")
        return add_guard(*arguments, **options)

    monkeypatch.setattr(sandbox, "add_guard", after_a_save)
    assert await box.text("execute", command="exec 2>/dev/null; echo x > AGENTS.md; cat AGENTS.md") == "new"


async def test_a_container_ends_a_command_whose_read_only_file_is_replaced(bench, podman):
    config = bench.put(".git/config", "old")
    use(bench, podman)
    running = await begin(bench, f"trap 'echo x > .git/config' TERM; {WAIT}")
    save(config, "new")
    assert f"{config} was replaced while it ran" in await running
    text = await bench.text("execute", command="echo x > .git/config")
    assert "Read-only file system" in text and config.read_text() == "new"


def test_a_value_is_found_however_its_line_is_written(tmp_path):
    forms = ["A={}", "export A={}", 'A="{}"', "A = '{}' # note", "A={} # note", "# A={}", '  "a": "{}",', "a: {}", "{}"]
    chance, saves = random.Random(1), Saves({}, [str(tmp_path)], "")
    for _ in range(200):
        value = "/" + "".join(chance.choices(string.ascii_letters + "=:/+#$é", k=chance.randint(6, 30)))
        lines = ["", "PORT=3000", chance.choice(forms).format(value)]
        chance.shuffle(lines)
        text = chance.choice(["", "\ufeff"]) + chance.choice(["\n", "\r\n"]).join(lines)
        (tmp_path / ".env").write_bytes(text.encode())
        assert value.encode() in dict(saves.new_secrets())[str(tmp_path / ".env")]
        (tmp_path / ".env.example").write_bytes(text.encode())
        assert not list(saves.new_secrets())
