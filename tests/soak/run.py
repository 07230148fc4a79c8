"""One run: the set-up, the days in ticks of the clock, and the checks."""

import json
import os
import shlex
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress

from deep_worker.client import keeper
from deep_worker.client.transport import Client
from deep_worker.config.paths import iso
from deep_worker.errors import DeepWorkerError
from tests.fakes.model_server import FakeModel
from tests.soak import checks, gauges, work
from tests.soak.machine import Clock, Disk, Installation
from tests.soak.plan import make_plan
from tests.soak.record import Record
from tests.world import World, alive

_STUCK_SECONDS = 30
_INTO_TICK = 120  # seconds; by then the schedules that were added just after the first midnight are due
_CREEP = 0.5  # seconds that the clock gains with each look at a busy daemon, to speed up its quick retries
_FULL_DISK_SECONDS = 0.15  # real ones for each tick, as nothing tells when a daemon that cannot write has tried
_WARM_UP_DAYS = 2  # a new daemon loads modules and fills caches


class Stuck(Exception):
    """The run cannot go on."""


class Run:
    def __init__(self, root, days, seed):
        self.plan, self.model = make_plan(days, seed), FakeModel().start()
        self._world = World(root, self.model)
        self.home, self.workspace = self._world.home, self._world.workspace
        self._env = self._world.environment({"TZ": "UTC", "PATH": "/usr/bin:/bin", "DEEP_WORKER_AUTO_RESTART": None})
        self._disk = Disk(self._world.user_home)
        self._installed = Installation(root / "installed")
        self._clock = Clock(self._installed.root / "offset")
        self._midnight = (time.time() // 86_400 + 1) * 86_400
        self._player = self.model.respond = work.Player(self.plan, self.hour, seed)
        self._notifications = root / "notifications.jsonl"
        self._notifications.touch()
        self.record = Record(self.home, self._notifications)
        self.figures, self.samples, self.problems = Counter(), [], []
        self._pid, self._killed_at, self._is_full = None, None, False
        self._kills = list(self.plan.kills)
        self.returns = []  # the real seconds from each kill until a daemon answered

    def hour(self, when=None):
        return ((when or self._clock.now()) - self._midnight) / 3600

    def play(self, progress):
        try:
            self._set_up()
            for day in range(1, self.plan.days + 1):
                for hour in self.plan.ticks(max(day * 24 - 24 - self.plan.tick, 0), day * 24 - self.plan.tick):
                    self._tick(hour)
                for request in self.model.requests:
                    request.body = request.raw = None
                self.record.take_tracebacks()
                progress(day)
        except Stuck as stuck:
            self.problems.append(f"at hour {self.hour():.1f}, {stuck}")
            return
        self.figures = Counter(checks.tally(self) | self.figures)
        self.problems += [problem for check in checks.CHECKS for problem in check(self)]
        self.problems += [*gauges.growth(self.samples), *gauges.oversized_logs(self.home)]
        self.problems += [f"the run shows nothing about: {name}" for name, count in self.figures.items() if not count]

    def close(self):
        self._disk.free()
        with suppress(DeepWorkerError):
            Client(self.home).shutdown()
        keeper.dismiss(self.home)
        self.model.stop()
        self._disk.remove(keep=bool(self.problems))

    def _set_up(self):
        self._clock.move_to(self._midnight)
        self._world.write_config(**work.CONFIG, notifyCommand=f"cat >> {shlex.quote(str(self._notifications))}")
        for name, flags in work.AGENTS.items():
            (self.workspace / name).mkdir()
            self._type("deep-worker", name, "--dir", self.workspace / name, "--unattended", *flags)
        once = [("writer", task, ["--at", iso(self._midnight + h * 3600)]) for h, task in work.one_offs(self.plan)]
        for agent, task, when, *_ in [*work.SCHEDULES, *once]:
            self._type("dwcli", "schedule", "add", "--agent", agent, *when, task)
        self._pid = self._health()["pid"]

    def _type(self, command, *args):
        argv = [*self._installed.command(command), *args]
        options = {"env": self._env, "cwd": self.workspace, "stdin": subprocess.DEVNULL, "timeout": 120}
        if (done := subprocess.run(argv, capture_output=True, text=True, **options)).returncode:
            raise Stuck(f"`{command} {' '.join(map(str, args))}` failed: {done.stderr}")

    def _tick(self, hour):
        is_full = "full disk" in self.plan.at(hour)
        if self._kills and self._kills[0] <= hour and not self._player.on_request and not self._killed_at:
            self._kills.pop(0)
            if is_full and self._is_full:
                self._kill()
            else:
                self._player.on_request = self._kill
        if is_full:
            self._disk.fill()
            self.figures["hours with a full disk"] += self.plan.tick
        self._clock.move_to(self._midnight + hour * 3600 + _INTO_TICK)
        self._is_full = is_full
        if is_full:
            time.sleep(_FULL_DISK_SECONDS)
            self._await_daemon()
            return
        self._disk.free()
        self._settle()
        if hour == self.plan.upgrade:
            self._upgrade()
        self._measure(int(hour // 24) + 1)

    def _settle(self):
        """Wait until all work has ended or is parked. It takes two looks, as mail may pass during one."""
        deadline, quiet = time.monotonic() + _STUCK_SECONDS, 0
        while quiet < 2:
            self._await_daemon()
            pending = self.record.look(self._clock.now())
            quiet = 0 if pending or self._killed_at else quiet + 1
            if pending:
                if time.monotonic() > deadline:
                    raise Stuck(f"nothing moves: {'; '.join(pending)}")
                time.sleep(0.02)
                self._clock.move_to(self._clock.now() + _CREEP)

    def _kill(self):
        self._killed_at = time.monotonic()
        os.kill(self._pid, signal.SIGKILL)
        self.figures["kills"] += 1

    def _await_daemon(self):
        """Only look: nothing here starts a daemon."""
        if not alive(self._pid) and not self._killed_at:
            raise Stuck("the daemon ended by itself")
        while self._killed_at:
            if (health := self._health()) and health["pid"] != self._pid:
                self.returns.append(time.monotonic() - self._killed_at)
                self._pid, self._killed_at = health["pid"], None
            elif time.monotonic() > self._killed_at + _STUCK_SECONDS:
                raise Stuck("the daemon did not come back after a kill")
            time.sleep(0.02)

    def _health(self):
        with suppress(DeepWorkerError):
            return Client(self.home).get("/v1/health")

    def _upgrade(self):
        """As a nightly job would: install the new version, and run one of its commands that only reads."""
        version = self._installed.upgrade()
        self._type("dwcli", "agents")
        if (health := self._health() or {}).get("version") != version:
            raise Stuck(f"version {version} did not replace the daemon: {json.dumps(health)}")
        self._pid = health["pid"]
        self.figures["upgrades"] += 1
        self._settle()

    def _measure(self, day):
        """Every other day of the calm stretch, at the first moment when no job is open."""
        first, last = self.plan.calm
        is_due = first + _WARM_UP_DAYS < day <= last and (not self.samples or day >= self.samples[-1].day + 2)
        if is_due and all(job.end for job in self.record.jobs):
            self.samples.append(gauges.measure(day, self._pid, self.home))
