"""When each fault comes. Times are hours since the first midnight."""

from dataclasses import dataclass
from random import Random

# What goes wrong for a while. A `partial outage` spares the fallback model, and a `dear day` spends the daily cap.
SPELLS = ("outage", "dropped connections", "partial outage", "rate limit", "full disk", "dear day")


@dataclass(frozen=True)
class Spell:
    kind: str
    start: float
    end: float


@dataclass
class Plan:
    days: int
    tick: float  # how far the clock jumps at a time
    spells: list
    kills: list  # each comes with the first request to the model from that hour on
    upgrade: float
    calm: tuple  # the days between which one daemon must live, so that a leak has time to show

    def ticks(self, start, end):
        """The hours after `start`, up to `end`, at which the clock stops."""
        return [n * self.tick for n in range(int(start / self.tick) + 1, int(end / self.tick) + 1)]

    def at(self, hour):
        return {spell.kind: spell for spell in self.spells if spell.start <= hour < spell.end}


def make_plan(days, seed):
    return _short(days) if days < 10 else _long(days, Random(seed))


def _short(days):
    """One of everything, within three days."""
    hours = {
        "partial outage": (6, 8), "full disk": (8, 10), "rate limit": (12, 14), "dear day": (14, 24),
        "dropped connections": (18, 20), "outage": (28, 58),
    }  # fmt: skip
    return Plan(days, 2, [Spell(kind, *span) for kind, span in hours.items()], kills=[36], upgrade=12, calm=(0, 0))


def _long(days, random):
    """Every kind in turn, one spell a day at a random hour. Spells may overlap, and the last day has none."""
    spells, kinds, calm = [], [], (5, days - 3)
    for day in range(days - 2):
        kinds = kinds or random.sample(SPELLS, len(SPELLS))
        kind, start = kinds.pop(), day * 24 + random.randrange(10, 48) / 2
        if kind == "dear day":
            spells.append(Spell(kind, day * 24, day * 24 + 24))
        else:
            spells.append(Spell(kind, start, start + random.randrange(8, 20) / 2))
    spells += [Spell("outage", day * 24 + 5, day * 24 + 36) for day in (2, days // 2)]  # too long to wait out
    # In real time the kills are seconds apart, and more than five in a row would rightly count as a crash loop.
    kills = [day * 24 + random.randrange(1, 24) for day in (0, 2, 3, days - 3, days - 3, days - 2)]
    upgrade = calm[0] * 24 - 12
    # One kill meets a full disk, and the upgrade meets parked turns.
    spells += [Spell("full disk", 27, 33), Spell("outage", upgrade - 5, upgrade + 2)]
    spells = [s for s in spells if not (s.kind == "full disk" and s.start <= upgrade < s.end)]
    return Plan(days, 0.5, spells, sorted([*kills, 30]), upgrade, calm)
