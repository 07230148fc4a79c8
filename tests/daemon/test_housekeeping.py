"""Retention, the cap on spill files, backups, and the report of what takes the room."""

import asyncio
import os
import time
from contextlib import closing

import pytest

from deep_worker.agent.environments import Environments
from deep_worker.agent.registry import Registry
from deep_worker.config import retention
from deep_worker.config.paths import write_private
from deep_worker.config.settings import ENVIRONMENT_ID
from deep_worker.daemon import housekeeping, pruning
from deep_worker.log.entries import Input, Notice
from deep_worker.removal import threads
from deep_worker.removal.report import Report
from deep_worker.store import checking, log
from deep_worker.store.schema import open_for_writing
from tests.fakes.model_server import Say
from tests.on_disk import on_disk
from tests.removal.test_removal import add_thread, ids
from tests.store.test_migration import logs, old_file
from tests.world import eventually


def test_limits_as_people_type_them():
    assert [retention.age(text) for text in ("30 Days", "2w\r\n", "3M", "OFF")] == [2592000, 1209600, 7776000, None]
    assert [retention.size(text) for text in ("500 MB", "1.5g", "2KiB", "none")] == [5e8, 1.5e9, 2048, None]
    for parse, text in [(retention.age, "30"), (retention.age, "0d"), (retention.age, "True"), (retention.size, "5")]:
        with pytest.raises(ValueError, match="such as"):
            parse(text)


async def test_the_daemon_prunes_only_when_told_and_a_turn_commits_meanwhile(world, monkeypatch):
    monkeypatch.setattr(pruning, "SLICE_SECONDS", 0)
    monkeypatch.setattr(threads, "_BATCH_ENTRIES", 2)
    dir, agents = world.home.agent("a"), Registry(world.home, Environments())
    add_thread(dir, "old", 10, more=[Notice("x") for _ in range(20)])
    add_thread(dir, "new", time.time())
    await housekeeping.apply_retention(agents)
    assert ids(dir) == {"old", "new"}

    world.write_config(retention="30 days")
    agent = agents.running["a"] = agents.make(dir, {}, {})
    pass_, left = asyncio.create_task(housekeeping.apply_retention(agents)), set()
    with agent.store.in_use():
        while not pass_.done():
            async with agent.threads.open("new") as runner:
                await runner.thread.commit(Notice("meanwhile"))
            left.add(len(ids(dir, "SELECT id FROM entries WHERE thread_id = 'old'")))
            assert not await agent.store.run(checking.damaged_threads)  # as a crash at this point would leave it
    await pass_
    await agent.release()
    assert left - {0, 22} and ids(dir) == ids(dir, "SELECT thread_id FROM entries") == {"new"}


async def test_a_removal_that_was_cut_off_is_finished(world, monkeypatch):
    monkeypatch.setattr(threads, "_BATCH_ENTRIES", 2)
    dir, agents = world.home.agent("a"), Registry(world.home, Environments())
    add_thread(dir, "gone", 10, more=[Notice("grey heron") for _ in range(20)])
    add_thread(dir, "kept", 10)
    with closing(open_for_writing(dir)) as db:
        next(threads.Removal(db, dir, Report(False)).removing("gone"))
    assert ids(dir) == {"kept"} and b"grey heron" in on_disk(dir.database)
    await housekeeping.finish_removals(agents)
    assert ids(dir, "SELECT thread_id FROM entries") == {"kept"} and b"grey heron" not in on_disk(dir.database)


async def test_an_old_file_is_packed_between_commits_and_past_an_unreadable_one(world):
    write_private(world.home.agent("a").database, "not a database" * 100)
    dir, agents = old_file(world.state / "b", 1), Registry(world.home, Environments())
    before, size = logs(dir), dir.database.stat().st_size
    agent = agents.running["b"] = agents.make(dir, {}, {})
    pass_, reached = asyncio.create_task(housekeeping.pack_logs(agents)), set()
    while not pass_.done():
        await agent.store.write(lambda db: log.set_main(db, "folder", "t0"))
        reached |= ids(dir, "SELECT last_id FROM pack_progress")
    await pass_
    await agent.release()
    assert len(reached) > 3 and logs(dir) == before and dir.database.stat().st_size < 0.65 * size


async def test_the_cap_takes_the_oldest_files_and_spares_working_threads(world):
    dir, agents = world.home.agent("a"), Registry(world.home, Environments())
    add_thread(dir, "running", 10, finished=False)
    for id in ("helper", "queued", "oldest", "older", "recent"):
        add_thread(dir, id, 10)
    with closing(open_for_writing(dir)) as db:
        log.save_settings(db, "helper", log.ThreadSettings(ancestors=["running"]))
        log.enqueue(db, "queued", log.Queued(Input("q", "later"), False))
    for at, id in enumerate(["running", "helper", "queued", "oldest", "older", "recent"]):
        write_private(dir.spill(id) / "out", "x" * 1000)
        if id != "recent":
            os.utime(dir.spill(id) / "out", (at, at))

    async def left(cap):
        world.write_config(spillLimit=cap)
        await housekeeping.cap_spill(agents)
        return {path.parent.name for path in dir.path.glob("*/*/out")}

    assert len(await left("6kB")) == 6
    assert await left("5.5 kB") == {"running", "helper", "queued", "older", "recent"}
    assert await left("1k") == {"running", "helper", "queued", "recent"} and not (dir.path / "trash").exists()


async def test_an_environment_goes_with_its_last_thread(world):
    saved = []
    dir, agents = world.home.agent("a"), Registry(world.home, Environments(persist=saved.append))
    for id in ("used", "unused"):
        await agents.environments.keep({ENVIRONMENT_ID: id})
    with closing(open_for_writing(dir)) as db:
        log.save_settings(db, "t", log.ThreadSettings(environment={ENVIRONMENT_ID: "used"}))
    await housekeeping.forget_environments(agents)
    assert set(saved[-1]) == {"used", "unused"}  # its thread may be about to be stored
    await housekeeping.forget_environments(agents)
    assert set(saved[-1]) == {"used"}


def test_a_backup_of_a_working_daemon_opens_without_keys_and_repeats_nothing(world, model):
    key, ran, copy = "exa-made-up-key-0123456789", world.workspace / "ran", world.root / "back ups" / "one"
    world.write_config(apiKeys={"exa": key}, maxOutputTokens=999)
    assert "such as 30d" in world.cli("config", "set", "retention", "30", code=2).stderr
    world.cli("config", "set", "Retention", "90 days")
    world.dw("a", "-sp")
    write_private(world.state / "a" / "AGENTS.md", f"The key is {key}.")
    write_private(world.state / "servers.json", '{"mcpServers": {"x": {"env": {"TOKEN": "made-up"}}}}')
    model.queue(Say(calls=[("execute", {"command": "seq 20000"})]))
    model.queue(Say(calls=[("execute", {"command": "echo once >> ran; sleep 60"})]))
    thread = world.detach("go", "--agent", "a")
    eventually(ran.exists)

    room = world.cli_json("storage")
    assert room["agents"][0]["spill"] == room["threads"][0]["files"] > 100_000 and room["threads"][0]["log"]
    assert room["limits"] == {"retention": "90 days", "spillLimit": "1GB"} and thread in world.cli("storage").stdout
    assert "servers.json" in world.cli("backup", copy).stderr and not (copy / "servers.json").exists()
    assert "exists already" in world.cli("backup", copy, code=2).stderr
    assert "inside the state folder" in world.cli("backup", world.state / "b", code=2).stderr
    assert not any(path.stat().st_mode & 0o077 for path in [copy, *copy.rglob("*")])
    assert not any(key.encode() in on_disk(path) for path in copy.rglob("*") if path.is_file())
    assert "999" in (copy / "config.json").read_text() and list(copy.glob("a/spill/*/*"))
    world.cli("backup", world.root / "keys", "--with-keys")
    assert key in (world.root / "keys" / "config.json").read_text()

    world.dw("--shutdown")
    world.use_state(copy)
    world.env["DEEP_WORKER_HOME"] = str(copy)
    world.dw("a")
    assert world.thread(thread)["status"] == "interrupted" and len(model.requests) == 2
    assert world.cli_json("resume", thread)["status"] == "completed" and ran.read_text() == "once\n"
