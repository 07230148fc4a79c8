"""What a `--notify` command gets. It follows from the log up to one entry, so a later try tells the same."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from sqlite3 import Connection

from deep_worker.config.paths import AgentDir, iso
from deep_worker.config.settings import Settings
from deep_worker.engine.thread import Thread
from deep_worker.errors import DeepWorkerError
from deep_worker.log import views
from deep_worker.log.entries import Answer, Ask, Input, TurnEnd
from deep_worker.log.events import Json
from deep_worker.log.state import ThreadRow
from deep_worker.safety.secrets import mask_value
from deep_worker.store import log as sql
from deep_worker.store.undelivered import Loss
from deep_worker.worktrees.record import folder_of

_FIELDS = (
    "status",
    "reason",
    "code",
    "text",
    "output",
    "memory_diff",
    "steps",
    "cost_usd",
    "verification",
    "denied",
    "changes",
    "files_changed",
)


@dataclass(slots=True)
class News:
    id: str
    agent: str
    thread_id: str
    overrides: sql.ThreadSettings
    title: str
    time: float
    state: Json
    answer: Answer | None = None  # set if the news is that the approval in `state` was settled

    def payload(self, settings: Settings, agent: AgentDir, lost: dict[str, Loss]) -> Json:
        root_id, approval = next(iter(self.overrides.ancestors), self.thread_id), self.state.get("approval")
        payload: Json = {
            "id": self.id,
            "event": ("question" if approval["question"] else "approval") if approval else self.state["status"],
            "time": iso(self.time),
            "agent": self.agent,
            "thread_id": root_id,
            "title": self.title,
            "dir": folder_of(agent, settings, root_id),
            **{name: self.state[name] for name in _FIELDS},
            "approval": approval,
            "dropped": [
                {"address": address or "command", "events": loss.events, "time": iso(loss.time)}
                for address, loss in lost.items()
            ],
        }
        return dict(mask_value(payload))


def of_unstored(thread: Thread, end: TurnEnd) -> News:
    agent, id = thread.store.agent.name, f"{thread.id}-{thread.row.last_seq}-unstored"
    state = dict(views.to_event(end, thread.reply, agent, thread.id))
    return News(id, agent, thread.id, thread.settings, thread.row.title, time.time(), state)


def of_stored(db: Connection, agent: str, thread_id: str, seq: int) -> News | None:
    row, entry = sql.read_row(db, thread_id), next(sql.read_entries(db, thread_id, seq - 1, 1), None)
    if isinstance(entry, Answer):
        return _of_answer(db, agent, thread_id, entry)
    if not row or not isinstance(entry, Ask | TurnEnd):
        return None
    reply, overrides = None, sql.ThreadSettings()
    # Damage to the thread may be the very thing to tell.
    with suppress(DeepWorkerError):
        overrides = sql.read_settings(db, thread_id)
    with suppress(DeepWorkerError):
        reply = sql.reply_before(db, thread_id, seq)
    state = dict(views.to_event(entry, reply, agent, thread_id))
    if isinstance(entry, Ask):
        if not reply:
            return None
        step = sql.last_step(sql.read_entries(db, thread_id, reply.seq - 1, seq - reply.seq + 1))
        state = dict(views.thread_state(agent, row if row.last_seq == seq else _row_at(db, thread_id, seq), step))
        state["approval"] = next(one for one in views.approvals(agent, thread_id, step) if one["id"] == entry.id)
    return News(f"{thread_id}-{seq}", agent, thread_id, overrides, row.title, entry.time, state)


def is_outdated(db: Connection, news: News) -> bool:
    """Say whether the news asks for an answer that nothing waits for any more."""
    if news.answer or not (approval := news.state.get("approval")):
        return False
    row = sql.read_row(db, news.thread_id)
    step = sql.latest_step(db, row) if row else None
    return not step or all(ask.id != approval["id"] for ask in step.open_asks())


def _of_answer(db: Connection, agent: str, thread_id: str, answer: Answer) -> News | None:
    reply = sql.reply_before(db, thread_id, answer.seq)
    step = sql.read_entries(db, thread_id, reply.seq, answer.seq - reply.seq) if reply else ()
    ask = next((entry for entry in step if isinstance(entry, Ask) and entry.id == answer.id), None)
    news = of_stored(db, agent, thread_id, ask.seq) if ask else None
    return news and replace(news, answer=answer)


def _row_at(db: Connection, thread_id: str, seq: int) -> ThreadRow:
    """Replay the turn that was under way at an entry, up to that entry."""
    query = "SELECT seq FROM entries WHERE thread_id = ? AND seq <= ? AND kind = 'input' ORDER BY seq DESC"
    inputs = (next(sql.read_entries(db, thread_id, at - 1, 1)) for (at,) in db.execute(query, (thread_id, seq)))
    start = next((input.seq for input in inputs if isinstance(input, Input) and input.starts_turn), 1)
    row = ThreadRow(thread_id)
    for entry in sql.read_entries(db, thread_id, start - 1, seq - start + 1):
        row.add(entry)
    return row
