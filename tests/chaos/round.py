"""One round in a fresh state folder: the daemon's many lives, a last one in which the work ends, and the checks."""

import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from random import Random

from deep_worker.client.transport import DaemonGone
from deep_worker.errors import DeepWorkerError
from deep_worker.store import log
from deep_worker.store.schema import reading
from tests.chaos import checks
from tests.chaos.disk import Disk
from tests.chaos.nursery import Nursery
from tests.chaos.player import Player
from tests.chaos.record import Cut, Record
from tests.chaos.report import POINTS, Report
from tests.chaos.workloads import WORKLOADS
from tests.chaos.workloads.base import AGENTS
from tests.fakes.model_server import FakeModel
from tests.world import World, eventually

_FLAGS = {"context_limit": 8000, "max_steps": 0, "max_hops": 1000}
_REQUESTS_PER_POINT = 8  # a named point that has not come by then gives way to a plain kill
_STUCK_SECONDS = 60
_USER_PAUSE = 0.1  # seconds between the user's looks at the daemon


def play_round(root, kills, seed):
    with ExitStack() as stack:
        model = FakeModel().start()
        stack.callback(model.stop)
        chaos = Round(World(root, model), seed)
        stack.callback(chaos.nursery.close)
        chaos.start_agents()
        for done in range(kills):
            # An agent that shares each short life with the other gets little done in it.
            chaos.attend_to("ann" if (done / min(kills, 60)) % 1 >= 0.6 else "bob")
            chaos.live_and_die()
            if chaos.report.problems:
                return chaos.report  # what it left is evidence, and a stuck daemon takes a minute to tell
            # The first cut takes the agents' environments for good, so a part of each round goes without any.
            if done >= kills / 4 and chaos.random.random() < 0.25:
                chaos.cut_power()
        chaos.finish()
        return chaos.report


class Round:
    def __init__(self, world, seed):
        self.world, self.random = world, Random(seed)
        # A key in the environment would not outlast a power cut, and the work would rightly pause.
        world.write_config(
            apiKeys={"anthropic": world.env.pop("ANTHROPIC_API_KEY")}, baseUrls={"anthropic": world.model.url}
        )
        world.model.tell_window = True
        self.workloads = {kind: kind(world, Random(f"{seed}/{kind.__name__}")) for kind in WORKLOADS}
        self.player = world.model.respond = Player(self.workloads.values(), seed)
        self.upcoming, self.births, self.cuts = [], [], []
        self.report = Report(Counter(dict.fromkeys(Report.KILLS, 0)))
        self.caller = {"cwd": str(world.workspace), "env": world.env, "flags": {}}
        self.disk = Disk(world.root, world.state)
        self.nursery = Nursery(world, self.disk.env)

    def start_agents(self):
        self._start()
        eventually(self.world.client.running)
        for name, flags in AGENTS.items():
            for workload in self.workloads.values():
                flags = flags | (workload.flags() if name in workload.agents else {})
            self.world.client.post(f"/internal/agents/{name}/start", self.caller | {"flags": _FLAGS | flags})
        self.nursery.kill()
        self.nursery.exit_code()

    def attend_to(self, agent):
        for workload in self.workloads.values():
            workload.favoured = agent

    def live_and_die(self):
        random, nursery, requests = self.random, self.nursery, self.world.model.requests
        if random.random() < 0.5:
            self.upcoming = self.upcoming or random.sample(POINTS, len(POINTS))
            kind, when, point = self.upcoming.pop()
            self.player.favourite, doom, wanted, delay = self.workloads[kind], (when, point, 1), _REQUESTS_PER_POINT, 0
        else:
            # Counted in requests, so that a slow machine does not put every kill into the start-up.
            self.player.favourite, doom, wanted = None, None, random.randrange(6)
            delay = random.uniform(0, 0.05 if wanted else 0.2)
        for workload in self.workloads.values():
            workload.awaited = doom[1] if workload is self.player.favourite else None
        last, due, shot = len(requests) + wanted, threading.Event(), threading.Event()
        self.player.on_request = lambda number: number >= last and due.set()

        def kill_when_due():
            if wanted and not due.wait(_STUCK_SECONDS):
                self.report.problems.append(f"a daemon made no progress in {_STUCK_SECONDS} s")
            if not nursery.ended(delay):
                shot.set()
                nursery.kill()

        self._start(doom)
        killer = threading.Thread(target=kill_when_due, daemon=True)
        killer.start()
        while not nursery.ended(_USER_PAUSE):
            with suppress(DaemonGone):
                self._drive()
        due.set()
        killer.join()
        if (code := nursery.exit_code()) != -signal.SIGKILL:
            self.report.problems.append(f"a daemon ended by itself, with code {code}")
        self.report.problems += checks.errors_logged(self.world)
        named = doom and not shot.is_set()
        self.report.figures["kills at a named point" if named else "kills at a random moment"] += 1
        self.report.hit |= {doom} if named else set()
        for request in requests[-200:-100]:
            request.body = request.raw = None

    def cut_power(self):
        """Make a power cut of the kill that has just come. Some files keep the start of what was not synced."""
        self.cuts.append(Cut(time.time(), self.nursery.kill_all()))
        lost = self.disk.cut(lambda blocks: self.random.choice([0, self.random.randrange(blocks)]))
        figures = self.report.figures
        figures["kills that were power cuts"] += 1
        figures["power cuts that lost writes"] += bool(lost)
        figures["power cuts that lost writes of SQLite"] += any(".db" in name for name in lost)

    def finish(self):
        self.player.winding_down = True
        report, client = self.report, self.world.client
        self._start()
        eventually(client.running)
        deadline, resumed, quiet = time.monotonic() + 2 * _STUCK_SECONDS, 0, 0
        while quiet < 2 and time.monotonic() < deadline:  # twice, as mail may pass between two looks
            self._drive()
            busy, paused = self._unfinished()
            for thread_id in paused:
                resumed += client.post(f"/internal/threads/{thread_id}/resume", self.caller)["resumed"]
            quiet = 0 if busy or paused else quiet + 1
            time.sleep(_USER_PAUSE)
        if quiet < 2:
            report.problems.append(f"the last daemon did not finish the work in {2 * _STUCK_SECONDS} s")
        # Before the shutdown, which would end them.
        for process, command in self.nursery.processes(recursive=False).items():
            if process != self.nursery.daemon and "keeper_process.py" not in command and process.is_running():
                report.problems.append(f"stray process {process.pid}: {command}")
        record = Record(self.world, self.births, self.cuts)
        client.shutdown()
        for check in [*(workload.check for workload in self.workloads.values()), checks.check]:
            report.problems += check(record, report.figures)
        report.figures["paused threads resumed at the end"] = resumed

    def _start(self, doom=None):
        self.births.append(time.time())
        (self.world.workspace / "life").write_text(f"{len(self.births)}\n")  # see `lingering`
        self.nursery.start(doom)

    def _drive(self):
        for workload in self.workloads.values():
            try:
                workload.drive(self.player.winding_down)
            except DaemonGone:
                raise
            except DeepWorkerError as error:
                if (problem := f"the user was refused: {error}") not in self.report.problems:
                    self.report.problems.append(problem)

    def _unfinished(self):
        busy, paused = [workload for workload in self.workloads.values() if workload.busy()], []
        for agent in self.world.home.agents():
            with reading(agent) as db:
                busy += log.threads_with_work(db)
                paused += log.threads_paused_for(db, "crash_loop")
        return busy, paused
