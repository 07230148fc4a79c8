"""`dwcli run` starts the daemon's interpreter before it has read its own arguments."""

import os
import select
import subprocess
import sys

import psutil
import pytest

from deep_worker.client import head_start
from tests.world import BIN

pytestmark = pytest.mark.cold_start


def run_with_a_pipe(world, *args, **changes):
    """Run `dwcli run` with one more open file. Return the exit code once no process holds that file."""
    ours, theirs = os.pipe()
    options = {"env": world.environment(changes), "cwd": world.workspace, "input": b"", "pass_fds": [theirs]}
    done = subprocess.run([BIN / "dwcli", "run", *args], capture_output=True, timeout=120, **options)
    os.close(theirs)
    with open(ours, "rb") as pipe:
        assert select.select([pipe], [], [], 60)[0] and pipe.read() == b""
    return done.returncode


def test_a_refused_command_leaves_nothing_and_a_good_one_a_detached_daemon(world):
    assert run_with_a_pipe(world, "--no-such-flag", "go") == 2
    assert not world.state.exists()

    world.use_state(world.workspace / "state")
    assert run_with_a_pipe(world, "go", DEEP_WORKER_HOME="state") == 0
    daemon = psutil.Process(world.daemon_pid())
    assert head_start.FLAG in daemon.cmdline()
    assert daemon.cwd() == "/" and os.getsid(daemon.pid) != os.getsid(0)
    assert daemon.environ()["DEEP_WORKER_HOME"] == str(world.state)
    assert "serves" in world.home.daemon_log.read_text()


@pytest.mark.parametrize(("program", "code"), [("exit(1)", None), ("import os; os.read(0, 1); exit(3)", 3)])
def test_only_a_process_that_took_the_word_counts_as_a_start(tmp_path, monkeypatch, program, code):
    monkeypatch.setattr(os, "environ", {"DEEP_WORKER_HOME": str(tmp_path)})
    monkeypatch.setattr(head_start, "DETACHED_DAEMON", [sys.executable, "-I", "-c", program])
    head_start.begin()
    assert head_start.finish(str(tmp_path), wanted=True) == code
