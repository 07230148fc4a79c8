"""What the agents' databases hold after a round."""

from collections import Counter
from typing import NamedTuple

from deep_worker.log.entries import Input, Reply, Result
from deep_worker.store import log
from deep_worker.store.schema import reading


class Made(NamedTuple):
    """A call that the model made."""

    agent: str
    tool: str
    arguments: dict
    results: list

    @property
    def statuses(self):
        return [result.status for result in self.results]


class Cut(NamedTuple):
    """A power cut, and the command lines of the processes that it ended."""

    time: float
    processes: list


class Record:
    def __init__(self, world, births, cuts):
        self.world, self.births, self.cuts = world, births, cuts  # `births` has the time of each daemon's start
        self.threads = []  # (agent, row, entries)
        self.queued = 0
        self.integrity = {}
        for agent in world.home.agents():
            with reading(agent) as db:
                self.integrity[agent.name] = [line for (line,) in db.execute("PRAGMA integrity_check")]
                self.queued += db.execute("SELECT count(*) FROM inbox").fetchone()[0]
                for (id,) in db.execute("SELECT id FROM threads").fetchall():
                    self.threads.append((agent, log.read_row(db, id), list(log.read_entries(db, id))))

    def entries(self, kind):
        return [entry for _, _, entries in self.threads for entry in entries if isinstance(entry, kind)]

    def inputs(self, source):
        """How often each (agent, text) came from a source such as "user" or "agent:"."""
        return Counter(
            (agent.name, entry.text)
            for agent, _, entries in self.threads
            for entry in entries
            if isinstance(entry, Input) and entry.source.startswith(source)
        )

    def calls(self, tool=None):
        found = []
        for agent, _, entries in self.threads:
            step = []
            for entry in entries:
                if isinstance(entry, Reply):
                    step = [Made(agent.name, call.name, call.arguments, []) for call in entry.calls]
                    found += step
                elif isinstance(entry, Result):
                    step[entry.index].results.append(entry)
        return [call for call in found if tool in (None, call.tool)]

    def ledger(self, name):
        """How often each line is in a file of the workspace. It stands for the outside world, so no cut touches it."""
        path = self.world.workspace / name
        return Counter(path.read_text().splitlines() if path.exists() else [])
