"""Committing a few writes as one SQL statement.

sqlite3 gives up the interpreter lock three times for each statement, and among many working agents each hand-over
costs more than the statement does. So the writes of a step become the body of a temporary trigger, which a single
INSERT fires. That INSERT is a transaction like any other: whole or not at all, and synced before it returns.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from sqlite3 import Connection
from typing import Any
from weakref import WeakKeyDictionary

from deep_worker.store.schema import transaction

# An INSERT or a DELETE, and its values. Its text has no question mark but those that stand for them.
Statement = tuple[str, Sequence[Any]]

_MOST_JOINED = 3  # a longer list is rare, and each different one needs a trigger of its own
_firing: WeakKeyDictionary[Connection, dict[tuple[str, ...], str]] = WeakKeyDictionary()


def execute(db: Connection, statements: Iterable[Statement]) -> None:
    for statement in statements:
        db.execute(*statement)


def commit(db: Connection, statements: Sequence[Statement], more: Sequence[Callable[[Connection], None]]) -> None:
    """Run the statements, and then `more`, as one durable transaction."""
    if not more and len(statements) <= _MOST_JOINED:
        _commit_joined(db, statements)
        return
    with transaction(db):
        execute(db, statements)
        for work in more:
            work(db)


def _commit_joined(db: Connection, statements: Sequence[Statement]) -> None:
    texts, known = tuple(text for text, _ in statements), _firing.setdefault(db, {})
    if texts not in known:
        known[texts] = _make_trigger(db, f"joined_{len(known)}", texts)
    db.execute(known[texts], [value for _, values in statements for value in values])


def _make_trigger(db: Connection, name: str, texts: Sequence[str]) -> str:
    """Return the statement that fires it. It lives in this connection's memory, and is no part of the file."""
    numbers = count()
    body = re.sub(r"\?", lambda _: f"new.v{next(numbers)}", "; ".join(texts))
    columns = [f"NULL AS v{number}" for number in range(next(numbers))]
    db.execute(f"DROP VIEW IF EXISTS temp.{name}")  # an earlier try may have failed halfway
    db.execute(f"CREATE TEMP VIEW {name} AS SELECT {', '.join(columns)}")
    db.execute(f"CREATE TEMP TRIGGER {name} INSTEAD OF INSERT ON {name} BEGIN {body}; END")
    return f"INSERT INTO {name} VALUES ({', '.join('?' * len(columns))})"
