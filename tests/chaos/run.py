"""One run: the daemon's many lives, a last one in which the work ends, and the checks."""

import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from random import Random

import psutil

from deep_worker.client.transport import DaemonGone
from deep_worker.store import log
from deep_worker.store.schema import reading
from tests.chaos import checks
from tests.chaos.nursery import Nursery
from tests.chaos.player import Player
from tests.chaos.record import Record
from tests.chaos.workloads import AGENTS, WORKLOADS
from tests.fakes.model_server import FakeModel
from tests.world import World, eventually

_FLAGS = {"skip_permissions": True, "context_limit": 8000, "max_steps": 0, "max_hops": 1000}
_REQUESTS_PER_POINT = 25  # a named point that has not come by then gives way to a plain kill
_STUCK_SECONDS = 60


def run(root, kills, seed, progress=lambda done: None):
    """Returns the figures and the broken promises."""
    with ExitStack() as stack:
        model = FakeModel().start()
        stack.callback(model.stop)
        chaos = Chaos(World(root, model), seed)
        stack.callback(chaos.close)
        chaos.start_agents()
        for done in range(1, kills + 1):
            chaos.live_and_die()
            if done % 50 == 0:
                progress(done)
        chaos.finish()
        return chaos.figures, chaos.problems


class Chaos:
    def __init__(self, world, seed):
        self.world, self.random = world, Random(seed)
        self.workloads = [kind(world, Random(f"{seed}/{kind.__name__}")) for kind in WORKLOADS]
        self.player = world.model.respond = Player(self.workloads, seed)
        self.points = [(w, when, point) for w in self.workloads for point in w.points for when in ("before", "after")]
        self.upcoming, self.hit = [], set()
        self.figures, self.problems = Counter({"kills at a random moment": 0, "kills at a named point": 0}), []
        self.caller = {"cwd": str(world.workspace), "env": world.env, "flags": {}}
        self.nursery = Nursery(world)

    def start_agents(self):
        self.nursery.start()
        eventually(self.world.client.running)
        for name, flags in AGENTS.items():
            self.world.client.post(f"/internal/agents/{name}/start", self.caller | {"flags": _FLAGS | flags})
        self.nursery.kill()
        self.nursery.exit_code()

    def live_and_die(self):
        random, nursery, requests = self.random, self.nursery, self.world.model.requests
        if random.random() < 0.5:
            self.upcoming = self.upcoming or random.sample(self.points, len(self.points))
            self.player.favourite, when, point = self.upcoming.pop()
            doom, wanted, delay = (when, point, 1), _REQUESTS_PER_POINT, 0
        else:
            # Counted in requests, so that a slow machine does not put every kill into the start-up.
            self.player.favourite, doom, wanted = None, None, random.randrange(8)
            delay = random.uniform(0, 0.05 if wanted else 0.2)
        due, deadline, shot = len(requests) + wanted, time.monotonic() + _STUCK_SECONDS, threading.Event()

        def kill_when_due():
            while len(requests) < due and time.monotonic() < deadline:
                if nursery.ended(0.005):
                    return
            if not nursery.ended(delay):
                shot.set()
                nursery.kill()

        nursery.start(doom)
        killer = threading.Thread(target=kill_when_due, daemon=True)
        killer.start()
        while not nursery.ended(0.02):
            with suppress(DaemonGone):
                self._drive()
        killer.join()
        if (code := nursery.exit_code()) != -signal.SIGKILL:
            self.problems.append(f"a daemon ended by itself, with code {code}")
        if time.monotonic() > deadline:
            self.problems.append(f"a daemon made no progress in {_STUCK_SECONDS} s")
        named = doom and not shot.is_set()
        self.figures["kills at a named point" if named else "kills at a random moment"] += 1
        self.hit |= {doom} if named else set()
        for request in requests[-200:-100]:
            request.body = request.raw = None

    def finish(self):
        self.player.winding_down = True
        self.figures[f"named points hit, of {len(self.points)}"] = len(self.hit)
        self.nursery.start()
        eventually(self.world.client.running)
        deadline, resumed, quiet = time.monotonic() + _STUCK_SECONDS, 0, 0
        while quiet < 2 and time.monotonic() < deadline:  # twice, as mail may pass between two looks
            self._drive()
            busy, paused = self._unfinished()
            for thread_id in paused:
                resumed += self.world.client.post(f"/internal/threads/{thread_id}/resume", self.caller)["resumed"]
            quiet = 0 if busy or paused else quiet + 1
            time.sleep(0.05)
        # Before the shutdown, which would end them.
        self.problems += [
            f"stray process {p.pid}: {p.info['cmdline']}" for p in checks.strays(self.world, self.nursery)
        ]
        record = Record(self.world)
        self.world.client.shutdown()
        for check in [*(workload.check for workload in self.workloads), checks.check]:
            self.problems += check(record, self.figures)
        self.figures["paused threads resumed at the end"] = resumed
        if len(self.hit) > len(self.workloads) * 2:  # a short run may miss one by chance
            idle = [w.tool for w in self.workloads if w.tool and not record.calls(w.tool)]
            self.problems += [f"the run shows nothing about {tool}, which was never called" for tool in idle]

    def close(self):
        self.nursery.close()
        for process in checks.strays(self.world, self.nursery) if self.nursery.daemon else []:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _drive(self):
        for workload in self.workloads:
            workload.drive(self.player.winding_down)

    def _unfinished(self):
        busy, paused = [], []
        for agent in self.world.home.agents():
            with reading(agent) as db:
                busy += log.threads_with_work(db)
                paused += log.threads_paused_for(db, "crash_loop")
        return busy, paused
