"""The JSON export holds every entry of the log, with all its fields."""

import json

from deep_worker.config.paths import iso
from deep_worker.transcripts.record import Record


def render(record: Record) -> str:
    entries = [{"seq": e.seq, "kind": e.kind, "time": iso(e.time), **e.data()} for e in record.entries]
    queued = [{"time": iso(e.time), **e.data()} for e in record.queued]
    return json.dumps({"version": 1, **record.facts(), "entries": entries, "queued": queued}, indent=2) + "\n"
