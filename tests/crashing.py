"""The real daemon, made to SIGKILL itself at a commit: `python tests/crashing.py before|after PATTERN [N]`.

A commit is named by what it writes, such as `lead:result:task` or `reviewer:queued:agent:lead`. The daemon dies at
the Nth commit whose name matches the pattern. With chaos/disk.c preloaded it can also die `during` that commit: when
it is written, but not yet synced. The steps of a snapshot and of an undo have names too, such as `undo/file`.
"""

import ctypes
import os
import re
import signal
import sqlite3
import sys
import threading
from pathlib import Path

from deep_worker.daemon.__main__ import main
from deep_worker.snapshots import journal, restore
from deep_worker.snapshots.objects import Objects
from deep_worker.snapshots.recorder import Recorder
from deep_worker.store import log, schedules, schema, statements
from deep_worker.tools.files import write

_STEPS = {
    "snapshot/open": (Recorder, "open"),
    "snapshot/blob": (Objects, "add"),
    "snapshot/edit": (write, "store"),
    "snapshot/close": (Recorder, "finish"),
    "undo/plan": (journal, "begin"),
    "undo/file": (restore, "_write"),
    "undo/applied": (journal, "conclude"),
    "undo/told": (journal, "mark_told"),
}


def arm(when, pattern, left):
    written = threading.local()
    appending, enqueue, save = log.appending, log.enqueue, schedules.save

    def name(kind, detail):
        written.names = [*getattr(written, "names", []), f"{kind}:{detail}"]

    def naming_appending(row, entries):
        for entry in entries:
            detail = getattr(entry, "name", None) or getattr(entry, "source", "child" if row.parent_id else "")
            name(entry.kind, detail)
        return appending(row, entries)

    def naming_enqueue(db, thread_id, queued):
        name("queued", queued.input.source)
        enqueue(db, thread_id, queued)

    def naming(write, kind):
        def named(db, *arguments):
            name(kind, "")
            return write(db, *arguments)

        return named

    def committing(commit):
        def named(db, *arguments):
            names, written.names = getattr(written, "names", []), []
            agent = names and Path(db.execute("PRAGMA database_list").fetchone()[2]).parent.name
            return fatal([f"{agent}:{name}" for name in names], lambda: commit(db, *arguments))

        return named

    def save_schedules(agent, all):
        fatal([f"{agent.name}:schedules:"], lambda: save(agent, all))

    def step(name, work):
        def named(*arguments, **more):
            is_idle = name == "snapshot/close" and arguments[1] not in arguments[0].windows
            return fatal([] if is_idle else [name], lambda: work(*arguments, **more))

        return named

    def fatal(names, write):
        nonlocal left
        due = any(re.search(pattern, name) for name in names) and (left := left - 1) <= 0
        if due and when == "before":
            os.kill(os.getpid(), signal.SIGKILL)
        if due and when == "during":
            ctypes.CDLL(None).die_at_next_sync()
        result = write()
        if due:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    log.appending, log.enqueue = naming_appending, naming_enqueue
    schema._Writer.__exit__ = committing(sqlite3.Connection.__exit__)
    statements._commit_joined = committing(statements._commit_joined)
    schedules.save = save_schedules
    for point, (owner, attribute) in _STEPS.items():
        setattr(owner, attribute, step(point, getattr(owner, attribute)))
    log.save_settings, log.main_thread = naming(log.save_settings, "settings"), naming(log.main_thread, "main")


if __name__ == "__main__":
    arm(sys.argv[1], sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 1)
    sys.exit(main())
