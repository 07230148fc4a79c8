"""Record a state folder as text, for test_formats.py.

Run it once for each new format: python -m tests.store.record_format
`@ROOT@`, `@BIN@` and `@MODEL@` stand for the test's folder, its commands and its fake model.
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from deep_worker.store import log, packer, packs
from deep_worker.store.schema import VERSION, open_for_writing
from tests.fakes.model_server import FakeModel, Say
from tests.world import BIN, World

FORMATS = Path(__file__).with_name("formats")


def places(world):
    return {"@ROOT@": str(world.root), "@BIN@": str(BIN), "@MODEL@": world.model.url}


def views(world):
    """What a user sees of the stored state, with no daemon."""
    threads = world.dw_json("--list", "--with-counts")
    return {
        "threads": threads,
        "histories": [world.history(thread["thread_id"]) for thread in threads],
        "summaries": [{**found, "bytes": None} for found in world.dw_json("--list-summaries")],
        "usage": world.cli_json("usage", "--days", 0)["agents"],
        "schedules": world.cli_json("schedule", "list"),
    }


def work(world):
    world.write_config(prices={"fake-model": {"input": 3, "output": 15}})
    world.dw("keeper", "--allow", "execute(echo*)", "--budget", 5, "--deny", "openalex.*", "--deny", "documents.*")
    world.model.queue(
        Say(calls=[("write_todos", {"todos": [{"content": "Count the herons", "status": "in_progress"}]})]),
        Say("Noting it.", calls=[("write_file", {"file_path": "birds.txt", "content": "héron\n"})]),
        Say(calls=[("execute", {"command": "echo seven"})]),
        Say(calls=[("task", {"description": "Check the count"})]),
        *["It is seven.", "There are seven herons.", "The herons were counted.", "Still seven."],
        Say(calls=[("execute", {"command": "touch approved"})]),
    )
    counted = world.cli_json("run", "--agent", "keeper", "Count the herons")["thread_id"]
    world.cli("summarize", counted)
    world.cli("run", "--thread", counted, "And now?")
    world.cli("run", "--agent", "keeper", "Leave a mark", code=3)
    world.cli("schedule", "add", "--agent", "keeper", "--at", "2099-01-01", "--timezone", "UTC", "Count again")
    world.cli("search", "herons")
    world.dw("--shutdown")


def as_sql(path):
    with closing(sqlite3.connect(path)) as db:
        yield f"PRAGMA journal_mode = WAL; PRAGMA user_version = {VERSION};"
        # The search index makes its own tables, which are then filled like any other.
        own = "name GLOB 'sqlite_*' OR name IN ('search_data', 'search_idx', 'search_docsize', 'search_config')"
        yield from (f"{sql};" for (sql,) in db.execute(f"SELECT sql FROM sqlite_schema WHERE NOT ({own})"))
        tables = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT IN ('search', 'sqlite_sequence')"
        for (table,) in db.execute(tables).fetchall():
            columns = " || ',' || ".join(f"quote({row[1]})" for row in db.execute(f"PRAGMA table_info({table})"))
            yield from (
                f"REPLACE INTO {table} VALUES ({row});" for (row,) in db.execute(f"SELECT {columns} FROM {table}")
            )


def pack(agent, paths):
    """Pack the entries, but for those that name this run's paths, which must stay open to replacement."""
    with closing(open_for_writing(agent)) as db:
        naming = [row for row in log.stored(db, "1") if any(path in row[-1] for path in paths)]
        change = "UPDATE entries SET data = ? WHERE thread_id = ? AND seq = ?"
        db.executemany(change, [("", id, seq) for id, _, seq, _, _ in naming])  # which the packer passes over
        packer.LEAST_BYTES = 1
        while packer.pack_some(db):
            pass
        db.executemany(change, [(text, id, seq) for id, _, seq, _, text in naming])
        packs.sweep(db)


def record(world, folder):
    work(world)
    agent = world.home.agent("keeper")
    pack(agent, places(world).values())
    stored = [world.home.config, agent.metadata, agent.schedules, *agent.path.glob("summaries/*")]
    files = {str(path.relative_to(world.state)): path.read_text() for path in stored}
    files["keeper/checkpoints.db.sql"] = "\n".join(as_sql(agent.database)) + "\n"
    files["views.json"] = json.dumps(views(world), indent=1) + "\n"
    for name, text in files.items():
        for mark, place in places(world).items():
            text = text.replace(place, mark)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


if __name__ == "__main__":
    (folder := FORMATS / str(VERSION)).mkdir(parents=True)  # a recorded format is never written again
    (model := FakeModel()).start()
    with tempfile.TemporaryDirectory() as root, closing(World(Path(root), model)) as world:
        record(world, folder)
    model.stop()
