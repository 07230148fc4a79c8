"""The rows of the race: how each figure follows from the raw runs, and whether ours meets its target."""

from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from benchmarks.corpus import FILE_BYTES
from benchmarks.peers.drivers import OURS, PEERS


class Target(NamedTuple):
    words: str
    peers: tuple[str, ...]  # against the best of these
    holds: Callable[[float, float], bool]  # of our figure and that one


class Standing(NamedTuple):
    title: str
    unit: str
    values: dict[str, list[float] | None]  # each contender's figure in each run; None if a run failed
    target: Target | None

    def value(self, name):
        return median(runs) if (runs := self.values.get(name)) else None

    def best(self, peers=PEERS):
        """The name of the peer with the lowest figure, of those that finished."""
        return min((name for name in peers if self.values.get(name)), key=self.value, default=None)

    def met(self):
        """None if there is no target, or if a peer that might have beaten us has no figure."""
        if not self.target or OURS not in self.values:
            return None
        ours, best = self.value(OURS), self.value(self.best(self.target.peers))
        if ours is None:
            return False
        if self.target.peers and best is None:
            return None
        if not self.target.holds(ours, best):
            return False
        return all(map(self.values.get, self.target.peers)) or None


_QUARTER = Target("4× below the best peer", tuple(PEERS), lambda ours, best: 4 * ours <= best)
_AS_FAST = Target("no slower than pi", ("pi",), lambda ours, pi: ours <= pi)
_LEANER = Target("at most 0.6 of the best peer", tuple(PEERS), lambda ours, best: ours <= 0.6 * best)
_UNDER_ONE = Target("under 1×", (), lambda ours, _: ours < 1)
_SMALLER = Target("below pi", ("pi",), lambda ours, pi: ours < pi)


def _rounds_ms(run):
    steps = run["overhead_ms"]
    return median(sum(steps[at : at + 3]) for at in range(0, len(steps), 3))


def standings(result):
    step, reads, changed = (result["sizes"][key] for key in ("step", "reads", "changed"))
    around = slice(max(step - 11, 0), step + 10)
    rows = [
        ("read", f"Overhead at step {step}", " ms", lambda run: median(run["overhead_ms"][around]), _QUARTER),
        ("start", "Start to first request, daemon running", " ms", lambda run: run["warm_ms"], _QUARTER),
        ("start", "Start to first request, cold", " ms", lambda run: run["cold_ms"], _AS_FAST),
        ("read", "Peak memory", " MB", lambda run: run["memory_bytes"] / 1e6, _LEANER),
        ("read", "Disk ÷ content", "×", lambda run: run["disk_bytes"] / (reads * FILE_BYTES), _UNDER_ONE),
        ("read", "First request", " bytes", lambda run: run["first_request_bytes"], _SMALLER),
        ("read", f"CPU time for all {reads} reads", " s", lambda run: run["cpu_seconds"], None),
        ("mixed", "Mixed job: a read, an edit and a command", " ms", _rounds_ms, None),
        ("mixed", f"Mixed job: all {3 * changed} steps, from cold", " s", lambda run: run["seconds"], None),
        ("mixed", "Mixed job: peak memory", " MB", lambda run: run["memory_bytes"] / 1e6, None),
        ("mixed", "Mixed job: disk", " kB", lambda run: run["disk_bytes"] / 1000, None),
    ]
    for job, title, unit, figure, target in rows:
        if job in result["race"]:
            entered = result["race"][job].items()
            values = {name: None if failure(runs) else list(map(figure, runs)) for name, runs in entered}
            yield Standing(title, unit, values, target)


def failure(runs):
    return next((run["failed"] for run in runs if "failed" in run), None)


def failures(result):
    """Each job, contender and reason for which a run failed."""
    found = [(job, name, failure(runs)) for job, entered in result["race"].items() for name, runs in entered.items()]
    return [(job, name, why) for job, name, why in found if why]
