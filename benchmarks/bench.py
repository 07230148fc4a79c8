"""What the measurements of one run share."""

from itertools import pairwise
from typing import NamedTuple

from benchmarks.corpus import FILE_BYTES, write_corpus
from benchmarks.processes import require
from benchmarks.server import Plan


class Sizes(NamedTuple):
    runs: int = 3  # of each job of the race, by each contender
    step: int = 200  # at which the overhead is given
    reads: int = 220
    changed: int = 20  # files, in the mixed job
    short: int = 100  # steps of a thread
    long: int = 10_000
    window: int = 100_000  # tokens, where summarising is on
    threads: int = 1000
    idle: int = 1000  # agents
    crowd: int = 200
    repeats: int = 5
    loaded: float = 4  # seconds for which turns are timed beside each kind of load
    repositories: tuple[int, ...] = (1000, 100_000)  # files


QUICK = Sizes(
    runs=1,
    step=10,
    reads=20,
    changed=3,
    short=10,
    long=300,
    window=20_000,
    threads=50,
    idle=50,
    crowd=20,
    repeats=1,
    loaded=0.5,
    repositories=(1000,),
)


class Row(NamedTuple):
    work: str
    measured: str
    target: str
    passed: bool | None  # None: there is no target


class Bench:
    def __init__(self, root, server, bin, sizes, peers):
        self.root, self.server, self.bin, self.sizes, self.peers = root, server, bin, sizes, peers
        self.nowhere = server.plan("nowhere", Plan(0))
        self.workspace = root / "work"
        self.figures = {}
        write_corpus(self.workspace, sizes.long)

    def plan(self, steps, **options):
        return Plan(steps, self.sizes.long, **options)

    def checked(self, name, steps):
        """The record of one turn, if each step was made and added its file to the request."""
        record = self.server.record(name)
        require(len(record.arrived) == steps + 1, f"{steps + 1} requests were planned; {len(record.arrived)} came.")
        short = sum(after - before < FILE_BYTES for before, after in pairwise(record.sizes))
        require(short <= record.summaries, f"{short} requests lacked their file or the history.")
        return record
