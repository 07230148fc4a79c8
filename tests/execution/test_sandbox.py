"""The real bubblewrap, against folders, sockets and a server that the tests make."""

import asyncio
import shlex
import socket
import subprocess
import sys

import psutil
import pytest

from deep_worker import create_cli_agent
from deep_worker.config.settings import Settings
from deep_worker.errors import CapabilityError
from deep_worker.execution import bubblewrap as sandbox
from deep_worker.execution import protected
from deep_worker.execution.executors import executor_for
from deep_worker.execution.processes import TAG_VARIABLE
from deep_worker.tools.base import ToolError
from tests.fakes.model_server import Say
from tests.tools.conftest import bench as bench
from tests.tools.test_execute import written
from tests.world import eventually


@pytest.fixture
def bubblewrap(tmp_path):
    try:
        executor_for(Settings({"sandbox": True, "dir": str(tmp_path / "work")})).check({"HOME": str(tmp_path)})
    except CapabilityError as error:
        pytest.skip(f"no working bubblewrap: {error}")


@pytest.fixture
def box(bench, bubblewrap):
    bench.set(sandbox=True)
    # The home folder is under /tmp, which is private. Open it, so that it is as visible as a real one.
    bench.context.workspace.readable += (bench.root.parent,)
    return bench


def connect(address):
    family = "AF_UNIX" if isinstance(address, str) else "AF_INET"
    code = f"import socket; print('closed' if socket.socket(socket.{family}).connect_ex({address!r}) else 'open')"
    return f"/usr/bin/python3 -IS -c {shlex.quote(code)}"


async def test_a_confined_command_needs_no_approval(box):
    assert not (await box.action("execute", command="ls")).asks


async def test_a_command_that_hits_a_limit_is_told_about_the_sandbox(box):
    assert "run in a sandbox" in await box.text("execute", command="touch ../outside")


async def test_what_a_command_can_write_and_see(box):
    home = box.root.parent
    for name in (".ssh/id", ".netrc", "project/state/config.json", "project/keys/aws/credentials"):
        box.put(f"../{name}", "SECRET")
    (home / ".aws").symlink_to(box.root / "keys/aws")
    box.put("../notes", "plain\n")
    box.put("state/a/spill/t/saved", "saved\n")
    reads = (
        "cat ~/.ssh/id ~/.netrc ~/.aws/* state/config.json /proc/*/root$PWD/state/config.json ~/notes state/a/*/t/s*"
    )
    writes = "for f in built /tmp/kept ../outside ~/.ssh/new state/new; do touch $f && echo $f; done"
    text = await box.text("execute", command=f"exec 2>/dev/null; {reads}; {writes}; mv keys moved || echo pinned")
    assert text.split() == ["plain", "saved", "built", "/tmp/kept", "pinned"]
    assert (box.root / "built").exists() and (box.context.spill / "tmp/kept").exists()


async def test_a_command_keeps_its_tmp_and_gets_no_capability_process_or_descriptor(box):
    await box.run("execute", command="touch /tmp/kept")
    descriptors = psutil.Process().num_fds()
    look = "ls /tmp/kept; ls -A /run; grep CapEff /proc/self/status; echo /proc/[0-9]*; ls /proc/self/fd"
    text = await box.text("execute", command=f"{look}; find /proc/1/fd/ -mindepth 1 -xtype d 2>/dev/null; true")
    seen = [word for word in text.split() if word not in ("systemd", "resolvconf", "NetworkManager")]
    assert seen == ["/tmp/kept", "CapEff:", "0" * 16, "/proc/1", "/proc/2", "0", "1", "2", "3"]
    assert psutil.Process().num_fds() == descriptors


async def test_the_network_and_sockets(box, monkeypatch):
    path = str(box.root.parent / "s")
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as local:
        local.bind(path)
        local.listen()
        command = f"{connect(server.getsockname())}; {connect(path)}"
        assert await box.text("execute", command=command) == "closed\nclosed"
        box.set(sandbox_network=True)
        assert await box.text("execute", command=command) == "open\nclosed"
        box.set()
        assert await box.text("execute", command=command) == "open\nopen"


@pytest.mark.parametrize("with_folder", [False, True])
async def test_a_socket_that_goes_while_the_sandbox_starts_fails_no_command(box, monkeypatch, with_folder):
    path, hidden = box.put("../other/s", ""), sandbox.hidden_paths

    def hidden_and_then_gone(*arguments):
        found = hidden(*arguments)
        if path.exists():
            path.unlink()
            if with_folder:
                path.parent.rmdir()
        return found

    monkeypatch.setattr(protected, "_sockets", lambda: {path.resolve()})
    monkeypatch.setattr(sandbox, "hidden_paths", hidden_and_then_gone)
    assert await box.text("execute", command="echo once >> ran; cat ran") == "once"


async def test_git_commits_but_its_hooks_and_config_stay(box):
    subprocess.run(["git", "init", "-q", "--template=", box.root], env=box.context.env, check=True)
    commit = "touch a && git add a && git -c user.name=n -c user.email=n@example.com commit -qm one && echo done"
    changes = "touch .git/hooks/pre-commit || git config core.pager x || mv .git old || echo held"
    assert await box.text("execute", command=f"{commit}; ({changes}) 2>/dev/null") == "done\nheld"


async def test_an_interrupt_ends_even_a_process_that_hides(box):
    call = asyncio.create_task(box.run("execute", command="(env -i setsid sleep 60 &); echo up > up; sleep 60"))
    await written(box.root / "up")
    leader = next(p for p in psutil.Process().children() if p.environ().get(TAG_VARIABLE) == box.context.tag)
    started = leader.children(recursive=True)
    call.cancel()
    await asyncio.gather(call, return_exceptions=True)
    assert len(started) >= 4 and not [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


async def test_a_time_out_and_a_child_that_lives_on(box):
    command = "(until [ -e go ]; do sleep 0.02; done; echo late > late) & echo ok"
    assert await box.text("execute", command=command) == "ok"
    box.put("go")
    assert await written(box.root / "late") == "late\n"
    assert "timed out" in await box.text("execute", command="sleep 60", timeout=0.2)


def test_a_second_mount_of_the_state_folder_is_hidden_too(bubblewrap, tmp_path):
    for name in ("home/state", "work/alias"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "home/state/token").touch()
    (tmp_path / "home/plain").touch()
    code = (
        "import subprocess; from pathlib import Path; from deep_worker.execution.bubblewrap import *\n"
        "env, space = {'HOME': 'home'}, Workspace(Path('work'), Path('home/state'))\n"
        "run = Bubblewrap(Settings()).launch('find alias -type f', 'tag', env, space, Path('temp'))\n"
        "subprocess.run(run.argv, pass_fds=run.fds, check=True)"
    )
    mounted = ["bwrap", "--dev-bind", "/", "/", "--bind", tmp_path / "home", tmp_path / "work/alias"]
    found = subprocess.check_output([*mounted, sys.executable, "-c", code], cwd=tmp_path, env={}, text=True)
    assert found == "alias/plain\n"


async def test_it_refuses_with_the_remedy_and_never_runs_unconfined(bench, tmp_path, monkeypatch):
    bench.set(sandbox=True, dir=str(bench.root))
    (system := tmp_path / "bin").mkdir()
    monkeypatch.setattr(sandbox, "SYSTEM_FOLDERS", (str(system),))
    bench.put("bwrap", "#!/bin/sh\ntouch ran").chmod(0o755)
    bench.context.env["PATH"] += f":{bench.root}"

    async def refused(remedy):
        with pytest.raises(CapabilityError, match=remedy):
            executor_for(bench.context.settings).check(bench.context.env)
        with pytest.raises(ToolError, match=remedy):
            await bench.run("execute", command="touch ran")
        assert not (bench.root / "ran").exists()

    monkeypatch.setattr(sys, "platform", "darwin")
    await refused("needs Linux")
    executor_for(Settings()).check({})
    monkeypatch.setattr(sys, "platform", "linux")
    await refused("apt install bubblewrap")
    bench.put("../bin/bwrap", "#!/bin/sh\necho No permissions >&2; exit 1").chmod(0o755)
    await refused("No permissions.*Allow user namespaces")
    bench.context.env["HOME"] = str(bench.root)
    await refused("cannot confine.*--dir")


async def test_the_python_backend_is_confined_and_gets_no_key(bubblewrap, world, monkeypatch):
    monkeypatch.setattr("os.environ", dict(world.env))
    _, backend = create_cli_agent("fake-model", "boxed", project_memory_dir=world.workspace, sandbox=True)
    done = await backend.execute('echo "key=$ANTHROPIC_API_KEY"; touch ../outside')
    assert done.output.startswith("key=\n") and "Read-only file system" in done.output


async def test_a_check_whose_program_is_missing_says_what_the_sandbox_hides(bubblewrap, rig):
    await rig.start(sandbox=True, verify=["no-such-program"])
    assert "the sandbox, which hides programs under /tmp" in (await rig.turn("go")).reason


def test_through_the_daemon_a_confined_job_survives_a_kill(bubblewrap, world, model):
    world.use_state(world.workspace / "state")
    world.env["DEEP_WORKER_HOME"] = str(world.state)
    port = int(model.url.rpartition(":")[2])
    look = f"echo built > out; touch ../outside; ls {world.home.socket}; {connect(('127.0.0.1', port))}"
    job = "until [ -e go ]; do sleep 0.02; done; touch ../outside; echo finished; exit 5"
    model.queue(Say(calls=[("execute", {"command": look}), ("execute", {"command": job, "background": True})]))
    thread = world.detach("go", "--sandbox")
    eventually(lambda: world.thread(thread)["code"] == "jobs")
    seen = next(message["content"] for message in world.history(thread) if message["role"] == "tool")
    assert seen.startswith("closed") and "Read-only file system" in seen and "No such file" in seen
    assert world.home.socket.exists() and (world.workspace / "out").read_text() == "built\n"

    world.kill_daemon()
    (world.workspace / "go").touch()
    world.cli("approvals")
    eventually(lambda: len(model.requests) == 3)
    assert "exit code 5" in model.requests[-1].last_text and "\nfinished" in model.requests[-1].last_text
    assert not (world.root / "outside").exists()


async def test_an_added_folder_is_confined_like_the_workspace(box):
    (other := box.root.parent / "other").mkdir()
    (other / ".env").write_text("secret")
    (other / "AGENTS.md").write_text("rules")
    box.context.workspace.added = (other,)
    text = await box.text("execute", command=f"cd {other}; echo a > new; cat .env; echo b > AGENTS.md")
    assert (other / "new").exists() and "secret" not in text and (other / "AGENTS.md").read_text() == "rules"
