"""No service manager runs here. systemd's parser reads the units, and the tests run their commands themselves."""

import json
import os
import plistlib
import random
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from deep_worker.cli import service
from deep_worker.config.paths import Home, try_lock, write_private
from deep_worker.errors import CapabilityError, Refused
from tests.embedded import inside
from tests.fakes.model_server import Say
from tests.world import alive, eventually

ODD = "a b%h%%$HOME${X}$$\"é漢'\\n=;#\\"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="systemd units are written on Linux only")


def install(world, **options):
    return world.dw_json("--install-service", **options)


def start(world, installed):
    """Run the installed file's command, with as bare an environment as a service gets."""
    path = Path(installed["path"])
    if path.suffix == ".plist":
        agent = plistlib.loads(path.read_bytes())
        argv, env = agent["ProgramArguments"], agent["EnvironmentVariables"]
    else:
        unit = dict(re.findall(r"^(\w+)=(.*)", path.read_text("utf-8").replace("%%", "%"), re.MULTILINE))
        argv = shlex.split(unit["ExecStart"].replace("$$", "$"))
        env = dict(word.split("=", 1) for word in shlex.split(unit["Environment"]))
    return world.spawn(*argv, env=dict.fromkeys(world.env) | {"HOME": world.env["HOME"]} | env)


def standing_by(process):
    assert "Standing by" in process.stderr.readline()
    return process


def serves(world, process):
    return eventually(world.client.running) and world.daemon_pid() == process.pid


def diagnosis(world, **options):
    findings = world.dw_json("--doctor", code=None, **options)
    return "\n".join(f"{found['level']}: {found['text']}" for found in findings if found["check"] == "service")


def test_it_takes_over_after_a_crash_suspends_on_sigterm_and_stays_down_after_a_shutdown(world, model):
    world.use_state(world.root / ODD)
    world.env["DEEP_WORKER_HOME"] = str(world.state)
    job = {"command": "echo $$ > pid; while [ -e pid ]; do sleep 0.05; done", "server": True}
    never = threading.Event()
    model.queue(Say(calls=[("execute", job)]), Say("Cut off", hold=never), Say("Cut again", hold=never), "Back.")
    installed = install(world)
    world.dw("a", "-sp")
    thread, pid = world.detach("go", "--agent", "a"), world.workspace / "pid"
    try:
        eventually(lambda: len(model.requests) == 2 and pid.exists() and pid.read_text())
        first = standing_by(start(world, installed))
        assert world.daemon_pid() != first.pid and "and running" in diagnosis(world)

        os.kill(world.daemon_pid(), signal.SIGKILL)
        eventually(lambda: len(model.requests) == 3)
        assert serves(world, first) and f"as process {first.pid}" in world.home.daemon_log.read_text()

        first.terminate()
        assert first.wait(30) == os.EX_TEMPFAIL
        second = start(world, installed)
        assert serves(world, second)
        world.until_status(thread, "completed")
        assert "Back." in json.dumps(world.history(thread)) and alive(int(pid.read_text()))

        world.dw("--shutdown")
        assert second.wait(30) == 0
    finally:
        pid.unlink(missing_ok=True)


def test_a_shutdown_also_ends_a_service_that_stands_by_but_not_the_next_one(world):
    installed = install(world)
    world.client.ensure_daemon()
    daemon = world.daemon_pid()
    stopped, waiting = (standing_by(start(world, installed)) for _ in range(2))
    stopped.terminate()
    assert stopped.wait(30) == -signal.SIGTERM and world.daemon_pid() == daemon

    # Asleep in the kernel: a process that polled would be switched in and out during these requests.
    process = psutil.Process(waiting.pid)
    eventually(lambda: process.status() == psutil.STATUS_SLEEPING)
    before = process.num_ctx_switches()
    world.dw("--status")
    assert process.num_ctx_switches() == before

    world.dw("--shutdown")
    assert waiting.wait(30) == 0 and not world.client.running()

    lock = try_lock(world.home.lock)  # as a removal holds it
    later = standing_by(start(world, installed))
    os.close(lock)
    assert serves(world, later)


@on_linux
def test_installing_again_is_harmless_and_each_state_folder_has_its_own_service(world):
    text = world.dw("--install-service").stdout
    path = world.user_home / ".config/systemd/user/deep-worker.service"
    assert f"Created {path}" in text and "enable --now deep-worker.service\n  loginctl enable-linger" in text
    stamp = path.stat().st_mtime_ns
    again = install(world, env={"XDG_CONFIG_HOME": "relative", "DEEP_WORKER_HOME": "~/.deep_worker/"})
    assert (again["outcome"], again["path"], path.stat().st_mtime_ns) == ("unchanged", str(path), stamp)
    path.write_bytes(b"\xff")
    assert "is damaged" in diagnosis(world)
    assert install(world)["reload"] == ["systemctl --user restart deep-worker.service"]

    other = install(world, env={"XDG_CONFIG_HOME": str(world.root / ODD), "DEEP_WORKER_HOME": "other"})
    assert re.fullmatch(r"deep-worker-\w{8}\.service", other["name"])
    unit = world.root / ODD / "systemd/user" / other["name"]
    assert f"={world.workspace.resolve()}/other" in unit.read_text()
    assert shlex.split(other["enable"][1])[-1] == shlex.split(other["remove"][1])[-1] == str(unit)
    assert not world.state.exists() and not world.client.running()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed")
def test_systemd_accepts_the_unit_and_reads_every_path_intact(world):
    chance = random.Random(1)
    names = ["plain", "a b%h é", ODD, *("x" + "".join(chance.choices(ODD + "*[`~", k=6)) for _ in range(30))]
    units = {}
    with inside(world):
        for name in names:
            python = world.root / name / "python"
            python.parent.mkdir()
            python.symlink_to(sys.executable)
            unit = service.Systemd(Home(python.parent))
            write_private(unit.path, unit.text(str(python)))
            assert service.interpreter(unit) == str(python)
            units[unit] = python

    def verify(**env):
        command = [shutil.which("systemd-analyze"), "--user", "verify", *(unit.path for unit in units)]
        env |= {"HOME": world.env["HOME"], "XDG_RUNTIME_DIR": str(world.workspace)}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True)

    assert "deep-worker" not in verify().stderr  # a bad line is only a warning
    dump = verify(SYSTEMD_LOG_LEVEL="debug").stdout
    for unit, python in units.items():
        read = dump.partition(f"Unit {unit.name}:")[2].partition("-> Unit ")[0]
        assert f"Environment: DEEP_WORKER_HOME={python.parent}\n" in read
        assert all(line in read for line in ("KillMode: process", "OOMPolicy: continue", "Restart: on-failure"))
        # The dump quotes as a shell does, and comes before $$ turns into $.
        line = re.search("Command Line: (.*)", read)[1]
        words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {line}"], env={}, text=True).splitlines()
        assert words[-5:] == [str(python).replace("$", "$$"), "-I", "-m", "deep_worker.daemon", "--standby"]


@on_linux
def test_the_doctor_follows_an_interpreter_in_an_odd_folder_until_it_is_gone(world, monkeypatch):
    assert "ok: Not installed" in diagnosis(world)
    (world.root / ODD).symlink_to(sys.prefix)
    with inside(world), monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(world.root / ODD / "bin" / Path(sys.executable).name))
        service.install(world.home, "json")
        path = service.Systemd(world.home).path
    process = start(world, {"path": path})
    assert serves(world, process)
    process.kill()
    process.wait()
    assert "but not running. Once it is enabled, run: systemctl --user start" in diagnosis(world)
    (world.root / ODD).unlink()
    assert re.match(f"problem: .*{re.escape(ODD)}.* is gone", diagnosis(world))


def test_keys_that_the_service_would_lack_are_named_and_never_written(world):
    def warned(**env):
        installed = install(world, env=env)
        assert "made-up" not in json.dumps(installed) + Path(installed["path"]).read_text()
        return re.findall(r"apiKeys\.(\S+) KEY", " ".join(installed["warnings"]))

    assert warned() == []  # nothing uses Anthropic's key yet
    (world.state / "a").mkdir(parents=True)
    saved = {"version": 1, "settings": {"provider": "anthropic"}, "environment": {}, "running": True}
    world.home.agent("a").metadata.write_text(json.dumps(saved))
    assert warned(EXA_API_KEY="made-up-exa-key") == ["anthropic", "exa"]
    assert warned(ANTHROPIC_API_KEY=None) == ["anthropic"]
    world.write_config(anthropicApiKey=world.env["ANTHROPIC_API_KEY"])
    assert warned() == []
    world.home.config.write_text("{")
    assert "could not be checked" in install(world)["warnings"][0]


def test_the_launchd_agent(world, monkeypatch, capsys):
    home = Home(world.root / f"<&>{ODD}")
    with inside(world), monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        service.install(home, "json")
        assert service.interpreter(service.Launchd(home)) == sys.executable
    installed = json.loads(capsys.readouterr().out)
    path = world.user_home / "Library/LaunchAgents" / f"{installed['name']}.plist"
    agent = plistlib.loads(path.read_bytes())
    assert agent["Label"] == installed["name"] and agent["RunAtLoad"] and agent["AbandonProcessGroup"]
    assert agent["KeepAlive"] == {"SuccessfulExit": False}
    assert shlex.split(installed["enable"][0]) == ["launchctl", "bootstrap", f"gui/{os.getuid()}", str(path)]
    world.use_state(home.root)
    assert serves(world, start(world, installed))


def test_what_cannot_be_installed_is_refused(world, monkeypatch):
    refused = world.dw("--install-service", env={"DEEP_WORKER_HOME": "a\nExecStartPre=b"}, code=2)
    assert "newline" in refused.stderr and "Choose another DEEP_WORKER_HOME" in refused.stderr
    assert "does not go with --install-service" in world.dw("a", "--install-service", code=2).stderr
    with inside(world), monkeypatch.context() as patch:
        for character in "\n\r\t\x1b\udcff\ufffe":
            patch.setattr(sys, "executable", f"/a{character}b/python")
            with pytest.raises(Refused, match="another folder"):
                service.install(world.home, "text")
        patch.setattr(sys, "platform", "freebsd14")
        with pytest.raises(CapabilityError, match="Linux or macOS"):
            service.install(world.home, "text")
    assert not list(world.user_home.iterdir())
