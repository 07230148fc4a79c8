"""`--stop` and `--shutdown` stop the work or fail, whatever happened to the state folder."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.fakes.model_server import Say
from tests.world import alive, eventually


@pytest.fixture
def busy(world, model):
    """Start an agent with a command under way, and return the daemon's and the command's process ids."""
    started = []

    def start(*flags, **arguments):
        pid = world.workspace / "pid"
        model.queue(Say(calls=[("execute", {"command": "echo $$ > pid; exec sleep 60", **arguments})]))
        world.dw("a", "-sp", *flags)
        world.detach("go", "--agent", "a")
        pids = world.daemon_pid(), int(eventually(lambda: pid.exists() and pid.read_text().strip()))
        started.extend(map(psutil.Process, pids))
        return pids

    yield start
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    eventually(lambda: not world.client.running())


@pytest.fixture
def small_disk(world):
    world.state.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m,mode=700", "tmpfs", world.state]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield
    world.close()
    subprocess.run(["umount", "--lazy", world.state], check=True)


def test_a_stop_works_once_the_socket_is_deleted(world, busy):
    _, command = busy()
    world.home.socket.unlink()
    assert world.dw("--stop", "a").stdout == "Agent a stopped.\n"
    assert not alive(command)


def test_once_the_run_folder_is_deleted_no_second_daemon_starts_and_a_shutdown_works(world, busy):
    daemon, command = busy()
    shutil.rmtree(world.home.run)
    world.dw("b")
    assert world.dw_json("--status")["daemon"]["pid"] == daemon

    shutil.rmtree(world.home.run)
    assert world.dw("--shutdown").stdout == "The daemon stopped.\n"
    assert not alive(command)
    eventually(lambda: not alive(daemon), 5)


def test_the_work_ends_with_the_state_folder(world, busy):
    daemon, command = busy()
    shutil.rmtree(world.state)
    eventually(lambda: not alive(daemon) and not alive(command), 10)


@pytest.mark.cold_start
@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs /proc")
def test_a_daemon_that_cannot_be_reached_is_reported_and_then_signalled(world, busy):
    daemon, command = busy()
    os.kill(daemon, signal.SIGSTOP)  # so that it cannot notice
    world.state.rename(world.root / "moved")
    assert f"process {daemon}" in world.dw("--status", code=1).stderr
    stopping = world.spawn("deep-worker", "--shutdown")
    eventually(lambda: "ShdPnd:\t0000000000000002" in Path(f"/proc/{daemon}/status").read_text(), 10)  # SIGINT waits
    os.kill(daemon, signal.SIGCONT)
    assert stopping.stdout.read() == "The daemon stopped.\n" and not alive(command)


def test_a_shutdown_after_a_crash_ends_the_commands_of_a_memory_only_agent(world, busy):
    _, command = busy("--memory-only")
    world.kill_daemon()
    world.dw("--shutdown")
    assert not alive(command)


@pytest.mark.parametrize("stop", [("--stop", "a"), ("--shutdown",)])
def test_a_stop_after_a_crash_ends_a_background_job(world, busy, stop):
    _, job = busy(background=True)
    world.kill_daemon()
    assert alive(job)
    world.dw(*stop)
    assert not alive(job)
    world.dw("--shutdown")  # --stop leaves a new daemon


@pytest.mark.parametrize("stop", [("--stop", "a"), ("--shutdown",)])
def test_a_stop_on_a_full_disk_lasts(world, small_disk, stop):
    world.dw("a")
    with pytest.raises(OSError, match="No space"):
        (world.state / "filler").write_bytes(bytes(3_000_000))
    world.dw(*stop)
    if world.client.running():
        world.kill_daemon()
    (world.state / "filler").unlink()
    world.client.ensure_daemon()
    assert world.dw_json("--status")["agents"][0]["state"] == "stopped"


def test_a_stop_that_cannot_be_saved_fails_with_the_cause(world):
    world.dw("a")
    saved = world.state / "a" / "session_metadata.json"
    saved.write_text(saved.read_text().replace('"running": true', '"running":true'))  # no room to overwrite it
    saved.with_name(saved.name + ".tmp").mkdir()
    assert "would return with the next daemon" in world.dw("--stop", "a", code=1).stderr
    saved.with_name(saved.name + ".tmp").rmdir()
