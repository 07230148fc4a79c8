"""An older file becomes a packed one through kills and a full disk, and loses nothing on the way."""

import json
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from deep_worker.config.paths import AgentDir
from deep_worker.store import checking, log, notifications, offers, seals, tombstones
from deep_worker.store.schema import VERSION, migrate, open_for_writing, reading
from tests.store.test_packs import SOURCE, add, pack

# It kills itself at the given statement of SQL, or with 0 says how many there were.
UPGRADE = """
import itertools, os, pathlib, sqlite3, sys
from deep_worker.config.paths import AgentDir
from deep_worker.store import packer, schema
count, start = itertools.count(1), schema._Writer.__init__
def traced(db, *arguments, **options):
    start(db, *arguments, **options)
    db.set_trace_callback(lambda _: next(count) == int(sys.argv[2]) and os.kill(os.getpid(), 9))
schema._Writer.__init__ = traced
db = schema.open_for_writing(AgentDir(pathlib.Path(sys.argv[1])))
while packer.pack_some(db):
    pass
db.close()
print(next(count))
"""
# The disk is full, then has room for the new tables but for no batch, and then has a little more.
ON_A_FULL_DISK = """
mount -t tmpfs -o size=4m none disk || exit 77
cp -r a disk/a
for room in 0 300 700; do
    head -c ${room}k /dev/zero > disk/room
    cat /dev/zero > disk/rest 2> /dev/null
    rm disk/room
    "$0" -c "$1" disk/a 0 2>&1 | tail -n 1
    rm disk/rest
    cp -r disk/a after$room
done
"""


def old_file(folder, version):
    (agent := AgentDir(folder)).path.mkdir()
    with closing(sqlite3.connect(agent.database, isolation_level=None)) as db:
        db.executescript("PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
        migrate(db, 0, version)
        for t in range(8):
            add(db, f"t{t}", [f"{t} {SOURCE[n * 4000 : n * 4000 + 4000]}" for n in range(40)])
        if version == 1:
            db.execute(f"""UPDATE entries SET data = json_remove(data, '$."{seals.KEY}"')""")
    return agent


def logs(agent):
    assert checking.examine(agent) == ("", {})
    with reading(agent) as db:
        return [list(log.read_entries(db, f"t{t}")) for t in range(8)]


@pytest.mark.parametrize("version", [1, 2])
def test_a_kill_at_any_point_loses_nothing_and_the_room_comes_back(tmp_path, forks, version):
    def upgrade(agent, fatal):
        argv = ["-c", UPGRADE, agent.path, fatal]
        return forks.run(argv, {"HOME": tmp_path}, tmp_path, input="", timeout=120)

    agent, rng = old_file(tmp_path / "a", version), random.Random(version)
    before, size = logs(agent), agent.database.stat().st_size
    statements = int(upgrade(AgentDir(Path(shutil.copytree(agent.path, tmp_path / "b"))), 0).stdout)
    formats = set()
    for fatal in [rng.randrange(10, 40), *(rng.randrange(100, statements // 4) for _ in range(2))]:
        assert upgrade(agent, fatal).returncode == -signal.SIGKILL and logs(agent) == before
        with reading(agent) as db:
            formats.update(db.execute("PRAGMA user_version").fetchone())
    assert upgrade(agent, 0).returncode == 0 and logs(agent) == before and formats == {version, VERSION}
    assert agent.database.stat().st_size < 0.65 * size  # of which half a megabyte is one page for each table
    with reading(agent) as db:
        assert all(seals.KEY in json.loads(row[-1]) for row in log.stored(db, "thread_id = 't0'"))


def test_a_full_disk_only_puts_it_off(tmp_path):
    agent = old_file(tmp_path / "a", 1)
    (tmp_path / "disk").mkdir()
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a small disk needs a mount namespace")
    argv = ["unshare", "-rm", "sh", "-c", ON_A_FULL_DISK, sys.executable, UPGRADE]
    env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("no disk may be mounted here")
    assert all("disk" in line for line in done.stdout.splitlines()[:2]), done.stdout
    for room in (0, 300, 700):
        with closing(open_for_writing(after := AgentDir(tmp_path / f"after{room}"))) as db:
            pack(db)
        assert logs(after) == logs(agent) and after.database.stat().st_size < 0.65 * agent.database.stat().st_size


@pytest.mark.parametrize("address", ["", "phone"])
def test_what_format_2_had_yet_to_do_is_kept(tmp_path, address):
    agent = old_file(tmp_path / "a", 2)
    with closing(sqlite3.connect(agent.database, isolation_level=None)) as db:
        db.executescript("""
            INSERT INTO notifications VALUES (1, 't0', 4, 2, 9.5);
            CREATE TABLE tombstones (id TEXT PRIMARY KEY) WITHOUT ROWID; INSERT INTO tombstones VALUES ('gone')
        """)
        if address:  # some files of format 2 have these already
            db.executescript("""
                ALTER TABLE notifications ADD address DEFAULT 'phone';
                CREATE TABLE offers (thread_id, ask_id, address, secret);
                INSERT INTO offers VALUES ('t0', 'ask', 'phone', 'made-up')
            """)
    for connection in (lambda: reading(agent), lambda: closing(open_for_writing(agent))):
        with connection() as db:
            assert notifications.waiting(db) == [notifications.Notification("t0", 4, address, 2, 9.5)]
            assert offers.standing(db) == [("t0", "ask", "phone", "made-up")] * bool(address)
            assert tombstones.ids(db) == ["gone"]
