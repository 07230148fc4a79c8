"""This is the full-text index of an agent's log. It is updated later than the log, so that it never slows a step."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from sqlite3 import Connection
from typing import Any

from deep_worker.log.entries import Entry, Input, Reply, Result, parse_entry
from deep_worker.store import log as sql
from deep_worker.store import seals
from deep_worker.store.packs import Unpacker
from deep_worker.store.schema import transaction
from deep_worker.store.writer import Store

HISTORY_TOOL = "history_memory"
MAX_INDEXED_CHARS = 1_000_000  # per message
_BATCH_ENTRIES = 500
_BATCH_CHARS = 200_000
_MERGE_PAGES = 64

# Scripts without spaces between words: Thai, Lao, Burmese, Khmer, Japanese, Chinese, and Korean for its particles.
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U000323af]+"
)
GAP = "\x1f"  # this separates words for the tokenizer, and is removed again before text is shown
_COLOUR = re.compile(r"\x1b\[[0-?]*[@-~]")  # the end of a terminal colour code would otherwise join the next word
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff]")
_LINE_NUMBER = re.compile(r"^\d+\t", re.MULTILINE)  # these would break a phrase, and take a quarter of the index
_UNINDEXED = "FROM entries WHERE id > (SELECT last_id FROM search_progress)"


def spaced(text: str) -> str:
    """Prepare text for the index. In a script without spaces, each character becomes a word and a run a phrase."""
    text = _UNPRINTABLE.sub(" ", _COLOUR.sub("", text))
    return text if text.isascii() else UNSPACED.sub(lambda run: GAP + GAP.join(run[0]) + GAP, text)


def indexed_text(kind: str, data: str) -> str:
    """Return the text that is indexed for an entry.

    Deleting a row from the index takes its exact text, so any change here needs a migration that empties the index.
    """
    try:
        fields = json.loads(data)
        fields.pop(seals.KEY, None)
        return _text_of(parse_entry(kind, 0, 0, fields))
    except seals.FAULTS:
        return ""  # one damaged entry must not block searching, nor the removal of its thread


def _text_of(entry: Entry) -> str:
    # Searches of the history are left out, or each would find the ones before it.
    pieces = []
    if isinstance(entry, Reply):
        calls = [call for call in entry.calls if call.name != HISTORY_TOOL]
        pieces = [entry.text, *(" ".join([c.name, *_values(c.malformed or c.arguments)]) for c in calls)]
    elif isinstance(entry, Result) and entry.name == "read_file":
        pieces = [_LINE_NUMBER.sub("", entry.text)]
    elif isinstance(entry, Input) or (isinstance(entry, Result) and entry.name != HISTORY_TOOL):
        pieces = [entry.text]
    return spaced("\n".join(filter(None, pieces))[:MAX_INDEXED_CHARS])


def _values(value: Any) -> Iterator[str]:
    """Yield the plain values. Indexing the JSON would join the n of an escaped line break to the next word."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _values(inner)
    elif value is not None:
        yield str(value)


def catch_up(db: Connection, limit: int) -> bool:
    """Index up to `limit` new entries, fewer if they are long, in one transaction. Return whether more remain."""
    if not _is_behind(db):
        return False
    with transaction(db):
        last_id, size, unpacker = 0, 0, Unpacker(db)
        with closing(db.execute(f"SELECT id, kind, data {_UNINDEXED} ORDER BY id LIMIT ?", (limit,))) as rows:
            for last_id, kind, data in rows:
                data = unpacker.text(last_id, data)
                if text := indexed_text(kind, data):
                    db.execute("INSERT INTO search (rowid, text) VALUES (?, ?)", (last_id, text))
                size += len(str(data))
                if size >= _BATCH_CHARS:
                    break
        db.execute("UPDATE search_progress SET last_id = max(last_id, ?)", (last_id,))
        compact(db, begin=False)
    return _is_behind(db)


def _is_behind(db: Connection) -> bool:
    return bool(db.execute(f"SELECT 1 {_UNINDEXED} LIMIT 1").fetchone())


async def index_behind(store: Store) -> None:
    """Bring the index up to date, in batches so that the agent can commit in between. This may raise StoreError."""
    while await store.run(lambda db: catch_up(db, _BATCH_ENTRIES)):
        pass


def forget(db: Connection, entry_id: int, stored: Sequence[Any]) -> None:
    """Take an entry out of the index. Call this just before deleting it, in the same transaction."""
    if not db.execute("SELECT 1 FROM search_docsize WHERE id = ?", (entry_id,)).fetchone():
        return
    try:
        text = _text_of(sql.to_entry(stored))
    except (seals.Damaged, *seals.FAULTS):  # its indexed text is unknown, and any other would corrupt the index
        start_over(db)
    else:
        db.execute("INSERT INTO search (search, rowid, text) VALUES ('delete', ?, ?)", (entry_id, text))


def start_over(db: Connection) -> None:
    """Empty the index. The next search or the next idle moment fills it again."""
    db.execute("INSERT INTO search (search) VALUES ('delete-all')")
    db.execute("UPDATE search_progress SET last_id = 0")


def compact(db: Connection, begin: bool) -> bool:
    """Rewrite a few pages of the index, and return whether more remain.

    Until then the words of forgotten entries, though never found, stay in the file.
    """
    before = db.total_changes
    db.execute("INSERT INTO search (search, rank) VALUES ('merge', ?)", (-_MERGE_PAGES if begin else _MERGE_PAGES,))
    return db.total_changes - before > 1
