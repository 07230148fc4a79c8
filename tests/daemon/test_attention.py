"""The inbox's cache and dismissals against a plain model, with no daemon."""

import itertools
import random
import sqlite3
from contextlib import closing

from deep_worker.agent.environments import Environments
from deep_worker.agent.registry import Registry
from deep_worker.config.paths import Home
from deep_worker.daemon.attention import Attention
from deep_worker.log.entries import Input, Notice, TurnEnd
from deep_worker.log.state import ThreadRow
from deep_worker.store import log as sql
from deep_worker.store.schema import open_for_writing, transaction

_CLOCK = itertools.count(1000)


def attention_of(home):
    return Attention(Registry(home, Environments({}, lambda environments: None, {})))


def commit(db, id, *entries):
    row = sql.read_row(db, id) or ThreadRow(id)
    for entry in entries:
        entry.seq, entry.time = row.last_seq + 1, float(next(_CLOCK))
        row.add(entry)
    with transaction(db):
        sql.append(db, row, entries)


def shown(attention):
    return {matter.id: matter.status for group in attention.groups() for matter in group.matters}


def test_a_thread_shows_from_each_end_until_that_end_is_dismissed(tmp_path):
    home, chance, expected = Home(tmp_path), random.Random(18), {}
    attention = attention_of(home)
    with closing(open_for_writing(home.agent("shop"))) as db:
        db.execute("PRAGMA synchronous = OFF")
        for _ in range(150):
            id, move = chance.choice("abcd") * 12, chance.choice(["end", "end", "start", "note", "dismiss", "restart"])
            if move == "end":
                status = chance.choice(["completed", "completed", "failed", "paused", "interrupted"])
                commit(db, id, Input("input", "Work"), end := TurnEnd(status, unwatched=chance.random() < 0.5))
                expected[id] = status if end.unwatched or status != "completed" else None
            elif move == "start":
                commit(db, id, Input("input", "Work"))
                expected[id] = None
            elif move == "note":
                commit(db, id, Notice("This is no new end."))
            elif move == "dismiss":
                attention.dismiss("shop", lambda group, matter, id=id: matter.id == id)
                expected[id] = None
            else:
                attention = attention_of(home)
            assert shown(attention) == {id: status for id, status in expected.items() if status}


def test_damage_hides_nothing(tmp_path):
    home = Home(tmp_path)
    for name in ("shop", "broken"):
        with closing(open_for_writing(home.agent(name))) as db:
            for id in (f"{name}-1", f"{name}-2"):
                commit(db, id, Input("input", "Work"), TurnEnd("paused", "Why"))
    with closing(sqlite3.connect(home.agent("shop").database)) as db, db:
        db.execute("UPDATE threads SET turn = '{' WHERE id = 'shop-1'")
    home.agent("shop").dismissed.write_text("[")
    home.agent("broken").database.write_bytes(b"no database" * 100)
    assert shown(attention_of(home)) == {"shop-1": "failed", "shop-2": "paused", "agent": "stopped"}
