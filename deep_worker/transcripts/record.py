"""A `Record` is a stored thread with its secrets masked. Every export and `replay` starts from one."""

import json
import os
from dataclasses import dataclass
from typing import Any, TypeVar

from deep_worker.config.in_force import config_in_force
from deep_worker.config.paths import AgentDir, Home, iso
from deep_worker.errors import NotFound
from deep_worker.log.entries import Entry, Input, Reply, Result
from deep_worker.log.parts import Call
from deep_worker.log.state import Step, ThreadRow, title_of
from deep_worker.safety.secrets import MASK, learn, mask_value
from deep_worker.store import log as sql
from deep_worker.store.schema import reading

E = TypeVar("E", bound=Entry)


@dataclass(slots=True)
class Record:
    agent: str
    row: ThreadRow
    entries: list[Entry]
    queued: list[Input]

    def facts(self) -> dict[str, Any]:
        row = self.row
        return {
            "thread_id": row.id,
            "agent": self.agent,
            "title": row.title,
            "status": row.status,
            "created": iso(row.created),
            "updated": iso(row.updated),
            "steps": row.steps,
        }

    def as_json(self) -> str:
        """The JSON export holds every entry of the log, with all its fields."""
        entries = [{"seq": e.seq, "kind": e.kind, "time": iso(e.time), **e.data()} for e in self.entries]
        queued = [{"time": iso(e.time), **e.data()} for e in self.queued]
        return json.dumps({"version": 1, **self.facts(), "entries": entries, "queued": queued}, indent=2) + "\n"

    def timeline(self) -> list[Input | Step]:
        """Return the inputs and the steps in order, each step with its results."""
        items: list[Input | Step] = []
        step = None
        for entry in self.entries:
            if isinstance(entry, Input):
                items.append(entry)
            elif isinstance(entry, Reply):
                items.append(step := Step(entry))
            elif step and isinstance(entry, Result):
                step.add(entry)
        return items


def load(agent: AgentDir, thread_id: str) -> Record:
    """Read a thread for export, masking API keys throughout. No export reads the database in any other way."""
    learn(config_in_force(Home()), os.environ)
    with reading(agent) as db:
        row = sql.read_row(db, thread_id)
        if not row:
            raise NotFound(f"Thread {thread_id} was removed. See the threads with: dwcli list")
        queued = [_masked(item.input) for item in sql.read_inbox(db, thread_id)]
        entries = [_masked(entry) for entry in sql.read_entries(db, thread_id)]
    first = next((entry.text for entry in entries if isinstance(entry, Input)), "")
    row.title = title_of(first) if MASK in first else row.title  # a shortened title may end in half a key
    return Record(agent.name, row, entries, queued)


def _masked(entry: E) -> E:
    masked = entry.parse(mask_value(entry.data()))
    masked.seq, masked.time = entry.seq, entry.time
    return masked


def arguments_text(call: Call, indent: int | None = None) -> str:
    return call.malformed or json.dumps(call.arguments, ensure_ascii=False, indent=indent)


def thought(step: Step) -> str:
    """Return the model's reasoning and the text beside its calls. Text without a call is an answer, and is left out."""
    return "\n\n".join(filter(None, [step.reply.thinking, step.reply.text if step.calls else ""]))
