"""A fork is a copy of a thread up to some step. It has its own entries and files, so either can be removed."""

from __future__ import annotations

import json
import os
import shutil
import stat
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

from deep_worker.config.paths import AgentDir, new_id, write_private
from deep_worker.errors import NotFound, Refused
from deep_worker.log.entries import Entry, Input, Repair, Reply, Result, Summary, TurnEnd, parse_entry
from deep_worker.log.events import Json
from deep_worker.log.state import ThreadRow, withheld
from deep_worker.store import log, summaries
from deep_worker.store.schema import transaction
from deep_worker.store.seals import Damaged

_RESUME_FORMS = ("resume='{}'", '"resume":"{}"')  # how a result and a call name a sub-agent to go on with


class _Copy(NamedTuple):
    row: ThreadRow
    entries: list[Entry]
    settings: log.ThreadSettings


def fork(
    db: Connection,
    agent: AgentDir,
    source_id: str,
    step: int | None,
    before: int | None = None,
    ids: defaultdict[str, str] | None = None,
) -> ThreadRow:
    """Create a thread with the source's steps up to `step`, or with all of them. Step 0 copies only the first input.

    With `before`, the entry of that number and all later ones are left out. `ids` gives the id of each copy, by that
    of the source or of its sub-agent.
    """
    ids = defaultdict(new_id) if ids is None else ids
    source = log.read_row(db, source_id)
    if not source:
        raise NotFound(f"Thread {source_id} has no messages.")
    if step is not None and not 0 <= step <= source.steps:
        raise Refused(f"Thread {source_id} has {source.steps} steps. Choose one from 0 to {source.steps}.")
    originals = [entry for entry in _up_to(db, source_id, step) if before is None or entry.seq < before]
    # The ancestors are dropped, because the fork of a sub-agent is a top-level thread.
    copies = _copy(db, agent, source_id, originals, ThreadRow(ids[source_id]), [], ids)
    row = copies[0].row
    with transaction(db):
        for copy in copies:
            log.append(db, copy.row, copy.entries)
            log.save_settings(db, copy.row.id, copy.settings)
        log.save_receipt(db, _key(row.id), {"thread_id": row.id, "source": source_id, "step": row.steps})
    return row


def origin(db: Connection, thread_id: str) -> Json | None:
    """Return the thread and the step that a fork was made from. The title is None once that thread is removed."""
    made: Json = dict(log.read_receipt(db, _key(thread_id)) or {})
    if "source" not in made:
        return None
    source = log.read_row(db, made["source"]) if log.is_readable(db, made["source"]) else None
    return {"thread_id": made["source"], "step": made["step"], "title": source.title if source else None}


def subagents(db: Connection, thread_id: str) -> list[str]:
    """Return a thread's sub-agents, at any depth."""
    query = """
        WITH RECURSIVE below (id) AS (SELECT ? UNION SELECT threads.id FROM threads JOIN below ON parent_id = below.id)
        SELECT id FROM below
    """
    return [id for (id,) in db.execute(query, (thread_id,)) if id != thread_id]


def forks_among(db: Connection, thread_ids: list[str]) -> list[str]:
    return [id for id in thread_ids if log.read_receipt(db, _key(id))]


def _key(fork_id: str) -> str:
    return f"fork:{fork_id}"


def _copy(
    db: Connection,
    agent: AgentDir,
    source_id: str,
    originals: list[Entry],
    row: ThreadRow,
    ancestors: list[str],
    ids: defaultdict[str, str],
) -> list[_Copy]:
    """Return the copy of a thread under the new `row`, followed by those of the sub-agents that it tells of."""
    below: dict[str, list[_Copy]] = {}
    for child in (entry.effects.child for entry in originals if isinstance(entry, Result) and entry.effects.child):
        old = child["thread_id"]
        with suppress(Damaged):
            if old not in below and (found := log.read_row(db, old)) and found.parent_id == source_id:
                new_row = ThreadRow(ids[old], row.id)
                below[old] = _copy(db, agent, old, _up_to(db, old, None), new_row, [*ancestors, row.id], ids)
        if old in below:  # no model sees this field, so the change does not count as one below
            child["thread_id"] = below[old][0].row.id
    names = {str(place(source_id)): str(place(row.id)) for place in (agent.summary, agent.spill)}
    changes = {log.dumps(old)[1:-1]: log.dumps(new)[1:-1] for old, new in names.items()}
    for old, copies in below.items():
        changes |= {form.format(old): form.format(copies[0].row.id) for form in _RESUME_FORMS}
    entries = [_rewritten(entry, changes) for entry in originals]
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
        _copy_spill(agent.spill(source_id), agent.spill(row.id))
    if text := _summary_file(entries):
        write_private(agent.summary(row.id), text)
    own = log.read_settings(db, source_id)
    settings = replace(own, ancestors=ancestors, kinds=own.kinds[len(own.kinds) - len(ancestors) :])
    return [_Copy(row, entries + ending, settings), *chain.from_iterable(below.values())]


def _copy_spill(source: Path, target: Path) -> None:
    """Links stay links, and sockets and pipes are left out.

    The folder holds the sandbox's /tmp, so following a link would bring in a file that the sandbox hides. A command may
    still be at work there, and so each name is opened through its folder's descriptor.
    """
    for folder, folders, files, handle in os.fwalk(source):
        (copy := target / os.path.relpath(folder, source)).mkdir(0o700)
        for name in (*folders, *files):
            with suppress(FileNotFoundError, PermissionError):
                _copy_name(name, handle, copy / name)


def _copy_name(name: str, folder: int, target: Path) -> None:
    found = os.lstat(name, dir_fd=folder)
    if stat.S_ISLNK(found.st_mode):
        target.symlink_to(os.readlink(name, dir_fd=folder))
    elif stat.S_ISREG(found.st_mode):
        handle = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        with open(handle, "rb") as old, open(target, "xb") as new:
            shutil.copyfileobj(old, new)
        target.chmod(found.st_mode & 0o777)
        os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))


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


def _rewritten(entry: Entry, changes: dict[str, str]) -> Entry:
    """Copy an entry, so that it names the fork's files and sub-agents in place of the source's."""
    data = log.dumps(entry.data())
    for old, new in changes.items():
        data = data.replace(old, new)
    return parse_entry(entry.kind, entry.seq, entry.time, json.loads(data))


def _summary_file(entries: list[Entry]) -> str:
    sections, start, hidden = [], 1, withheld(entries)
    for summary in entries:
        if isinstance(summary, Summary):
            if summary.messages:
                evicted = [entry for entry in entries[start - 1 : summary.first_kept - 1] if entry.seq not in hidden]
                sections.append(summaries.render_section(evicted, summary.time))
            start = summary.first_kept
    return "".join(sections)
