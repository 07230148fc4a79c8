"""What the measurements of one run share."""

import sys
import time
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from benchmarks.contenders import OURS, DeepWorker, Loop
from benchmarks.corpus import FILE_BYTES, write_corpus
from benchmarks.processes import require
from benchmarks.server import Plan


class Sizes(NamedTuple):
    early: int = 200  # steps
    late: int = 1000
    short: int = 100
    long: int = 10_000
    longest: int = 50_000
    window: int = 100_000  # tokens, where summarising is on
    burst: int = 20_000  # deltas
    paced: int = 1000
    threads: int = 1000
    idle: int = 1000  # agents
    crowd: int = 200
    repeats: int = 5
    loaded: float = 4  # seconds for which turns are timed beside each kind of load
    repositories: tuple[int, ...] = (1000, 100_000)  # files


QUICK = Sizes(20, 60, 10, 300, 600, 20_000, 2000, 100, 50, 50, 20, 1, 0.5, (1000,))


class Row(NamedTuple):
    work: str
    measured: str
    target: str
    passed: bool | None  # None: there is no target, or no peer to compare with


class Bench:
    def __init__(self, root, server, bin, sizes, names, earlier):
        self.root, self.server, self.bin, self.sizes = root, server, bin, sizes
        self.names, self.earlier = names, earlier
        self.nowhere = server.plan("nowhere", Plan(0))
        self.workspace = root / "work"
        self.figures = {}
        self.once = cache(lambda measure: measure(self))  # for work that several rows need
        write_corpus(self.workspace, sizes.long)

    def plan(self, steps, **options):
        return Plan(steps, self.sizes.long, **options)

    def each(self, key, measure):
        """Figures by contender, measured in turn."""
        figures = self.figures[key] = {}
        for name in self.names:
            started = time.monotonic()
            with DeepWorker(self) if name == OURS else Loop(self, name) as contender:
                figures[name] = measure(self, contender)
            print(f"  {key}, {name}: {time.monotonic() - started:.0f} s", file=sys.stderr)
        figures |= self.earlier.get(key, {})
        return figures

    def checked(self, name, steps):
        """The record of one turn, if each step was made and added its file to the request."""
        record = self.server.record(name)
        require(len(record.arrived) == steps + 1, f"{steps + 1} requests were planned; {len(record.arrived)} came.")
        short = sum(after - before < FILE_BYTES for before, after in pairwise(record.sizes))
        require(short <= record.summaries, f"{short} requests lacked their file or the history.")
        return record
