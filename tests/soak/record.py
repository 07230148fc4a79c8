"""What happened, read from the agents' databases while the run goes on, since retention removes old threads."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field

from deep_worker.log.entries import Input, TurnEnd
from deep_worker.store import log, schedules
from deep_worker.store.schema import reading


@dataclass
class Job:
    """One turn: a run of a schedule, or the work on one mail."""

    agent: str
    thread_id: str
    entries: list = field(default_factory=list)

    def __str__(self):
        return f"{self.agent}'s job {self.task[:30]!r} in thread {self.thread_id}"

    @property
    def task(self):
        return self.entries[0].text

    @property
    def start(self):
        return self.entries[0].time

    @property
    def end(self):
        return next(iter(self.of(TurnEnd)), None)

    def of(self, kind):
        return [entry for entry in self.entries if isinstance(entry, kind)]


class Record:
    def __init__(self, home, notifications):
        self.jobs, self.deliveries, self.tracebacks = [], [], set()
        self._home, self._notifications = home, notifications
        self._latest, self._read, self._told = {}, defaultdict(int), {}

    def look(self, now):
        """Take in what is new, and name what the daemon has yet to do at this time."""
        pending = []
        for agent in self._home.agents():
            for schedule in schedules.load(agent):
                if (schedule.next or now + 1) <= now or (schedule.last and not schedule.last.handed_over):
                    pending.append(f"{agent.name}'s schedule {schedule.when} is due")
            with reading(agent) as db:
                self._take_entries(agent.name, db)
                for row in (log.read_row(db, id) for id in log.threads_with_work(db)):
                    if not (row and row.unfinished and row.turn.parked_until > now):
                        pending.append(f"{agent.name}'s thread is {row and row.status} {row and row.reason}")
        if len(self.notifications()) < sum(bool(job.end) for job in self.jobs):
            pending.append("a notification is missing")
        return pending

    def notifications(self):
        """One that is sent again after a kill has the same id, and counts once."""
        with open(self._notifications, "rb") as file:
            file.seek(sum(map(len, self.deliveries)))
            lines = [line for line in file if line.endswith(b"\n")]
        self.deliveries += lines
        self._told |= {notification["id"]: notification for notification in map(json.loads, lines)}
        return list(self._told.values())

    def stored_threads(self):
        found = set()
        for agent in self._home.agents():
            with reading(agent) as db:
                found |= {id for (id,) in db.execute("SELECT id FROM threads")}
        return found

    def take_tracebacks(self):
        """Call this often, since rotation drops old lines."""
        for path in self._home.run.glob("daemon.log*"):
            self.tracebacks |= set(re.findall(r"Traceback.*\n(?: .*\n)*.*", path.read_text(errors="replace")))

    def _take_entries(self, agent, db):
        for thread_id, last_seq in db.execute("SELECT id, last_seq FROM threads").fetchall():
            known = self._read[thread_id]
            for entry in log.read_entries(db, thread_id, after=known) if known < last_seq else ():
                self._read[thread_id] = entry.seq
                if isinstance(entry, Input) and entry.starts_turn:
                    self._latest[thread_id] = Job(agent, thread_id)
                    self.jobs.append(self._latest[thread_id])
                if job := self._latest.get(thread_id):
                    job.entries.append(entry)
