"""What a round found, or the sum of several."""

from collections import Counter
from dataclasses import dataclass, field

from tests.chaos.workloads import WORKLOADS

POINTS = [(kind, when, point) for kind in WORKLOADS for point in kind.points for when in ("before", "during", "after")]


@dataclass
class Report:
    KILLS = (
        "kills at a random moment",
        "kills at a named point",
        "kills that were power cuts",
        "power cuts that lost writes",
        "power cuts that lost writes of SQLite",
    )

    figures: Counter = field(default_factory=Counter)
    hit: set = field(default_factory=set)  # the named points at which a daemon died
    problems: list = field(default_factory=list)

    @property
    def kills(self):
        return self.figures["kills at a random moment"] + self.figures["kills at a named point"]

    def add(self, other):
        self.figures.update(other.figures)
        self.hit |= other.hit
        self.problems += other.problems

    def gaps(self):
        """What never happened, so that the run shows nothing about it."""
        needed = [*self.KILLS, "turns recovered", *(name for kind in WORKLOADS for name in kind.proof)]
        return [name for name in needed if not self.figures[name]]
