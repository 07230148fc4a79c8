"""Changed bytes fail only their own thread, are found, and are repaired without a call running again."""

import asyncio
import random
import sqlite3
from contextlib import closing

import pytest

from deep_worker.config.paths import Home
from deep_worker.engine.context import Context
from deep_worker.log.entries import Answer, Ask, Input, Reply, Result, Started, TurnEnd
from deep_worker.log.parts import Call, Text
from deep_worker.log.state import ThreadRow
from deep_worker.removal.repair import mend_threads, repair
from deep_worker.removal.report import Report
from deep_worker.removal.threads import Removal
from deep_worker.search import index, ranking
from deep_worker.store import checking, log
from deep_worker.store.reader import list_threads
from deep_worker.store.schema import PAGE_BYTES, open_for_writing, reading, transaction
from deep_worker.store.seals import Damaged
from tests.fakes.model_server import Say
from tests.store.logs import store_thread
from tests.world import alive, eventually

COLUMNS = [
    *[("entries", "data")] * 6,
    ("entries", "kind"),
    *[("threads", column) for column in ("turn", "status", "title")],
    *[("thread_settings", column) for column in ("flags", "environment", "ancestors")],
    ("inbox", "data"),
]


def add(db, id, padding=""):
    """Add a thread whose last step has one finished call and one that runs."""
    calls = [Call(f"c{n}", "execute", {"command": f"deploy {n}"}) for n in range(2)]
    entries = [
        Input("i", f"größe {id} {padding}"), Reply(1, calls[:1]), Ask("a", 0), Answer("a", True), Started(0),
        Result(0, "execute", "ok", "out"), Reply(2, [Text("done")]), TurnEnd("completed"),
        Input("j", "more"), Reply(3, calls), Started(0), Started(1), Result(0, "execute", "ok", "out"),
    ]  # fmt: skip
    store_thread(db, id, entries)
    with transaction(db):
        log.save_settings(db, id, log.ThreadSettings({"deny": ["fetch_url"]}, {"PATH": "/bin"}))
        log.enqueue(db, id, log.Queued(Input("q", "later"), False))
    return entries


def flip(db, rng, table, column, thread_id, only="1"):
    where = f"{'id' if table == 'threads' else 'thread_id'} = '{thread_id}' AND {only}"
    if table == "entries":
        where += f" AND seq = {rng.choice(db.execute(f'SELECT seq FROM entries WHERE {where}').fetchall())[0]}"
    raw = bytearray(db.execute(f"SELECT CAST({column} AS BLOB) FROM {table} WHERE {where}").fetchone()[0])
    raw[rng.randrange(len(raw))] ^= rng.choice([1 << rng.randrange(8), rng.randrange(1, 256)])
    db.execute(f"UPDATE {table} SET {column} = CAST(? AS TEXT) WHERE {where}", (bytes(raw),))


@pytest.fixture
def agent(tmp_path):
    return Home(tmp_path).agent("a", memory_only=True)  # which spares the syncs


def test_any_flipped_byte_is_found_stays_in_its_thread_and_is_repaired(agent):
    rng = random.Random(15)
    with closing(open_for_writing(agent)) as db:
        add(db, "good")
        good = log.load(db, "good")
        for case, place in enumerate(COLUMNS * 3):
            before = add(db, id := f"bad{case}")
            if case % 2:
                index.catch_up(db, 100)
            flip(db, rng, *place, id)

            with pytest.raises(Damaged, match=f"Thread {id} "):
                log.load(db, id)
            assert list(checking.damaged_threads(db)) == [id] and log.load(db, "good") == good
            rows, problems = list_threads([agent])
            assert len(rows) == 2 and len(problems) == (place[0] == "threads")
            index.catch_up(db, 100)
            assert "good" in {hit.thread_id for hit in ranking._find(agent, "größe", 5, 80, "", None)}

            if case % 5:  # the others are removed as they are
                mend_threads(db, [id])
                after = log.load(db, id)
                assert not checking.damaged_threads(db) and (after.row.code, after.inbox) == ("repaired", [])
                step = log.last_step(after.entries)
                assert not step.open_calls() and Context(after.entries).conversation()
                if place[0] != "entries":
                    assert after.entries[: len(before)] == before and step.results[1].status == "unknown"
                for kind in (Input, Reply):
                    assert sum(entry not in after.entries for entry in before if isinstance(entry, kind)) <= 1
            elif place[0] != "threads":
                log.append(db, ThreadRow(id, status="failed", code="damaged"), [])  # as a daemon leaves it
            Removal(db, agent, Report(False)).remove(id)
            index.catch_up(db, 100)
            assert db.execute("SELECT count(*) FROM search WHERE search MATCH 'größe'").fetchone() == (1,)


def test_a_missing_entry_is_damage(agent):
    with closing(open_for_writing(agent)) as db:
        add(db, "t")
        db.execute("DELETE FROM entries WHERE kind = 'started' AND seq = 12")
        with pytest.raises(Damaged):
            log.load(db, "t")
    assert "lost 1 of its 13 entries" in repair(agent)[-1]


def test_settings_under_a_damaged_id_go_back_to_their_thread(agent):
    with closing(open_for_writing(agent)) as db:
        add(db, "t")
        db.execute("UPDATE thread_settings SET thread_id = 'u'")
    repair(agent)
    with reading(agent) as db:
        assert log.read_settings(db, "t").flags == {"deny": ["fetch_url"]} and not log.read_row(db, "u")


@pytest.mark.parametrize("hit", ["header", "entries", "threads", "entries_by_thread", "end"])
def test_a_damaged_page_costs_only_what_it_held(agent, hit):
    with closing(open_for_writing(agent)) as db:
        logs = {f"t{n}": add(db, f"t{n}", "x" * 3000) for n in range(30)}
        roots = dict(db.execute("SELECT name, rootpage FROM sqlite_master"))
    raw, size = bytearray(agent.database.read_bytes()), PAGE_BYTES
    page = {"header": 0, "entries": raw.index("größe t15".encode()) // size}.get(hit, roots.get(hit, 0) - 1)
    if hit == "end":
        del raw[-size:]
    else:
        raw[page * size : (page + 1) * size] = random.Random(1).randbytes(size)
    agent.database.write_bytes(raw)

    assert checking.examine(agent).file
    repair(agent)
    assert checking.examine(agent) == ("", {})
    [kept] = agent.path.glob("damaged/*/checkpoints.db")
    assert kept.read_bytes() == raw and kept.stat().st_mode & 0o077 == 0
    with reading(agent) as db:
        whole = [id for id, entries in logs.items() if log.load(db, id).entries[: len(entries)] == entries]
        assert all(log.read_row(db, id).code == "repaired" for id in logs.keys() - whole)
    assert len(whole) >= 25 if hit in ("entries", "end") else len(whole) == 30


@pytest.mark.parametrize("place", [("entries", "data"), ("threads", "turn"), ("thread_settings", "flags")])
async def test_recovery_tells_of_a_damaged_thread_once_and_goes_on_with_the_next(rig, world, place):
    with closing(open_for_writing(rig.dir)) as db:
        add(db, "bad"), add(db, "good")
        flip(db, random.Random(2), *place, "bad")
    told = world.root / "told"
    agent = await rig.start(notify=f"cat >> {told}")
    await agent.wake()
    with pytest.raises(Damaged, match="Thread bad "):
        await agent.inbox.send("bad", "go on")
    await asyncio.to_thread(eventually, lambda: told.exists() and '"good"' in told.read_text())
    assert told.read_text().count("Thread bad is damaged") == 1


async def test_a_parent_goes_on_and_is_told_when_its_sub_agent_is_damaged(rig, world, model):
    running = Say(calls=[("execute", {"command": "touch began; sleep 60"})])
    model.queue(Say(calls=[("task", {"description": "part"})]), running)
    parent = (await (await rig.start()).inbox.send("new", "go"))["thread_id"]
    await asyncio.to_thread(eventually, (world.workspace / "began").exists)
    [child] = rig.agent.threads.runners.keys() - {parent}
    agent = await rig.start()
    with closing(open_for_writing(rig.dir)) as db:
        flip(db, random.Random(3), "entries", "data", child)
    await agent.wake()
    assert (await rig.idle(parent)).status == "completed"
    assert f"Thread {child} is damaged" in model.requests[-1].last_text


def test_a_daemon_fails_one_thread_by_name_and_repairs_it_while_it_runs(world, model):
    ran = world.workspace / "ran"
    world.dw("a", "-sp")
    healthy = world.cli_json("run", "--agent", "a", "hello walrus")["thread_id"]
    model.queue(Say(calls=[("execute", {"command": "echo $$ >> ran; sleep 60"})]))
    broken = world.detach("go walrus", "--agent", "a")
    eventually(lambda: ran.exists() and ran.read_text())
    world.kill_daemon(15)
    with closing(sqlite3.connect(world.home.agent("a").database, isolation_level=None)) as db:
        flip(db, random.Random(1), "entries", "data", broken, "kind = 'started'")

    assert world.cli_json("run", "--agent", "a", "again")["status"] == "completed"
    listed = {row["thread_id"]: row for row in world.dw_json("--list")}
    assert listed[broken]["status"] == "failed" and f"Thread {broken} is damaged" in listed[broken]["reason"]
    assert not alive(int(ran.read_text())) and healthy in world.cli("search", "walrus").stdout
    assert f"Thread {broken} is damaged" in world.dw("--doctor", code=1).stdout
    assert f"Thread {broken} was repaired" in world.dw("--doctor", "--repair").stdout
    assert world.cli_json("resume", broken)["status"] == "completed"
    assert "outcome is unknown" in model.requests[-1].last_text and len(ran.read_text().split()) == 1

    database = world.home.agent("a").database
    world.kill_daemon(15)
    with closing(sqlite3.connect(database)) as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'entries_by_thread'")
    with open(database, "r+b") as file:
        file.seek((page - 1) * PAGE_BYTES)
        file.write(b"\xff" * 100)
    assert "--doctor --repair" in world.cli("run", "--agent", "a", "go", code=1).stderr
    assert "was rebuilt" in world.dw("--doctor", "--repair").stdout
    assert world.cli_json("run", "--agent", "a", "again")["status"] == "completed" and world.history(healthy)
