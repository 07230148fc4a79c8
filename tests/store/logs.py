"""Writing a thread's log straight into a database."""

from deep_worker.log.state import ThreadRow
from deep_worker.store import log
from deep_worker.store.schema import transaction


def store_thread(db, id, entries):
    row = ThreadRow(id)
    for seq, entry in enumerate(entries, 1):
        entry.seq, entry.time = seq, 1000.5 + seq
        row.add(entry)
    with transaction(db):
        log.append(db, row, entries)
    return entries
