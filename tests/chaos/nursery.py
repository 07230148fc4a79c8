"""Daemons forked from a process that has done the slow imports, so that a restart is cheap.

It also adopts their orphans, so every process of a world is among its descendants.
"""

import ctypes
import json
import os
import select
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from deep_worker.client.presence import folder_is_held
from tests.world import eventually

ROOT = Path(__file__).parents[2]
_PR_SET_CHILD_SUBREAPER = 36


class Nursery:
    """Has one daemon at a time."""

    def __init__(self, world, env):
        self._home = world.home
        world.home.run.mkdir(parents=True)
        with open(world.home.daemon_log, "ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "tests.chaos.nursery"],
                env=world.environment(env | {"PYTHONPATH": str(ROOT)}),
                cwd=ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,  # it must outlast Ctrl-C, or the orphans could not be found
            )
        self.daemon = None

    def start(self, doom=None):
        """`doom` has the arguments of `crashing.arm`."""
        eventually(lambda: not folder_is_held(self._home))  # a child that was just forked shares the last one's lock
        self.process.stdin.write(json.dumps(doom).encode() + b"\n")
        self.daemon = psutil.Process(int(self.process.stdout.readline()))
        self.process.stdin.write(b"\n")

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            self.daemon.kill()

    def ended(self, within=0):
        return bool(select.select([self.process.stdout], [], [], within)[0])

    def exit_code(self):
        return int(self.process.stdout.readline())

    def processes(self, recursive=True):
        """The command line of each live process that a daemon started, parents first."""
        found = {}
        for process in psutil.Process(self.process.pid).children(recursive):
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    found[process] = " ".join(process.cmdline())
        return found

    def kill_all(self):
        """Returns their command lines."""
        killed, empty_looks = {}, 0
        while empty_looks < 2:  # one look can miss a process that is forked while its parent ends
            found = self.processes()
            for process in found:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            killed, empty_looks = found | killed, 0 if found else empty_looks + 1
            time.sleep(0.005 if found else 0)
        return list(killed.values())

    def close(self):
        self.kill_all()
        self.process.communicate()


def _serve():
    from tests import crashing
    from tests.chaos.warm import Patterns, warm_up

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    warm_up()
    patterns = Patterns()
    while line := sys.stdin.readline():
        patterns.compile_noted()
        if not (pid := os.fork()):
            os.setsid()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(2, 1)
            patterns.note_from_now_on()
            if doom := json.loads(line):
                crashing.arm(*doom)
            sys.exit(crashing.main())
        print(pid, flush=True)
        sys.stdin.readline()  # the pid stays taken until the other side has hold of it
        while (ended := os.wait())[0] != pid:
            pass
        print(os.waitstatus_to_exitcode(ended[1]), flush=True)
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


if __name__ == "__main__":
    _serve()
