"""What the agents' databases hold after a run."""

from collections import Counter

from deep_worker.log.entries import Input, Reply, Result
from deep_worker.store import log
from deep_worker.store.schema import reading


class Record:
    def __init__(self, world):
        self.world = world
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
        """Each call's agent, its arguments, and the statuses of its results."""
        found = []
        for agent, _, entries in self.threads:
            step = []
            for entry in entries:
                if isinstance(entry, Reply):
                    step = [(agent.name, call, []) for call in entry.calls]
                    found += step
                elif isinstance(entry, Result):
                    step[entry.index][2].append(entry.status)
        return [(agent, call.arguments, statuses) for agent, call, statuses in found if tool in (None, call.name)]
