"""What each release stored opens whole, and its work goes on."""

import json
import sqlite3
from contextlib import closing

import pytest

from deep_worker.log.state import ThreadRow
from deep_worker.store import seals
from deep_worker.store.schema import VERSION
from tests.fakes.model_server import Say
from tests.store.record_format import FORMATS, places, views


def holds(now, then):
    """A later release may add fields."""
    if isinstance(then, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def reseal(db, paths):
    """A row that names this test's paths needs a new checksum. The others keep the recorded one."""
    covered = {
        ("entries", "data"): "thread_id, kind, seq, time",
        ("inbox", "data"): "thread_id, steer",
        ("thread_settings", "flags"): "thread_id, environment, ancestors, kinds",
        ("threads", "turn"): ", ".join(ThreadRow.__slots__[:-1]),
    }
    for (table, column), others in covered.items():
        for text, *rest in db.execute(f"SELECT {column}, {others} FROM {table} WHERE {column} GLOB '{{*'").fetchall():
            if (data := json.loads(text)).pop(seals.KEY, None) and any(path in f"{text}{rest}" for path in paths):
                sealed = seals.seal(json.dumps(data), *rest)
                db.execute(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", (sealed, text))
    db.commit()


def restore(world, folder):
    for source in filter(lambda path: path.is_file(), folder.rglob("*")):
        text, path = source.read_text(), world.state / source.relative_to(folder)
        for mark, place in places(world).items():
            text = text.replace(mark, place)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".sql":
            with closing(sqlite3.connect(path.with_suffix(""))) as db:
                db.executescript(text)
                reseal(db, places(world).values())
        else:
            path.write_text(text)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_stored_format_opens_and_goes_on(world, model, version):
    restore(world, FORMATS / str(version))
    then = json.loads((world.state / "views.json").read_text())
    assert holds(now := views(world), then), now
    threads = {thread["title"]: thread["thread_id"] for thread in then["threads"]}
    assert threads["Count the herons"] in [hit["thread_id"] for hit in world.cli_json("search", "heron")]

    world.dw("keeper")
    model.queue("Marked.", Say(calls=[("execute", {"command": "echo allowed before"})]), "Seven.")
    world.cli("approve", threads["Leave a mark"])
    assert world.cli("wait", threads["Leave a mark"]).stdout == "Marked.\n" and (world.workspace / "approved").exists()
    assert world.cli("run", "--thread", threads["Count the herons"], "Once more").stdout == "Seven.\n"
    assert b"The herons were counted." in model.requests[-1].raw
    world.cli("rm", threads["Count the herons"])
    assert world.cli_json("search", "heron") == []
