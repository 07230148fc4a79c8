"""Packed entries read as they were written, take less room, share what is equal, and can be erased and repaired."""

import base64
import json
import random
import re
import shutil
import sqlite3
import subprocess
import sysconfig
import zlib
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

from deep_worker.config.paths import Home
from deep_worker.log.entries import Input, Prompt, Reply, Result, Toolset, TurnEnd
from deep_worker.log.parts import Call, Image, ToolSpec
from deep_worker.removal.repair import repair
from deep_worker.removal.report import Report
from deep_worker.removal.threads import Removal
from deep_worker.search import index, ranking
from deep_worker.store import checking, log, packer
from deep_worker.store.fork import fork
from deep_worker.store.schema import PAGE_BYTES, migrate, open_for_writing, reading
from tests.fakes.model_server import Say
from tests.on_disk import on_disk
from tests.store.logs import store_thread

SOURCE = (Path(sysconfig.get_path("stdlib")) / "_pydecimal.py").read_text()
TOOLS = [ToolSpec(f"tool{n}", f"It does job {n}.", {"type": "object"}) for n in range(30)]


def noise(seed, size=1500):
    return base64.b64encode(random.Random(seed).randbytes(size)).decode()


def add(db, id, texts, images=()):
    entries = [Input("i", f"task of {id}"), Prompt(noise("prompt")), Toolset(TOOLS)]
    for step, text in enumerate(texts, 1):
        entries += [Reply(step, [Call("c", "read_file", {})]), Result(0, "read_file", "ok", text, step, list(images))]
    entries.append(TurnEnd("completed"))
    return store_thread(db, id, entries)


def pack(db):
    while packer.pack_some(db):
        pass


def packed_text(db):
    rows = db.execute("SELECT size, data FROM packs").fetchall()
    return b"".join(data if len(data) == size else zlib.decompress(data) for size, data in rows).decode()


@pytest.fixture
def agent(tmp_path, monkeypatch):
    monkeypatch.setattr(packer, "LEAST_BYTES", 1)
    return Home(tmp_path).agent("a", memory_only=True)  # which spares the syncs


def test_any_mix_of_writing_packing_and_removing_keeps_just_the_living_text_and_that_once(agent, monkeypatch):
    monkeypatch.setattr(packer, "PACK_BYTES", 6000)
    rng, logs, used = random.Random(20), {}, {}
    pool = [noise(n, rng.choice([400, 2000, 9000])) for n in range(12)]
    with closing(open_for_writing(agent)) as db:
        for case in range(35):
            if logs and rng.random() < 0.4:
                Removal(db, agent, Report(False)).remove(id := rng.choice(list(logs)))
                del logs[id], used[id]
                assert f'task of {id}"'.encode() not in on_disk(agent.database)
            else:
                used[id := f"t{case}"] = rng.sample(pool, 3)
                odd = "".join(rng.choices('"\\\n\0é数😀#', k=rng.randrange(900)))
                logs[id] = add(db, id, [*used[id][:2], odd], [Image("image/png", used[id][2], "x.png")])
            if rng.random() < 0.5:
                pack(db)
                index.catch_up(db, 1000)
                stored, living = packed_text(db), {text for texts in used.values() for text in texts}
                assert [stored.count(text) for text in pool] == [text in living for text in pool]
                assert stored.count("It does job 7.") == stored.count(noise("prompt")) == bool(logs)
            assert {id: list(log.read_entries(db, id)) for id in logs} == logs
        for id in logs:
            Removal(db, agent, Report(False)).remove(id)
        for table in ("packs", "pieces", "contents", "search_docsize"):
            assert not db.execute(f"SELECT * FROM {table}").fetchall()


def test_a_fork_shares_its_text_and_outlives_its_source(agent):
    with closing(open_for_writing(agent)) as db:
        entries = add(db, "t", [noise(1), f"1\tgrey\n2\theron {noise(2)}"])
        pack(db)
        copy = fork(db, agent, "t", None).id
        pack(db)
        assert packed_text(db).count(noise(1)) == 1
        Removal(db, agent, Report(False)).remove("t")
        assert list(log.read_entries(db, copy)) == entries
        index.catch_up(db, 100)
    [hit] = ranking._find(agent, '"grey heron"', 5, 40, "", None)
    assert hit.thread_id == copy and hit.snippet.startswith("grey\nheron")


def test_damage_to_shared_text_names_its_threads_spreads_no_further_and_is_repaired(agent):
    shared = noise("shared", 90_000)
    with closing(open_for_writing(agent)) as db:
        logs = {id: add(db, id, [noise(id), *[shared] * (id != "c")]) for id in "abc"}
        pack(db)
        id, data = db.execute("SELECT id, data FROM packs ORDER BY size DESC").fetchone()
        db.execute("UPDATE packs SET data = ? WHERE id = ?", (data[:5000] + bytes(4) + data[5004:], id))
        logs["d"] = add(db, "d", [shared])
        pack(db)
    assert sorted(checking.examine(agent).threads) == ["a", "b"]
    assert sum("lost 1 of its 8 entries" in line for line in repair(agent)) == 2
    assert checking.examine(agent) == ("", {})
    with reading(agent) as db:
        assert [list(log.read_entries(db, id)) for id in "cd"] == [logs["c"], logs["d"]]
        assert list(log.read_entries(db, "a"))[:6] == logs["a"][:6]


def test_a_changed_pack_or_piece_never_gives_other_text(agent):
    rng = random.Random(3)
    with closing(open_for_writing(agent)) as db:
        entries = add(db, "t", [SOURCE[n * 2000 : n * 2000 + 2000] for n in range(5)])
        pack(db)
        [(data,)] = db.execute("SELECT data FROM packs")
        outcomes = set()
        for case in range(200):
            db.execute("BEGIN")
            if case % 2:
                at = rng.randrange(len(data))
                db.execute("UPDATE packs SET data = ?", (data[:at] + rng.randbytes(1) + data[at + 1 :],))
            else:
                change = f"UPDATE pieces SET {rng.choice(['pack', 'start', 'size'])} = ? WHERE entry_id = ?"
                db.execute(change, (rng.choice([-1, 7, 2**62, "x", b"y", 0.5]), rng.randrange(1, len(entries))))
            outcomes.add(damaged := bool(checking.damage_of(db, "t")))
            assert damaged or list(log.read_entries(db, "t")) == entries
            db.rollback()
        assert True in outcomes


@pytest.mark.parametrize("born", [1, 3])
def test_packed_threads_outlive_the_loss_of_the_first_page(agent, born):
    if born == 1:  # with larger pages, and a table that its first removal made
        agent.path.mkdir(parents=True)
        with closing(sqlite3.connect(agent.database, isolation_level=None)) as db:
            db.executescript("PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
            migrate(db, 0, 1)
            db.execute("CREATE TABLE tombstones (id TEXT PRIMARY KEY) WITHOUT ROWID")
    with closing(open_for_writing(agent)) as db:
        logs = {id: add(db, id, [noise(id)]) for id in "abc"}
        pack(db)
    with open(agent.database, "r+b") as file:
        file.write(bytes(4096))
    repair(agent)
    with reading(agent) as db:
        assert {id: list(log.read_entries(db, id)) for id in logs} == logs


@pytest.fixture(scope="module")
def many_threads(tmp_path_factory):
    """A database with several pages of each table, and its logs. Tests damage a copy."""
    agent = Home(tmp_path_factory.mktemp("packed")).agent("a", memory_only=True)
    with mock.patch.object(packer, "LEAST_BYTES", 1), closing(open_for_writing(agent)) as db:
        logs = {f"t{n}": add(db, f"t{n}", [noise(n)] * 20) for n in range(30)}
        pack(db)
    return agent, logs


@pytest.mark.parametrize("table", ["packs", "pieces", "pieces_by_pack", "contents", "pack_progress"])
def test_a_damaged_page_of_the_packs_is_repaired_and_packing_goes_on(agent, many_threads, table):
    original, logs = many_threads
    shutil.copytree(original.path, agent.path)
    with closing(open_for_writing(agent)) as db:
        leaves = db.execute("SELECT pageno FROM dbstat WHERE name = ? AND pagetype = 'leaf'", (table,)).fetchall()
    with open(agent.database, "r+b") as file:
        file.seek((leaves[len(leaves) // 2][0] - 1) * PAGE_BYTES)
        file.write(random.Random(1).randbytes(PAGE_BYTES))
    repair(agent)
    with closing(open_for_writing(agent)) as db:
        pack(db)
        whole = [id for id, entries in logs.items() if list(log.read_entries(db, id)) == entries]
    assert checking.examine(agent) == ("", {})
    assert len(whole) >= {"packs": 25, "pieces": 20}.get(table, 30)


def test_a_job_is_stored_in_less_than_it_read_and_the_manual_shows_how_to_read_it(world, model):
    files = [SOURCE[n * 5000 : n * 5000 + 5000] + "é" for n in range(40)]
    for n, text in enumerate(files):
        (world.workspace / f"{n}.py").write_text(text)
    model.queue(Say(calls=[("read_file", {"file_path": f"{n}.py"}) for n in range(40)], chunk=999), "Read.", "Yes.")
    thread = world.cli_json("run", "--context-limit", 1_000_000, "Read them")["thread_id"]
    world.dw("--shutdown")
    world.cli("run", "--thread", thread, "All?")  # too little to be packed
    assert world.cli_json("search", "decimal")
    world.dw("--shutdown")
    with reading(world.home.agent("default")) as db:
        assert db.execute("SELECT sum(pgsize - unused) FROM dbstat").fetchone()[0] < 0.8 * sum(map(len, files))
        assert {data.isdigit() for (data,) in db.execute("SELECT data FROM entries")} == {True, False}

    if not shutil.which("sqlite3"):
        pytest.skip("the sqlite3 shell is not installed")
    manual = (Path(__file__).parents[2] / "docs" / "storage.md").read_text()
    export, query = re.findall(r"```sh\n(.*?)```", manual.partition("## Reading a thread")[2], re.DOTALL)[:2]

    def run(example):
        script = example.replace("3f2a9c1b7d04", thread).replace("~/.deep_worker", str(world.state))
        done = subprocess.run(["sh", "-ec", script], env=world.environment(), capture_output=True, check=True)
        return json.loads(done.stdout)

    rows, exported = run(query), run(export)["entries"]
    assert [(row["seq"], row["kind"]) for row in rows] == [(entry["seq"], entry["kind"]) for entry in exported]
    assert [json.loads(row["entry"]).get("text") for row in rows] == [entry.get("text") for entry in exported]
