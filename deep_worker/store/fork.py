"""A fork is a copy of a thread up to some step. It shares nothing with its source, so either can be removed."""

from __future__ import annotations

import json
import shutil
import time
from sqlite3 import Connection

from deep_worker.config.paths import AgentDir, make_private_dir, new_id, write_private
from deep_worker.errors import NotFound, Refused
from deep_worker.log.entries import Entry, Input, Repair, Reply, Summary, TurnEnd, parse_entry
from deep_worker.log.state import ThreadRow
from deep_worker.store import log, summaries
from deep_worker.store.schema import transaction


def fork(db: Connection, agent: AgentDir, source_id: str, step: int | None, before: int | None = None) -> ThreadRow:
    """Create a thread with the source's steps up to `step`, or with all of them. Step 0 copies only the first input.

    With `before`, the entry of that number and all later ones are left out.
    """
    source = log.read_row(db, source_id)
    if not source:
        raise NotFound(f"Thread {source_id} has no messages.")
    if step is not None and not 0 <= step <= source.steps:
        raise Refused(f"Thread {source_id} has {source.steps} steps. Choose one from 0 to {source.steps}.")
    row = ThreadRow(new_id())
    originals = [entry for entry in _up_to(db, source_id, step) if before is None or entry.seq < before]
    entries = [_with_fork_paths(entry, agent, source_id, row.id) for entry in originals]
    for entry in entries:
        row.add(entry)
    ending: list[Entry] = [Repair("thinking", "The fork has files of its own.")] if entries != originals else []
    if row.unfinished:
        if last := log.last_step(entries):
            ending += last.cut_short()  # the source thread runs its unfinished calls, so the fork must not
        ending.append(TurnEnd("interrupted", f"Forked from {source_id}.", "fork", row.turn.totals()))
    for entry in ending:
        entry.seq, entry.time = row.last_seq + 1, time.time()
        row.add(entry)
    row.created = row.updated = time.time()

    # The files are copied before the commit, so a crash can leave stray files but never a thread that lacks them.
    if agent.spill(source_id).is_dir():
        shutil.copytree(agent.spill(source_id), make_private_dir(agent.spill(row.id)), dirs_exist_ok=True)
    if text := _summary_file(entries):
        write_private(agent.summary(row.id), text)
    with transaction(db):
        log.append(db, row, entries + ending)
        settings = log.read_settings(db, source_id)
        # The ancestors are dropped, because the fork of a sub-agent is a top-level thread.
        log.save_settings(db, row.id, log.ThreadSettings(settings.flags, settings.environment))
    return row


def _up_to(db: Connection, thread_id: str, step: int | None) -> list[Entry]:
    entries: list[Entry] = []
    reached, has_input = 0, False
    for entry in log.read_entries(db, thread_id):
        if isinstance(entry, Reply):
            reached = entry.step
        if step is not None and (reached > step or (reached == step and has_input and isinstance(entry, Input))):
            break
        has_input = has_input or isinstance(entry, Input)
        entries.append(entry)
    return entries


def _with_fork_paths(entry: Entry, agent: AgentDir, old: str, new: str) -> Entry:
    """Copy an entry, replacing the paths of the source's summary and spill files with those of the fork."""
    data = log.dumps(entry.data())
    for place in (agent.summary, agent.spill):
        data = data.replace(log.dumps(str(place(old)))[1:-1], log.dumps(str(place(new)))[1:-1])
    return parse_entry(entry.kind, entry.seq, entry.time, json.loads(data))


def _summary_file(entries: list[Entry]) -> str:
    sections, start = [], 1
    for summary in entries:
        if isinstance(summary, Summary):
            if summary.messages:
                sections.append(summaries.render_section(entries[start - 1 : summary.first_kept - 1], summary.time))
            start = summary.first_kept
    return "".join(sections)
