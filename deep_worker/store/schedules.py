"""`schedules.json` holds an agent's schedules. They are not in the database, so erasing the history keeps them."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from deep_worker.config.paths import AgentDir, iso, write_private
from deep_worker.config.settings import OPTIONS, Flags
from deep_worker.errors import DeepWorkerError, NotFound, Refused
from deep_worker.log.state import ThreadRow
from deep_worker.store import log as sql
from deep_worker.store.reader import check_prefix, collect
from deep_worker.store.schema import reading
from deep_worker.store.seals import Damaged

VERSION = 2


@dataclass(slots=True)
class Run:
    due: float
    thread_id: str
    handed_over: bool = False  # while false, the scheduler resends the task with the same idempotency key
    by: str | None = None  # who started it by hand: a member, or "" for the owner. None if it was due


@dataclass(slots=True)
class Schedule:
    id: str
    task: str
    kind: str  # "every", "cron" or "at"
    when: str  # an interval, a cron expression, or an ISO time
    timezone: str
    created: float
    next: float | None  # None when it is never due again
    dir: str = ""  # `dir`, `environment` and `flags` go on top of the agent's, as a thread's own do
    environment: dict[str, str] = field(default_factory=dict)
    last: Run | None = None
    skipped: int = 0  # how many due times were skipped since the last run
    problem: str = ""  # why the latest due time started nothing
    flags: Flags = field(default_factory=dict)
    paused: bool = False  # `next` is kept meanwhile, so an interval keeps its rhythm
    by: str = ""  # the member who added it, and so the author of each due run's task; empty for the owner

    @property
    def next_run(self) -> float | None:
        """When it will next start work by itself, which a paused schedule never does."""
        return None if self.paused else self.next

    def overrides(self) -> sql.ThreadSettings:
        return sql.ThreadSettings(self.flags | ({"dir": self.dir} if self.dir else {}), self.environment)


def load(agent: AgentDir) -> list[Schedule]:
    try:
        if not (raw := agent.schedules.read_bytes()).strip():
            raise DeepWorkerError(
                f"{agent.schedules} is empty. Restore it from a backup, or move it away and add the schedules again."
            )
        data = json.loads(raw)
        # To pass over an unknown flag could be to run without a check or a limit.
        if data["version"] > VERSION or any(item.get("flags", {}).keys() - OPTIONS for item in data["schedules"]):
            raise DeepWorkerError(f"{agent.schedules} is from a newer deep-worker. Upgrade deep-worker to use it.")
        return [Schedule(**item | {"last": item["last"] and Run(**item["last"])}) for item in data["schedules"]]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise DeepWorkerError(
            f"Cannot read {agent.schedules} ({error!r}). Correct it, or move it away and add the schedules again."
        ) from None


def save(agent: AgentDir, schedules: list[Schedule]) -> None:
    data = {"version": VERSION, "schedules": [asdict(schedule) for schedule in schedules]}
    write_private(agent.schedules, json.dumps(data, indent=2) + "\n")


def remove(agent: AgentDir, id: str) -> None:
    save(agent, [schedule for schedule in load(agent) if schedule.id != id])


def pause(agent: AgentDir, id: str) -> None:
    schedules = load(agent)
    pick(schedules, id).paused = True
    save(agent, schedules)


def pick(schedules: list[Schedule], id: str) -> Schedule:
    if found := next((schedule for schedule in schedules if schedule.id == id), None):
        return found
    raise NotFound(f"Schedule {id} has just been removed.")


def find(agents: Iterable[AgentDir], prefix: str) -> tuple[AgentDir, str]:
    """Return the agent and the id of the only schedule whose id starts with `prefix`."""
    prefix = check_prefix(prefix)
    matches, problems = collect(agents, lambda agent: [(agent, s.id) for s in load(agent) if s.id.startswith(prefix)])
    if not matches:
        raise NotFound(" ".join([f"No schedule starts with {prefix!r}. See them with: dwcli schedule list", *problems]))
    if len(matches) > 1:
        raise Refused(f"{prefix!r} fits several schedules: {', '.join(id for _, id in matches)}. Give more of the id.")
    return matches[0]


def report(agents: Iterable[AgentDir]) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the schedules, soonest first, and an error message for each agent whose files are unreadable."""
    found, problems = collect(agents, lambda agent: [describe(agent, schedule) for schedule in load(agent)])
    return sorted(found, key=lambda row: (not row["next_run"], row["next_run"], row["created"])), problems


def describe(agent: AgentDir, schedule: Schedule) -> dict[str, Any]:
    return {
        "id": schedule.id,
        "agent": agent.name,
        **{name: getattr(schedule, name) for name in ("task", "kind", "when", "timezone", "skipped", "problem", "by")},
        "flags": schedule.flags,
        "created": iso(schedule.created),
        "paused": schedule.paused,
        "next_run": iso(schedule.next_run) if schedule.next_run else None,
        "last_run": schedule.last and _outcome(agent, schedule.last),
    }


def _outcome(agent: AgentDir, run: Run) -> dict[str, Any]:
    with reading(agent) as db:
        try:
            row = sql.read_row(db, run.thread_id)
        except Damaged as damage:
            row = ThreadRow(run.thread_id, status="failed", reason=str(damage), code="damaged")
        if not row:
            status = "removed" if run.handed_over else "starting"
        else:
            status = "waiting" if row.unfinished and row.id in sql.threads_left_waiting(db) else row.status
    return {"due": iso(run.due), "thread_id": run.thread_id, "status": status, "reason": row.reason if row else ""}
