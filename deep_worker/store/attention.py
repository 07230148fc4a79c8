"""Which of an agent's threads need a person or await a review, and which of those the person has dismissed."""

from __future__ import annotations

import json
from sqlite3 import Connection
from typing import NamedTuple

from deep_worker.config.paths import AgentDir, write_private
from deep_worker.log import views
from deep_worker.log.entries import Answer
from deep_worker.log.events import Approval
from deep_worker.log.state import ThreadRow
from deep_worker.store import log as sql
from deep_worker.store.seals import Damaged

_LONG_WAIT_SECONDS = 600  # a shorter outage passes before anyone could help
_CANDIDATES = """
    SELECT id, last_seq FROM threads WHERE status = 'waiting' OR code = 'parked' OR parent_id IS NULL AND (
        status IN ('paused', 'failed', 'interrupted') OR status = 'completed' AND instr(turn, '"unwatched":true')
    )
"""


class Matter(NamedTuple):
    """One thing for a person to look at."""

    kind: str  # "approval", "question", "stuck", "finished" or "agent"
    id: str  # of the top-level thread, or of the approval; "agent" for the agent's own trouble
    mark: str  # differs each time that it comes up anew, so that a dismissal covers only this time
    time: float
    status: str
    title: str = ""
    reason: str = ""
    code: str = ""
    series: str = ""  # the same for all runs of one scheduled task in one folder
    approval: Approval | None = None


Known = dict[str, tuple[int, list[Matter]]]  # by thread, with the length of its log when they were read


def read(db: Connection, agent: str, known: Known) -> Known:
    """Return the matters of each thread. Only the threads that have changed since `known` are read again."""
    return {
        id: known[id] if id in known and known[id][0] == length else (length, _matters(db, agent, id))
        for id, length in db.execute(_CANDIDATES).fetchall()
    }


def _matters(db: Connection, agent: str, id: str) -> list[Matter]:
    try:
        if not (row := sql.read_row(db, id)):
            return []
        if row.status == "waiting":
            return [
                Matter(
                    "question" if one["question"] else "approval", one["id"], "", row.updated, "waiting", approval=one
                )
                for one in views.approvals(agent, id, sql.latest_step(db, row))
            ]
        return _of_parked(db, row) if row.unfinished else _of_ended(db, row)
    except Damaged as damage:
        return [Matter("stuck", ascii(str(id))[1:-1], "damaged", 0, "failed", "(damaged)", str(damage), "damaged")]


def _of_parked(db: Connection, row: ThreadRow) -> list[Matter]:
    """A sub-agent's wait counts as that of its top-level thread, which is the one to resume."""
    turn = row.turn
    if turn.parked_for != "daily_budget" and turn.parked_until - turn.out_since < _LONG_WAIT_SECONDS:
        return []
    root = sql.read_row(db, [*sql.read_settings(db, row.id).ancestors, row.id][0]) or row
    mark = str(turn.out_since or turn.parked_until)
    return [Matter("stuck", root.id, mark, row.updated, "parked", root.title, row.reason, turn.parked_for)]


def _of_ended(db: Connection, row: ThreadRow) -> list[Matter]:
    ended = row.turn.ended_at
    if row.code == "fork" or 0 < ended < row.created:  # a copy, whose turn ended somewhere else
        return []
    series = ""
    if db.execute("SELECT 1 FROM receipts WHERE key = ?", (f"schedule:{row.id}",)).fetchone():
        series = json.dumps([sql.read_settings(db, row.id).flags.get("dir"), row.title])
    kind = "finished" if row.status == "completed" else "stuck"
    return [Matter(kind, row.id, str(ended), ended or row.updated, row.status, row.title, row.reason, row.code, series)]


def answer_to(db: Connection, thread_id: str, ask_id: str) -> Answer | None:
    for stored in sql.stored(db, "thread_id = ? AND kind = 'answer' ORDER BY seq DESC", thread_id):
        if ask_id in str(stored[-1]) and isinstance(entry := sql.to_entry(stored), Answer) and entry.id == ask_id:
            return entry
    return None


def load_dismissed(agent: AgentDir) -> dict[str, str]:
    """Return the dismissed marks by id. If the file is damaged, all that it hid comes back."""
    try:
        return dict(json.loads(agent.dismissed.read_bytes())["dismissed"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def save_dismissed(agent: AgentDir, marks: dict[str, str]) -> None:
    write_private(agent.dismissed, json.dumps({"version": 1, "dismissed": marks}) + "\n")
