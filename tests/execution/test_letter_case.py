"""Confinement on a disk that ignores letter case: a real exFAT image, mounted through FUSE."""

import json
import shutil
import subprocess
import unicodedata

import pytest

from deep_worker.execution import spellings
from deep_worker.execution.executors import end_tagged
from tests.execution.test_container import until_none_is_left, use
from tests.execution.test_sandbox import bubblewrap as bubblewrap
from tests.fakes.model_server import Say
from tests.tools.conftest import Bench
from tests.worktrees.conftest import commit, git


@pytest.fixture
async def bench(tmp_path):
    if not all(map(shutil.which, ("mkfs.exfat", "mount.exfat-fuse"))):
        pytest.skip("exfatprogs and exfat-fuse are not installed")
    made, image = Bench(tmp_path.resolve()), tmp_path / "disk"
    made.context.workspace.state = made.root.parent / "state"  # exFAT cannot hold a socket
    made.context.spill = made.context.workspace.state / "a/spill/t"
    made.context.workspace.readable = (made.context.spill,)
    image.write_bytes(bytes(8 << 20))
    subprocess.run(["mkfs.exfat", image], check=True, capture_output=True)
    done = subprocess.run(["mount", "-t", "exfat-fuse", "-o", "loop", image, made.root], capture_output=True)
    if done.returncode:
        pytest.skip(f"cannot mount an image here: {done.stderr}")
    yield made
    await end_tagged(made.prefix)
    subprocess.run(["umount", "--lazy", made.root], check=True)


async def test_a_container_closes_short_names_and_asks_for_the_rest(bench, podman):
    bench.put(".env", "SECRET")
    fixed = [bench.put(name, "kept") for name in ("AGENTS.md", ".git/config", ".git/hooks/pre-commit")]
    use(bench, podman)
    assert not (await bench.action("execute", command="make")).asks
    probes = """exec 2>/dev/null; cat .env .ENV .eNv AGENTS.md; touch built .git/index
        for f in agents.MD aGeNtS.md .GIT/config .git/Config .GIT/hooks/new .git/hoOks/pre-commit; do echo x > $f; done
        mv .Git moved; mv .Env moved; true"""
    assert await bench.text("execute", command=probes) == "kept"
    assert {path.read_text() for path in fixed} == {"kept"}
    assert {path.name for path in bench.root.iterdir()} == {".env", ".git", "AGENTS.md", "built"}
    assert [path.name for path in (bench.root / ".git/hooks").iterdir()] == ["pre-commit"]

    for name in fixed:
        name.unlink()  # fewer mounts make the next start quicker
    bench.put(".env.production", "SECRET")
    asks = (await bench.action("execute", command="make")).asks
    assert ".env.production" in asks and "case-sensitive volume" in asks
    assert (await bench.text("execute", command="cat .ENV .ENV.PRODUCTION")).count("SECRET") == 1
    await end_tagged(bench.prefix)
    until_none_is_left(podman)


async def test_the_sandbox_asks_once_there_is_something_to_protect(bench, bubblewrap):
    bench.set(sandbox=True)
    assert not (await bench.action("execute", command="make")).asks
    bench.put(".env", "SECRET")
    assert "cannot protect" in (await bench.action("execute", command="make")).asks
    assert await bench.text("execute", command="cat .ENV") == "SECRET"  # which is why it asks


def test_two_files_that_differ_in_case_are_not_spellings(tmp_path):
    (tmp_path / ".env").touch()
    if (tmp_path / ".ENV").exists():
        pytest.skip("this disk ignores letter case")
    (tmp_path / ".ENV").touch()
    assert spellings.other_spelling(tmp_path / ".env") is None


def test_no_character_that_folds_to_ascii_is_missed():
    folded = {c: unicodedata.normalize("NFD", c).casefold() for c in map(chr, range(0x20000))}
    assert {c: to for c, to in folded.items() if to != c and to.isascii()} == spellings._FOLDED


def test_hooks_a_check_and_a_set_up_do_not_run_past_a_leaking_cover(bench, bubblewrap, world, model):
    (project := bench.root / "project").mkdir()
    git(project, "init", "-q")
    commit(project, {"AGENTS.md": ""})
    reads = "cat .ENV > leaked"
    hook = {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": reads}]}]}}
    (hooks := world.root / "hooks.json").write_text(json.dumps(hook))
    trees = bench.root / "trees"
    (plain := bench.root / "plain").mkdir()

    def run(folder, *flags):
        return world.cli("run", "--sandbox", "--dir", folder, *flags, "go", code=None)

    (project / ".env").write_text("SECRET")
    for flags in (["--verify", reads], ["--hooks", hooks], ["--worktree", "--setup", reads, "--worktrees-dir", trees]):
        done = run(project, *flags)
        assert done.returncode and "case-sensitive volume" in done.stderr and "--no-confirm-shell" in done.stderr
    assert not model.requests and not list(bench.root.rglob("leaked"))

    def save_a_secret_and(answer):
        def respond(request):
            model.respond = lambda request: "Done."
            (plain / ".env").write_text("SECRET")
            return answer

        (plain / ".env").unlink(missing_ok=True)
        model.respond = respond

    save_a_secret_and("Done.")
    assert "--verify would run" in run(plain, "--verify", reads).stderr
    save_a_secret_and(Say(calls=[("read_file", {"file_path": "absent"})]))
    assert "A hook would run" in run(plain, "--hooks", hooks).stderr
    assert len(model.requests) == 3 and not list(bench.root.rglob("leaked"))
    assert not run(plain, "--verify", reads, "--no-confirm-shell").returncode
    assert (plain / "leaked").read_text() == "SECRET"
