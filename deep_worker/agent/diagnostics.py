"""The observer that writes each turn's outline to agent.log. Its steps are in the store, and get no second copy."""

from __future__ import annotations

from deep_worker.engine.thread import Thread
from deep_worker.log.entries import Charge, Checked, Entry, Input, Parked, Repair, Result, Resumed, Summary, TurnEnd


def log_entry(thread: Thread, entry: Entry) -> None:
    match entry:
        case Result() if entry.status != "ok":
            thread.log("tool", name=entry.name, status=entry.status, ms=entry.duration_ms)
        case Input():
            thread.log("input", source=entry.source, chars=len(entry.text))
        case Checked():
            thread.log("checked", exit_code=entry.exit_code, ms=entry.duration_ms)
        case Summary():
            thread.log("summary", messages=entry.messages, path=entry.path)
        case TurnEnd() | Resumed() | Repair() | Charge() | Parked():
            thread.log(entry.kind, **entry.data())
