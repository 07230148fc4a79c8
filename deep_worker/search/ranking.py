"""This module turns a query, as people type it, into ranked hits with snippets."""

from __future__ import annotations

import asyncio
import re
import sqlite3
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from deep_worker.config.paths import AgentDir, iso
from deep_worker.errors import Refused
from deep_worker.log.state import withheld
from deep_worker.log.text import clean_text
from deep_worker.search import vectors
from deep_worker.search.index import GAP, UNSPACED, index_behind, indexed_text, spaced
from deep_worker.store import log as sql
from deep_worker.store.packs import Unpacker
from deep_worker.store.schema import TOKENIZER, reading
from deep_worker.store.seals import Damaged
from deep_worker.store.writer import Store

MAX_QUERY_CHARS = 2000
MAX_HITS = 1000

_TERM = re.compile(r'["“]([^"“”]*)["”]|([^\s"“”]+)')
_IDENTIFIER = re.compile(r"\d|\w[_/.:@]+\w|[a-z][A-Z]")
_FUSION = 10  # the constant of reciprocal rank fusion; a higher one narrows the lead of first place over second
_ROLES = {"input": "user", "reply": "assistant", "result": "tool"}
_OPEN, _CLOSE = "\x02", "\x03"  # these mark a match; `spaced` removes both from indexed text


@dataclass(slots=True)
class Hit:
    agent: str
    thread_id: str
    title: str
    role: str
    step: int
    time: str
    snippet: str
    all_words: bool
    by_meaning: bool


def check_query(text: str) -> None:
    if len(text) > MAX_QUERY_CHARS:
        raise Refused(f"The query is over {MAX_QUERY_CHARS:,} characters. Give a few words, or one phrase.")


def is_literal(text: str) -> bool:
    """Tell whether a query needs exact matches. An embedding model barely tells error E4012 from E4021."""
    terms = _TERM.findall(text)
    if any(phrase or word.endswith("*") for phrase, word in terms):
        return True
    return all(_IDENTIFIER.search(word) for _, word in terms if any(map(str.isalnum, word)))


async def search(
    store: Store, text: str, limit: int, width: int = 200, asker: str = "", meaning: vectors.Query | None = None
) -> list[Hit]:
    """Return one agent's best hits, with snippets of about `width` characters.

    `asker` is the thread that searches. Its current task is left out, because its model already has that.
    So are the inputs that a hook has withheld from models, and the titles that may quote them.
    """
    check_query(text)
    if not await asyncio.to_thread(store.agent.database.exists):
        return []
    await index_behind(store)
    return await asyncio.to_thread(_find, store.agent, text, limit, width, asker, meaning)


def merge(rankings: Sequence[Sequence[Hit]], limit: int) -> list[Hit]:
    """Merge several agents' hits. Scores from separate indexes do not compare, so they go by rank, then by recency."""
    ranked = [(place, hit) for hits in rankings for place, hit in enumerate(hits)]
    if any(hit.all_words for _, hit in ranked):
        ranked = [(place, hit) for place, hit in ranked if hit.all_words or hit.by_meaning]
    ranked.sort(key=lambda pair: (pair[1].all_words, -pair[0], pair[1].by_meaning, pair[1].time), reverse=True)
    return [hit for _, hit in ranked[:limit]]


def _expressions(text: str) -> tuple[str, str]:
    """Return two FTS5 queries: for all of the words, and for any. Each word is quoted, so none acts as an operator."""
    every: list[str] = []
    some: list[str] = []
    for phrase, word in _TERM.findall(text):
        if not any(map(str.isalnum, phrase or word)):
            continue
        every.append(f'"{spaced(phrase or word)}"' + ("*" if word.endswith("*") else ""))
        # Text without spaces cannot be split into words, so pairs of characters stand in for them.
        if runs := UNSPACED.findall(word):
            pairs = [run[start : start + 2] for run in runs for start in range(max(1, len(run) - 1))]
            some += [f'"{spaced(piece)}"' for piece in [*pairs, *UNSPACED.sub(" ", word).split()]]
        else:
            some.append(every[-1])
    return " ".join(dict.fromkeys(every)), " OR ".join(dict.fromkeys(some))


def _own_task(db: sqlite3.Connection, asker: str) -> set[int]:
    row = sql.read_row(db, asker)
    seq = max(row.turn.task_seq, row.context_start) if row else 0
    query = "SELECT id FROM entries WHERE thread_id = ? AND seq >= ? AND kind = 'input'"
    return {id for (id,) in db.execute(query, (asker, seq))}


def _fused(exact: Sequence[int], by_words: Sequence[int], by_meaning: Sequence[int]) -> list[int]:
    """Rank by reciprocal rank fusion, with the exact hits first. A hit with only some of the words counts half."""
    first = set(exact)
    scores = dict.fromkeys([*exact, *by_words, *by_meaning], 0.0)
    for place, id in enumerate(by_words):
        scores[id] += (1 if id in first else 0.5) / (_FUSION + place)
    for place, id in enumerate(by_meaning):
        scores[id] += 1 / (_FUSION + place)
    return sorted(scores, key=lambda id: (id not in first, -scores[id]))


def _find(agent: AgentDir, text: str, limit: int, width: int, asker: str, meaning: vectors.Query | None) -> list[Hit]:
    every, some = _expressions(text)
    if not every:
        return []
    with reading(agent) as db:
        skipped = _own_task(db, asker)
        depth = max(limit, 50) + len(skipped)  # so that a small limit does not change who comes first

        def matching(expression: str) -> list[int]:
            query = "SELECT rowid FROM search WHERE search MATCH ? ORDER BY bm25(search), rowid DESC LIMIT ?"
            return [id for (id,) in db.execute(query, (expression, depth)) if id not in skipped] if expression else []

        complete = matching(every)
        expression, by_words = (every, complete) if complete else (some, matching(some))
        near = vectors.nearest(db, meaning, depth) if meaning else {}
        near = {id: start for id, start in near.items() if id not in skipped}
        identifiers = _expressions(" ".join(filter(_IDENTIFIER.search, text.split())))[1]
        exact = complete or (matching(identifiers) if near else [])
        ids = _fused(exact, by_words, list(near))[:limit]
        hits, unpacker = [], Unpacker(db)
        # The index keeps no text, so each hit is indexed once more, here, to learn where it matches.
        with closing(sqlite3.connect(":memory:")) as scratch:
            scratch.execute(f"CREATE VIRTUAL TABLE hit USING fts5 (text, tokenize = '{TOKENIZER}')")
            for id in ids:
                for thread_id, title, seq, kind, time, data in db.execute(
                    "SELECT thread_id, title, seq, kind, time, data FROM entries"
                    " JOIN threads ON threads.id = thread_id WHERE entries.id = ?",
                    (id,),
                ):
                    data = unpacker.text(id, data)
                    found, title = (id in complete, id in near), clean_text(str(title))
                    try:
                        sql.to_entry((thread_id, kind, seq, time, data))
                        hidden = _withheld(db, thread_id) if asker else set()
                    except Damaged as damage:
                        hits.append(Hit(agent.name, thread_id, title, "tool", 0, iso(0), str(damage), *found))
                        continue
                    if seq in hidden:
                        continue
                    title = "untitled" if hidden else title
                    step = _step_at(db, thread_id, seq) + (kind == "input")
                    if id in near and id not in exact:
                        snippet = _passage(vectors.embedded_text(kind, data), near[id], width)
                    else:
                        snippet = _snippet(_marked(scratch, indexed_text(kind, data), expression), width)
                    hits.append(Hit(agent.name, thread_id, title, _ROLES[kind], step, iso(time), snippet, *found))
        return hits


def _withheld(db: sqlite3.Connection, thread_id: str) -> set[int]:
    return withheld(map(sql.to_entry, sql.stored(db, "thread_id = ? AND kind = 'offload'", thread_id)))


def _step_at(db: sqlite3.Connection, thread_id: str, seq: int) -> int:
    try:
        return reply.step if (reply := sql.reply_before(db, thread_id, seq)) else 0
    except Damaged:
        return 0


def _marked(scratch: sqlite3.Connection, text: str, expression: str) -> str:
    """Return the text, or the first matching part of a long one, with each match between _OPEN and _CLOSE."""
    # The text is taken in overlapping parts, because highlighting is quadratic in the number of matches.
    for start in range(0, len(text), 40_000):
        scratch.execute("INSERT INTO hit VALUES (?)", (text[start : start + 50_000],))
        query = "SELECT highlight(hit, 0, ?, ?) FROM hit WHERE hit MATCH ?"
        found = scratch.execute(query, (_OPEN, _CLOSE, expression)).fetchall()
        scratch.rollback()
        if found:
            return str(found[0][0])
    # No single part has all of the words, so look for any of them.
    either = expression.replace('" "', '" OR "').replace('"* "', '"* OR "')
    return text if either == expression else _marked(scratch, text, either)


def _snippet(marked: str, width: int) -> str:
    """Return the stretch of text that has the most distinct matches."""
    marked = marked.replace(GAP, "")
    matches = list(re.finditer(f"{_OPEN}([^{_CLOSE}]*)", marked))
    starts = [match.start() for match in matches]

    def variety(first: int) -> int:
        end = bisect_left(starts, starts[first] + width * 3 // 4)
        return len({match[1].lower() for match in matches[first:end]})

    best = starts[max(range(len(starts)), key=variety)] if starts else 0
    before, after = (part.replace(_OPEN, "").replace(_CLOSE, "") for part in (marked[:best], marked[best:]))
    return _passage(before + after, len(before) - width // 4, width)


def _passage(text: str, start: int, width: int) -> str:
    start = max(0, min(start, len(text) - width))
    return ("…" if start else "") + text[start : start + width].strip() + ("…" if start + width < len(text) else "")
