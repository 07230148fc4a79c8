"""A short round of `scripts/chaos`, and the disk under its power cuts."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pytest

from deep_worker.config.paths import AgentDir
from tests.chaos.disk import Disk
from tests.chaos.nursery import ROOT
from tests.chaos.report import Report
from tests.chaos.round import play_round

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")

OPEN = """
import ctypes, os, pathlib, sys
from deep_worker.config.paths import AgentDir
from deep_worker.store.schema import open_for_writing
db = open_for_writing(AgentDir(pathlib.Path(sys.argv[1])))
add = lambda name: db.execute("INSERT INTO mains VALUES (?, '')", (name,))
"""
NAMES = "SELECT folder FROM mains ORDER BY folder"


class Machine:
    def __init__(self, root):
        self.agent, self.disk = AgentDir(root / "state/ann"), Disk(root, root / "state")

    def run_and_die(self, code):
        argv = [sys.executable, "-S", "-c", f"{OPEN}{code}\nos.kill(os.getpid(), 9)", self.agent.path]
        done = subprocess.run(argv, env=self.disk.env, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == -signal.SIGKILL, done.stderr
        return done.stdout

    def names(self):
        with closing(sqlite3.connect(self.agent.database)) as db:
            return [name for (name,) in db.execute(NAMES)]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path.resolve())


def test_a_few_kills_break_no_promise(tmp_path):
    if subprocess.run("bwrap --unshare-all --ro-bind / / true", shell=True, capture_output=True).returncode:
        pytest.skip("needs bubblewrap")
    report = play_round(tmp_path.resolve(), kills=8, seed=1)
    assert report.problems == []
    assert report.kills == 8
    for name in ("inputs acknowledged", "turns recovered", "turns verified", "kills that were power cuts"):
        assert report.figures[name], name


def test_a_run_that_never_did_some_work_has_a_gap():
    report = Report(Counter(Report().gaps()))
    assert report.gaps() == []
    report.figures["MCP calls cut off"] = 0
    assert report.gaps() == ["MCP calls cut off"]


def test_a_power_cut_loses_just_what_was_not_synced(machine):
    machine.run_and_die("""
add("synced"); db.execute("PRAGMA synchronous = OFF"); add("unsynced")
file = open(sys.argv[1] + "/text", "wb", buffering=0)
file.write(b"old" * 3000); os.fsync(file.fileno())
file.seek(10); file.write(b"new" * 5000); file.truncate(5)""")
    assert machine.disk.cut().keys() == {"checkpoints.db-wal", "text"}
    assert machine.names() == ["synced"]
    assert (machine.agent.path / "text").read_bytes() == b"old" * 3000


def test_a_commit_that_a_daemon_found_after_a_crash_outlasts_a_power_cut(machine):
    """It acknowledges a repeated input on the strength of that commit, and writes nothing that would sync it."""
    machine.run_and_die("ctypes.CDLL(None).die_at_next_sync(); add('receipt')")
    assert machine.run_and_die(f"print(db.execute('{NAMES}').fetchall(), flush=True)") == "[('receipt',)]\n"
    machine.disk.cut()
    assert machine.names() == ["receipt"]


def test_what_a_daemon_found_in_the_snapshots_after_a_crash_outlasts_a_power_cut(machine):
    """It finishes an undo on the strength of a plan that it finds there."""
    opening = "from deep_worker.snapshots.store import SnapshotStore as S; s = S(AgentDir(pathlib.Path(sys.argv[1])))\n"
    reading = f"{opening}print(len(s.gaps('t')), flush=True)"
    machine.run_and_die(f"{opening}ctypes.CDLL(None).die_at_next_sync(); s.add_gap('t', 1, '')")
    assert machine.run_and_die(reading) == "1\n"
    machine.disk.cut()
    assert machine.run_and_die(reading) == "1\n"
