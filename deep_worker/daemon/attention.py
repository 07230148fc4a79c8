"""The dashboard's inbox across agents. It is asked on every change, so it reads only the agents whose files changed."""

from __future__ import annotations

import hashlib
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from deep_worker.agent.fitness import BUDGET_SPENT
from deep_worker.agent.registry import Registry
from deep_worker.config.paths import AgentDir
from deep_worker.errors import DeepWorkerError
from deep_worker.store import attention, schedules, spend, undelivered
from deep_worker.store.attention import Known, Matter
from deep_worker.store.schema import reading

_COARSE_CLOCK_SECONDS = 2  # a file this fresh can change again and keep its time of change
# Some trouble shows in no file of the agent's, such as a workspace that is gone or a key that has come.
_TRUST_STOPPED_SECONDS, _TRUST_HEALTH_SECONDS, _TRUST_TROUBLE_SECONDS = 3600, 120, 1


class Group(NamedTuple):
    """One entry of the inbox: a matter, or the like-ended runs of a schedule, newest first."""

    key: str
    agent: str
    matters: list[Matter]


@dataclass(slots=True)
class _View:
    stamp: object = None
    expires: float = 0.0
    known: Known = field(default_factory=dict)
    dismissed: dict[str, str] = field(default_factory=dict)  # only those that still hide something
    groups: list[Group] = field(default_factory=list)


class Attention:
    """Its methods read files, so call them off the event loop."""

    def __init__(self, agents: Registry) -> None:
        self._agents, self._lock = agents, threading.Lock()
        self._views: dict[Path, _View] = {}

    def groups(self, name: str | None = None) -> list[Group]:
        with self._lock:
            views = {dir.path: self._view(dir) for dir in self._agents.dirs(name)}
            self._views = self._views | views if name else views
        return [group for view in views.values() for group in view.groups]

    def dismiss(self, name: str | None, is_meant: Callable[[Group, Matter], bool]) -> int:
        """Hide some matters of one agent or of all, and return how many. An approval can only be answered."""
        count = 0
        with self._lock:
            for dir in self._agents.dirs(name):
                view = self._view(dir)
                meant = (matter for group in view.groups for matter in group.matters if is_meant(group, matter))
                if marks := {matter.id: matter.mark for matter in meant if not matter.approval}:
                    attention.save_dismissed(dir, view.dismissed | marks)
                    count += len(marks)
        return count

    def _view(self, dir: AgentDir) -> _View:
        agents, now, old = self._agents, time.time(), self._views.get(dir.path) or _View()
        files = (dir.database, f"{dir.database}-wal", dir.metadata, dir.schedules, dir.dismissed, agents.home.config)
        changed = [_changed(file) for file in (*files, undelivered.path_of(dir))]
        agent = agents.running.get(dir.name)
        stamp = changed, bool(agent), agents.unwoken.get(dir.name), agents.schedule_trouble.get(dir.name)
        # A store that takes no write leaves no trace of a turn's trouble.
        stalled = agent and any(one.unsaved_end or one.trouble for one in list(agent.threads.runners.values()))
        if stamp == old.stamp and now < old.expires and not stalled:
            return old
        view, problem = _View(stamp), ""
        try:
            with reading(dir) as db:
                view.known = attention.read(db, dir.name, old.known)
        except DeepWorkerError as error:
            problem = str(error)
        matters = {matter.id: matter for _, found in view.known.values() for matter in found}
        trouble = self._trouble(dir, problem)
        if trouble and not any(_says_the_same(matter, trouble) for matter in matters.values()):
            matters[trouble.id] = trouble
        matters |= {matter.id: matter for matter in _lost_notifications(dir)}
        saved = attention.load_dismissed(dir)
        hidden = {id: mark for id, mark in saved.items() if id in matters and matters[id].mark == mark}
        view.dismissed = saved if problem else hidden
        view.groups = _grouped(dir.name, [matter for id, matter in matters.items() if id not in hidden])
        if now - max(changed) > _COARSE_CLOCK_SECONDS:  # the jitter keeps a thousand agents from expiring together
            trust = _TRUST_HEALTH_SECONDS if agent else _TRUST_STOPPED_SECONDS
            trust = _TRUST_TROUBLE_SECONDS if problem or (trouble and agent) else trust
            view.expires = now + trust * random.uniform(0.5, 1)
        return view

    def _trouble(self, dir: AgentDir, problem: str) -> Matter | None:
        status, code = self._agents.status(dir), ""
        if status["state"] != "parked":  # whose cause is that of its thread
            problem = problem or status.get("problem", "")
        if problem.startswith(BUDGET_SPENT):
            code = "daily_budget"
        if not problem and status["state"] == "stopped":
            cut_short = sum(turn["state"] == "cut_short" for turn in status["turns"])
            try:
                due = sum(schedule.next is not None and not schedule.paused for schedule in schedules.load(dir))
            except DeepWorkerError as error:
                problem, due = str(error), 0
            if due:
                problem = f"It is stopped, so its {'schedule does' if due == 1 else f'{due} schedules do'} not run."
            elif cut_short:
                problem = "It is stopped in the middle of a turn."
        if not problem:
            return None
        # The same trouble is new after each start or stop, and on each day that the agent runs.
        since, stopped = _changed(dir.metadata), status["state"] == "stopped"
        mark = _digest(problem, since, stopped or spend.day_of(time.time()))
        return Matter("agent", "agent", mark, since, "stopped" if stopped else "blocked", reason=problem, code=code)


def _lost_notifications(dir: AgentDir) -> Iterator[Matter]:
    """These stay until they are dismissed, since a `--notify` command may ignore what it is told of them."""
    for address, loss in undelivered.load(dir).items():
        reason = undelivered.describe(address, loss)
        yield Matter("agent", f"undelivered {address}", _digest(loss.time), loss.time, "failed", reason=reason)


def _says_the_same(matter: Matter, trouble: Matter) -> bool:
    """An agent's trouble needs no entry of its own while a thread waits for the same cause."""
    return matter.code == trouble.code == "daily_budget" or trouble.reason.startswith(f"Thread {matter.id}:")


def _grouped(agent: str, matters: list[Matter]) -> list[Group]:
    alike: dict[tuple[str, str], list[Matter]] = {}
    for matter in sorted(matters, key=attrgetter("time"), reverse=True):
        alike.setdefault((matter.series or matter.id, matter.status), []).append(matter)
    return [
        Group(_digest(agent, *key, found[0].mark * (not found[0].series)), agent, found) for key, found in alike.items()
    ]


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _changed(file: Path | str) -> float:
    """An empty file counts as none, since merely reading a database leaves an empty WAL."""
    try:
        status = os.stat(file)
    except OSError:
        return 0.0
    return status.st_ctime if status.st_size else 0.0
