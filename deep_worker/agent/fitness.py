"""Why a running agent cannot work, found without waiting for a turn to fail."""

from __future__ import annotations

import os
import sqlite3
from contextlib import closing
from sqlite3 import Connection

from deep_worker.agent.agent import Agent
from deep_worker.config.options import money
from deep_worker.config.paths import DEFAULT_AGENT, AgentDir
from deep_worker.config.settings import LOST, Settings
from deep_worker.engine.budget import is_capped, no_price
from deep_worker.engine.ledger import higher_cap, reached
from deep_worker.models.prices import configured_rates
from deep_worker.store import log as sql
from deep_worker.store import schedules, spend
from deep_worker.store.schema import explain, reading

BUDGET_SPENT = "Today's budget"  # how that obstacle starts, by which the inbox knows to offer a higher one
_LEAST_FREE_BYTES = 100_000  # a commit writes several pages
_LOCK_WAIT_SECONDS = 0.2


def obstacle(agent: Agent) -> str:
    """Return the cause and its remedy, or nothing. Raises what is wrong with the agent's files."""
    settings = agent.settings.current()
    problem = _of_disk(agent.dir)
    if agent.name != DEFAULT_AGENT:  # whose threads each have a folder and an environment of their own
        problem = problem or settings.workspace_problem() or settings.model_problem(agent.name) or ""
    problem = problem or _of_schedules(agent)
    if problem or not agent.dir.database.exists():
        return problem
    with reading(agent.dir) as db:
        db.execute("SELECT 1 FROM threads LIMIT 1").fetchone()
        problem = _of_budget(db, agent.name, settings) or (
            _of_threads(db, agent) if agent.name == DEFAULT_AGENT else _of_price(db, agent, settings)
        )
    return problem or _of_lock(agent)


def _of_disk(dir: AgentDir) -> str:
    try:
        disk = os.statvfs(dir.path)
    except OSError as error:
        return f"Cannot use {dir.path}: {error.strerror}. Restore it, or run: deep-worker {dir.name} --restart"
    free = (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize  # root may use the reserve
    if disk.f_blocks and free < _LEAST_FREE_BYTES:
        return f"The disk that holds {dir.path} is full. Make room."
    unwritable = (path for path in (dir.path, dir.database) if path.exists() and not os.access(path, os.W_OK))
    return next((f"{path} is not writable. Correct its permissions." for path in unwritable), "")


def _of_schedules(agent: Agent) -> str:
    for schedule in schedules.load(agent.dir):
        if schedule.paused:  # pausing is one way to deal with a schedule that cannot run
            continue
        if schedule.last and not schedule.last.handed_over and schedule.problem:
            return f"Schedule {schedule.id}: {schedule.problem}"
        if schedule.next:
            settings = agent.settings.current(schedule.overrides())
            if problem := settings.workspace_problem() or settings.model_problem(agent.name):
                return f"Schedule {schedule.id}: {problem.partition('. ')[0]}. Remove the schedule, and add it again."
    return ""


def _of_budget(db: Connection, name: str, settings: Settings) -> str:
    if not settings.daily_budget or not reached(today := spend.of_today(db), settings.daily_budget):
        return ""
    return (
        f"{BUDGET_SPENT} of {money(settings.daily_budget)} is spent. It lifts at midnight, "
        f"or now with: deep-worker {name} --restart --daily-budget {higher_cap(today, settings.daily_budget):.2f}"
    )


def _of_price(db: Connection, agent: Agent, settings: Settings) -> str:
    """A budget can arrive in `config.json` after the start. A paused turn shows that its model has no price."""
    if not is_capped(settings) or configured_rates(settings, settings.config):
        return ""
    if (latest := sql.latest_thread(db)) is None or latest not in sql.threads_paused_for(db, "no_price"):
        return ""
    paused = agent.settings.current(sql.read_settings(db, latest))
    return no_price(settings.model) if (paused.provider, paused.model) == (settings.provider, settings.model) else ""


def _of_threads(db: Connection, agent: Agent) -> str:
    """Name a thread whose key was lost, or the latest thread if it never had one."""
    paused = sql.threads_paused_for(db, "no_model")
    latest = paused and sql.latest_thread(db)
    for id in paused:
        settings = agent.settings.current(sql.read_settings(db, id))
        if (id == latest or LOST in settings.env) and (problem := settings.model_problem(agent.name, id)):
            return f"Thread {id}: {problem}"
    return ""


def _of_lock(agent: Agent) -> str:
    """Try the write lock and give it back. While the agent's own connection is at work, that one finds out."""
    if agent.store.busy:
        return ""
    try:
        uri = f"{agent.dir.database.as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, uri=True, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)) as db:
            # The last connection to close moves the WAL into the file, which must be as durable as a commit.
            db.executescript("PRAGMA synchronous = FULL; PRAGMA checkpoint_fullfsync = ON; BEGIN IMMEDIATE; ROLLBACK")
    except sqlite3.Error as error:
        return "" if agent.store.busy else str(explain(agent.dir, error))
    return ""
