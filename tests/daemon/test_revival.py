"""The daemon returns after a crash, with no service and no command, and only then."""

import os
import shutil
import signal

import psutil
import pytest

from deep_worker.client import presence, revival
from deep_worker.config.paths import try_lock
from deep_worker.daemon import log_file
from deep_worker.store import agent_log
from tests.fakes.model_server import Say
from tests.world import alive, eventually


def watched(world):
    """Start the agent `a` in a daemon that restarts itself. Returns the ids of the daemon and of its watcher."""
    del world.env["DEEP_WORKER_AUTO_RESTART"]
    world.dw("a", env={"OPENAI_COMPATIBLE_API_KEY": "made-up-key-of-a"})
    return (pid := world.daemon_pid()), watcher_of(pid).pid


def watcher_of(pid):
    [watcher] = [child for child in psutil.Process(pid).children() if "deep-worker-watcher" in child.cmdline()]
    return watcher


@pytest.fixture
def starts(world, monkeypatch):
    """The flags of each daemon that `revive` starts. They are forked, with the world's environment."""
    started, start = [], world.client.start_daemon
    monkeypatch.setattr(revival, "Client", lambda home: world.client)
    monkeypatch.setattr(revival, "_SERVICE_SECONDS", 0)
    monkeypatch.setattr(world.client, "start_daemon", lambda *flags: started.append(flags) or start(*flags))
    world.home.run.mkdir(parents=True)
    return started


def test_a_turn_goes_on_after_a_kill_with_no_command(world, model):
    pid, watcher = watched(world)
    assert "made-up-key" not in str(psutil.Process(watcher).environ())
    model.queue(Say("never ends", pings=True), "Done.")
    thread = world.detach("go", "--agent", "a")
    eventually(lambda: model.requests)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: len(model.requests) == 2)
    assert world.until_status(thread, "completed") and model.requests[1].key == "made-up-key-of-a"
    assert "restart 1 in a row" in world.home.daemon_log.read_text()
    assert watcher_of(world.daemon_pid()).cmdline()[-2] == "1"


@pytest.mark.parametrize("how", ["--shutdown", "SIGTERM", "no state folder"])
def test_an_end_on_purpose_is_no_crash(world, how):
    pid, watcher = watched(world)
    if how == "SIGTERM":
        os.kill(pid, signal.SIGTERM)
    elif how == "--shutdown":
        world.dw(how)
    else:
        world.state.rename(world.root / "moved")
    eventually(lambda: not alive(pid) and not alive(watcher))  # a watcher that starts a daemon ends after that
    assert not world.client.running() and world.state.exists() == (how != "no state folder")


def test_a_shutdown_just_after_the_crash_wins(world, starts):
    world.dw("--shutdown")
    revival.revive(world.home, 0, lived=1)
    assert not starts
    world.client.start_daemon("--restarts=1")  # as if the watcher had looked a moment earlier
    assert not world.client.running()


def test_a_service_or_a_command_that_was_quicker_is_left_alone(world, starts):
    service = try_lock(presence.service_lock(world.home))
    revival.revive(world.home, 0, lived=1)
    os.close(service)
    world.dw("a")
    revival.revive(world.home, revival.MAX_RESTARTS, lived=1)
    assert not starts and not revival.crash_loop(world.home)


def test_a_crash_loop_ends_and_the_status_says_so(world, starts):
    revival.revive(world.home, revival.MAX_RESTARTS, lived=1)
    assert not starts and "left down" in world.dw("--status").stdout
    assert "daemon.log" in world.dw_json("--status")["warnings"][0]
    revival.revive(world.home, revival.MAX_RESTARTS, lived=revival.STEADY_SECONDS)
    assert starts == [("--restarts=1",)] and "warnings" not in world.dw_json("--status")


def test_the_log_rotates_under_its_writers_and_returns_with_the_run_folder(world):
    world.dw("a")
    log = world.home.daemon_log
    with open(log, "ab", buffering=0) as child:
        child.write(b"x" * log_file.MAX_BYTES + b"before\n")
        eventually(lambda: log.stat().st_size == 0)
        child.write(b"after\n")
    assert log.read_text() == "after\n" and log.with_name("daemon.log.1").read_text().endswith("before\n")
    shutil.rmtree(world.home.run)
    eventually(log.exists)
    world.dw("--shutdown")
    assert "Stopped" in log.read_text()


async def test_an_agents_log_rotates_too(tmp_path, monkeypatch):
    monkeypatch.setattr(agent_log, "MAX_BYTES", 100)
    log = agent_log.AgentLog(tmp_path / "agent.log")
    for number in range(9):
        log.write("step", number=number)
        await log.flush()
    kept = [(tmp_path / name).read_text().splitlines() for name in ("agent.log.1", "agent.log")]
    assert [len(lines) for lines in kept] == [2, 1] and '"number":8' in kept[1][0]
