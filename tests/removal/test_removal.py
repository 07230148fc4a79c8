import os
import random
import signal
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from deep_worker.cli.removal import parse_cutoff
from deep_worker.config.paths import Home, iso, write_private
from deep_worker.errors import Conflict, Refused
from deep_worker.log.entries import Ask, Input, TurnEnd
from deep_worker.log.state import ThreadRow
from deep_worker.removal import sections
from deep_worker.removal.report import Report
from deep_worker.removal.threads import Removal, connected
from deep_worker.search import index
from deep_worker.store import log, summaries
from deep_worker.store.schema import open_for_writing, reading, transaction


@pytest.fixture
def agent(tmp_path):
    return Home(tmp_path / "state").agent("a")


def sql(agent, script):
    with closing(open_for_writing(agent)) as db:
        db.executescript(script)


def add_thread(agent, id, at, parent=None, finished=True, text="hello", more=()):
    row = ThreadRow(id, parent)
    entries = [Input(id="i", text=text), *([TurnEnd(status="completed")] if finished else []), *more]
    for seq, entry in enumerate(entries, 1):
        entry.seq, entry.time = seq, at
        row.add(entry)
    with closing(open_for_writing(agent)) as db, transaction(db):
        log.append(db, row, entries)


def section(at, text="words"):
    return summaries.render_section([Input(id="i", text=text)], at)


def run(agent, act, dry_run=False, open_ids=()):
    report = Report(dry_run)
    with connected(agent, report) as db:
        act(Removal(db, agent, report, open_ids))
    return report.data() | {"dry_run": None}


def prune(agent, cutoff, **options):
    return run(agent, lambda removal: removal.prune(cutoff), **options)


def ids(agent, query="SELECT id FROM threads"):
    with reading(agent) as db:
        return {id for (id,) in db.execute(query)}


def files(agent):
    return {p: p.read_bytes() for p in agent.path.rglob("*") if p.is_file() and not p.name.endswith(("-wal", "-shm"))}


@pytest.fixture
def two_hours_east(monkeypatch):
    monkeypatch.setenv("TZ", "EET-2")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def test_every_date_form(two_hours_east):
    midnight = datetime(2026, 1, 31, tzinfo=UTC).timestamp()
    hours_from_midnight = {
        "2026-01-31": -2,
        "20260131": -2,
        " 2026-01-31\r\n": -2,
        "2026-01-31z": 0,
        "2026-01-31+05:00": -5,
        "2026-01-31T18:00": 16,
        "2026-01-31 18:00:00": 16,
        "2026-01-31t18:00:00.000z": 18,
        "2026-W05-6": -2,
        "2026-01-31T18:00-05:30": 23.5,
        "2026-01-31 18:00 +0100": 17,
        "2026-01-31 18:00 utc": 18,
        "0d": 0,
        "12h": -12,
        "1h30m": -1.5,
        "30 days": -30 * 24,
        "7d": -7 * 24,
        "7D": -7 * 24,
        "2w": -14 * 24,
        "3M": -90 * 24,
        "1 y": -365 * 24,
    }
    for text, hours in hours_from_midnight.items():
        assert parse_cutoff(text, midnight) == midnight + hours * 3600, text
    for text in ("", "7", "-7d", "7x", "2026", "2026-02-30", "9" * 30 + "y", "2026-01-31 EST"):
        with pytest.raises(Refused, match="7d, 2w"):
            parse_cutoff(text, midnight)


def test_a_file_keeps_exactly_its_newer_sections_and_a_dry_run_foretells_it(agent, monkeypatch):
    monkeypatch.setattr(sections, "_CHUNK_BYTES", 64)
    rng = random.Random(1)
    texts = ["é" * 90, section(1), "x" * 64 + section(1), "\r" + section(1), ""]
    sql(agent, "")
    expected = {}
    for number in range(60):
        parts = [(at, section(at, rng.choice(texts))) for at in rng.choices([10, 99, 100, 500], k=rng.randint(1, 4))]
        bom, newline = rng.choice(["", "\ufeff"]), rng.choice(["\n", "\r\n"])
        path = agent.summary(f"t{number}")
        write_private(path, bom + "".join(text for _, text in parts).replace("\n", newline))
        kept = [text.replace("\n", newline) for at, text in parts if at >= 100]
        fate = "deleted" if not kept else "untouched" if len(kept) == len(parts) else "rewritten"
        expected[path] = fate, (bom + "".join(kept)).encode(), path.stat().st_ino
    before = files(agent)
    foretold = prune(agent, 100, dry_run=True)
    assert files(agent) == before
    assert prune(agent, 100) == foretold
    fates = {file["path"]: file["fate"] for file in foretold["files"]}
    assert set(fates.values()) == {"deleted", "rewritten", "untouched"}
    for path, (fate, content, inode) in expected.items():
        assert fates[str(path)] == fate and path.exists() == (fate != "deleted")
        if path.exists():
            assert path.read_bytes() == content and path.stat().st_mode & 0o777 == 0o600
            assert (path.stat().st_ino == inode) == (fate == "untouched")
    assert foretold["totals"]["bytes"] == sum(map(len, before.values())) - sum(map(len, files(agent).values()))


def test_an_undated_section_stays_and_an_uncommitted_one_is_taken_back(agent):
    undated = "## Summarized at noon\n\nnotes\n"
    write_private(agent.summary("t"), section(1) + undated)
    with closing(open_for_writing(agent)) as db:
        summaries.append_section(db, agent, "t", section(500))
    assert prune(agent, 100, dry_run=True) == prune(agent, 100)
    assert agent.summary("t").read_text() == undated


def test_all_of_a_thread_goes_and_the_database_shrinks(agent, tmp_path):
    for id, parent in (("top", None), ("kid", "top"), ("grandkid", "kid"), ("other", None)):
        add_thread(agent, id, 10, parent, text="x" * (10 if id == "other" else 1_000_000))
        write_private(agent.summary(id), section(500))
        write_private(agent.spill(id) / "out", "long")
    write_private(tmp_path / "workspace" / "work", "mine")
    (agent.spill("top") / "link").symlink_to(tmp_path / "workspace")
    sql(agent, "CREATE TABLE later (thread_id); INSERT INTO later VALUES ('kid')")
    sql(agent, "INSERT INTO spend VALUES ('kid', '2026-01-01', 1, 0, 0, 0, 0, 0, 0.5)")
    with closing(open_for_writing(agent)) as db:
        while index.catch_up(db, 100):
            pass
        report = Report(False)
        Removal(db, agent, report).remove("top")
        assert sum(p.stat().st_size for p in agent.path.glob("checkpoints.db*")) < 500_000  # an empty one takes 400 kB
    assert report.removed() == ["top", "kid", "grandkid"] and report.data()["totals"]["sections"] == 3
    assert ids(agent) == ids(agent, "SELECT thread_id FROM entries") == {"other"}
    assert len(ids(agent, "SELECT id FROM search_docsize")) == 1
    assert not ids(agent, "SELECT thread_id FROM later") and ids(agent, "SELECT thread_id FROM spend") == {"kid"}
    assert set(files(agent)) == {agent.database, agent.summary("other"), agent.spill("other") / "out"}
    assert (tmp_path / "workspace" / "work").read_text() == "mine"


def test_busy_threads_and_their_relatives_stay(agent):
    for id in ("idle", "open", "queued", "parent", "elder"):
        add_thread(agent, id, 10)
    add_thread(agent, "waiting", 10, finished=False, more=[Ask("ask", 0)])
    add_thread(agent, "running", 10, "parent", finished=False)
    add_thread(agent, "helper", 10, "waiting")
    add_thread(agent, "young", 500, "elder")
    sql(agent, "INSERT INTO inbox VALUES (1, 'queued', 0, '{}')")
    for id in ("orphan", "recent"):
        write_private(agent.spill(id) / "out", "long")
    os.utime(agent.spill("orphan"), (1, 1))
    assert {t["thread_id"]: t["reason"] for t in prune(agent, 100, open_ids={"open"})["threads"]} == {
        "idle": "",
        "open": "it is in use",
        "queued": "it has queued input",
        "waiting": "it is waiting",
        "running": "it is running",
        "parent": "its child running is running",
        "helper": "its parent waiting is waiting",
        "elder": "its child young is newer",
    }
    assert len(ids(agent)) == 8 and not agent.spill("orphan").exists() and agent.spill("recent").exists()
    with pytest.raises(Conflict, match="dwcli interrupt running"):
        run(agent, lambda removal: removal.remove("parent"))


CRASH = """
import os, signal, sys
from deep_worker.cli.removal import prune
from deep_worker.config.paths import Home
setattr(os, sys.argv[1], lambda *args, **options: os.kill(os.getpid(), signal.SIGKILL))
prune(Home(), sys.argv[2], None, False, False, "text")
"""


@pytest.mark.parametrize("call", ["unlink", "fsync", "rmdir", "replace"])
def test_a_rerun_finishes_after_a_crash(agent, tmp_path, call):
    for id, at in (("old", 10), ("new", 500)):
        add_thread(agent, id, at)
        write_private(agent.summary(id), section(10) + section(500))
    write_private(agent.spill("old") / "out", "long")
    env = {"HOME": str(tmp_path), "DEEP_WORKER_HOME": str(agent.path.parent)}
    assert subprocess.run([sys.executable, "-c", CRASH, call, iso(100)], env=env).returncode == -signal.SIGKILL
    assert agent.summary("new").read_text() == section(10) + section(500)
    assert sections.temporary(agent.summary("new")).exists() == (call == "replace")
    assert not prune(agent, 100)["problems"]
    assert ids(agent) == {"new"} and set(files(agent)) == {agent.database, agent.summary("new")}
    assert agent.summary("new").read_text() == section(500)
