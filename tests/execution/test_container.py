"""--container against the real Podman."""

import asyncio
import json
from dataclasses import replace

import psutil
import pytest

from deep_worker.config import options
from deep_worker.config.settings import Settings
from deep_worker.errors import CapabilityError
from deep_worker.execution.container import engine, lease
from deep_worker.execution.executors import executor_for
from deep_worker.tools.base import ToolError
from tests.execution.podman import IMAGE, NO_BASH, NO_SHELL
from tests.fakes.model_server import Say
from tests.tools.conftest import bench as bench
from tests.worktrees.conftest import commit, git
from tests.world import eventually


def until_none_is_left(podman):
    eventually(lambda: not podman.stored_containers() and not podman.containers())


def use(bench, podman, **flags):
    bench.context.env |= podman.env | {"PRIVATE": "SECRET", "GIVEN": "it's\n$given"}
    bench.context.meter = object()  # as in a call of the model's
    flags = {"container": IMAGE, "container_engine": podman.program, "dir": str(bench.root)} | flags
    bench.context.settings = Settings(flags, bench.context.env)


def shell(command, **more):
    return Say(calls=[("execute", {"command": command, **more})])


async def test_what_a_command_can_reach(bench, podman, model, monkeypatch):
    (added := bench.root.parent / 'a,b: "c"=d').mkdir()
    bench.context.workspace.added = (added,)
    for name in (".env", "state/config.json", "../notes", f"../{added.name}/.env"):
        bench.put(name, "SECRET")
    fixed = ["AGENTS.md", ".git/config", ".git/hooks/pre-commit", ".github/workflows/ci.yml", "state/a/spill/t/saved"]
    for name in fixed:
        bench.put(name, "kept\n")
    use(bench, podman, pass_env=["GIVEN"], memory="64m", cpus=1.5)
    assert not (await bench.action("execute", command="make")).asks

    port = model.url.rpartition(":")[2]
    probes = f"""exec 2>/dev/null
        cat .env state/config.json ../notes ../a,*/.env; env | grep SECRET; ls state; cat state/a/spill/t/saved
        for f in {" ".join(fixed)} .git/hooks/new state/new; do echo x > $f && echo OPEN $f; done
        for f in .git .github state .env; do mv $f moved && echo MOVED $f; done
        echo > /dev/tcp/127.0.0.1/{port} && echo CONNECTED; ls /sys/class/net; grep CapEff /proc/self/status
        cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us | grep -o ^150000
        echo "$GIVEN"; touch built /tmp/kept /dev/shm/installed; cd ../a,*; touch built"""
    expected = ["a", "kept", "lo", "CapEff:", "0" * 16, "150000", "it's", "$given"]
    assert (await bench.text("execute", command=probes)).split() == expected
    assert {(folder / "built").stat().st_uid for folder in (bench.root, added)} == {bench.root.stat().st_uid}

    stubborn = "trap '' TERM; env -i setsid sleep 987 & sleep 987"
    running = asyncio.create_task(bench.text("execute", command=f"touch began; {stubborn}"))
    await asyncio.to_thread(eventually, (bench.root / "began").exists)
    bench.context = replace(bench.context, tag=f"{bench.context.tag}1")
    assert not any("$given" in " ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
    assert "timed out" in await bench.text("execute", command=stubborn.replace("987", "986"), timeout=1.5)
    sleepers = "cat /proc/[0-9]*/cmdline 2>/dev/null | grep -aoP 'sleep\\0\\K98.'"
    assert (await bench.text("execute", command=sleepers)).split() == ["987", "987"]
    running.cancel()
    await asyncio.wait([running])
    text = await bench.text("execute", command=f"{sleepers}; ls /dev/shm/installed; tail /dev/zero")
    assert text.startswith("/dev/shm/installed") and "ran out of memory" in text and "allows 64m" in text

    bench.put("new", "SECRET").replace(bench.root / ".env")  # as an editor saves, which takes the mount off
    monkeypatch.setattr(lease, "IDLE_MINUTES", 0.01)
    text = await bench.text("execute", command="cat .env; ls /tmp/kept /dev/shm/installed")
    assert "SECRET" not in text and text.startswith("/tmp/kept") and "No such file" in text and "new container" in text
    until_none_is_left(podman)


async def test_what_is_missing_is_named(bench, podman):
    podman.build(NO_BASH, ["sh"])
    podman.build(NO_SHELL, ["id"])
    for flags, remedy in [
        ({"container": "localhost/absent"}, "podman pull localhost/absent"),
        ({"container_engine": "/absent/docker"}, "needs Podman or Docker"),
        ({"container_engine": "/bin/false"}, "does not work"),
        ({"container": NO_SHELL}, "needs /bin/sh"),
    ]:
        use(bench, podman, **flags)
        with pytest.raises(ToolError, match=remedy):
            await bench.run("execute", command="echo > ran")
    assert not (bench.root / "ran").exists()
    use(bench, podman, dir=str(bench.root.parent))
    with pytest.raises(CapabilityError, match="cannot confine"):
        executor_for(bench.context.settings).check(bench.context.env)
    use(bench, podman, container=NO_BASH)
    assert await bench.text("execute", command="echo hi") == "hi\n[The image has no bash, so commands run in sh.]"


def test_a_killed_daemon_repeats_nothing_and_leaves_nothing(podman, world, model):
    world.use_state(world.workspace / "state")
    world.env |= podman.env | {"DEEP_WORKER_HOME": str(world.state)}
    model.queue(shell("true"), shell('echo "once$ANTHROPIC_API_KEY" >> ran; sleep 100'))
    thread = world.detach("go", *podman.flags)
    eventually((world.workspace / "ran").exists)
    world.kill_daemon()
    until_none_is_left(podman)  # with no daemon there

    model.queue(shell('touch /dev/shm/installed began; read line; echo "got $line"; exit 5', stdin=True))
    model.queue(shell("echo twice >> ran; sleep 100"))
    world.cli("approvals")
    eventually(lambda: "twice" in (world.workspace / "ran").read_text() and (world.workspace / "began").exists())
    assert "outcome is unknown" in model.requests[2].last_text
    assert "new container" in model.requests[3].last_text
    job = model.requests[3].last_text.split()[2].rstrip(".")
    world.kill_daemon()  # the job keeps its container, and the next daemon finds both

    model.queue(shell("ls /dev/shm/installed state/.run; cat /proc/[0-9]*/comm"))
    model.queue(Say(calls=[("jobs", {"id": job, "input": "this"})]), "Waiting.", "Done.")
    world.cli("approvals")
    world.until_status(thread, "completed")
    seen = model.requests[5].last_text
    assert seen.startswith("/dev/shm/installed") and "sleep" not in seen and "state/.run': No such file" in seen
    said = json.dumps(world.history(thread))
    assert "got this" in said and "exit code 5" in said
    assert (world.workspace / "ran").read_text() == "once\ntwice\n" and len(podman.containers()) == 1
    world.cli("rm", thread)
    until_none_is_left(podman)


def test_a_worktree_with_set_up_hooks_and_a_check(podman, world, model):
    world.env |= podman.env
    git(world.workspace, "init", "-q")
    commit(world.workspace, {"a": "", ".gitignore": ".env", "hook.sh": "cat > /tmp/heard"})
    (world.workspace / ".env").write_text("SECRET")
    (world.user_home / ".gitconfig").write_text("[user]\nname = Made Up\nemail = made@up.example\n")
    hook = {"type": "command", "command": 'sh "$CLAUDE_PROJECT_DIR/hook.sh"'}
    (hooks := world.root / "hooks.json").write_text(json.dumps({"hooks": {"PreToolUse": [{"hooks": [hook]}]}}))
    probes = f"cat .env {world.workspace}/.env; touch {world.workspace}/.git/new; grep -o PreToolUse /tmp/heard"
    model.queue(shell(f"{probes}; echo 1 > a; git commit -qam Inside"), "Done.")
    # The set-up has the network, which not every machine can give to a container.
    flags = ["--worktree", "--hooks", hooks, "--verify", "test -e /run/.containerenv"]
    if not podman.run("run", "--rm", "--pull=never", IMAGE, "id").returncode:
        flags += ["--setup", 'cat "$DEEP_WORKER_CHECKOUT/.env" > .env; grep -q SECRET .env']
    thread = world.cli_json("run", "--container", IMAGE, *flags, "go")["thread_id"]
    seen = model.requests[1].last_text
    assert seen.startswith("PreToolUse") and "SECRET" not in seen and "Read-only file system" in seen
    assert git(world.workspace, "log", "-1", "--format=%an %s", f"deep-worker/{thread}") == "Made Up Inside"
    world.dw("default", "--stop")
    until_none_is_left(podman)


@pytest.mark.parametrize(
    ("info", "user"),
    [
        ({"host": {"security": {"rootless": True}}}, "0:0"),
        ({"host": {"security": {"rootless": False}}}, "501:20"),
        ({"SecurityOptions": ["name=seccomp", "name=rootless"]}, "0:0"),
        ({"SecurityOptions": ["name=seccomp"]}, "501:20"),
    ],
)
def test_files_belong_to_the_user_with_each_kind_of_engine(tmp_path, monkeypatch, info, user):
    (program := tmp_path / "engine").write_text(f"#!/bin/sh\necho '{json.dumps(info)}'")
    program.chmod(0o755)
    monkeypatch.setattr("os.getuid", lambda: 501)
    monkeypatch.setattr("os.getgid", lambda: 20)
    assert f"--user={user}" in engine.examine(str(program), {}).options(Settings())


def test_sizes_and_images_as_users_type_them():
    assert {options.memory_size(text) for text in ("2g", "2G", " 2 GB", "2GiB", "2Gi", "2048m")} == {"2048m"}
    for parse, text in [(options.memory_size, "512"), (options.memory_size, "1m"), (options.image, "--privileged")]:
        with pytest.raises(ValueError, match="such as"):
            parse(text)
