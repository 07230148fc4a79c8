"""Writes that are joined into one statement behave as they do in a transaction."""

import random
import sqlite3
from contextlib import closing

import pytest

from deep_worker.config.paths import AgentDir
from deep_worker.store import statements
from deep_worker.store.schema import open_for_writing

MAIN = "INSERT INTO mains VALUES (?, ?)"


def test_joined_writes_store_what_separate_ones_do(tmp_path):
    values, chance = [1, 0.1, 2**62, "7", "07", "1e3", "a?\0'; --", "", b"\xff"], random.Random(1)
    adds = ["INSERT INTO inbox (thread_id, steer, data) VALUES (?, ?, ?)", "REPLACE INTO receipts VALUES (?, ?, ?)"]
    commits = [[(chance.choice(adds), chance.choices(values, k=3)) for _ in range(1 + n % 4)] for n in range(24)]
    dumps = []
    for name, more in (("joined", []), ("separate", [lambda db: None])):
        agent = AgentDir(tmp_path / name)
        with closing(open_for_writing(agent)) as db:
            for commit in commits:
                statements.commit(db, commit, more)
                assert not db.in_transaction
        with closing(sqlite3.connect(agent.database)) as db:
            dumps.append(
                [repr(db.execute(f"SELECT * FROM {t}").fetchall()) for t in ("inbox", "receipts", "sqlite_master")]
            )
    assert dumps[0] == dumps[1] and "[]" not in dumps[0]


def test_a_joined_write_that_fails_stores_nothing(tmp_path):
    with closing(open_for_writing(AgentDir(tmp_path / "ada"))) as db:
        with pytest.raises(sqlite3.IntegrityError):
            statements.commit(db, [(MAIN, ("a", "one")), (MAIN, ("a", "two"))], [])
        statements.commit(db, [(MAIN, ("b", "one")), (MAIN, ("c", "two"))], [])
        assert db.execute("SELECT folder FROM mains").fetchall() == [("b",), ("c",)]
