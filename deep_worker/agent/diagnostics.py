"""The observer that writes figures and outcomes to agent.log. What was said stays in the store."""

from __future__ import annotations

from deep_worker.engine.thread import Thread
from deep_worker.log.entries import (
    Charge,
    Checked,
    Entry,
    Input,
    Parked,
    Repair,
    Reply,
    Result,
    Resumed,
    Summary,
    TurnEnd,
)
from deep_worker.log.parts import as_dict


def log_entry(thread: Thread, entry: Entry) -> None:
    match entry:
        case Reply():
            usage = as_dict(entry.usage)
            thread.log("step", step=entry.step, model=entry.model, ms=entry.duration_ms, cost=entry.cost_usd, **usage)
        case Result():
            thread.log("tool", name=entry.name, status=entry.status, ms=entry.duration_ms)
        case Input():
            thread.log("input", source=entry.source, chars=len(entry.text))
        case Checked():
            thread.log("checked", exit_code=entry.exit_code, ms=entry.duration_ms)
        case Summary():
            thread.log("summary", messages=entry.messages, path=entry.path)
        case TurnEnd() | Resumed() | Repair() | Charge() | Parked():
            thread.log(entry.kind, **entry.data())
