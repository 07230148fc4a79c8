import asyncio
import json
import random
import sqlite3
from contextlib import closing

from deep_worker.agent import notifier, notify_queue
from deep_worker.store import notifications, schema, undelivered
from tests.fakes.model_server import Fail, Say
from tests.on_disk import on_disk
from tests.world import alive, eventually

TOUCH = Say(calls=[("execute", {"command": "touch made"})])


def told(path, count):
    eventually(lambda: path.exists() and path.read_text().count("\n") >= count)
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_each_kind_of_event_reaches_the_command_once_and_in_order(world, model):
    path, script = world.root / "told", world.workspace / "tell me"
    script.write_text(f"#!/bin/sh\ncat >> {path}; env > {world.root}/env; pwd > {world.root}/cwd\n")
    script.chmod(0o755)
    world.dw("a", "--notify", "./'tell me'", "--max-steps", 3)

    hostile = f"$(touch {world.root}/ran) `id` \"' {world.env['ANTHROPIC_API_KEY']}"
    model.queue(Say(calls=[("task", {"description": "make it"})]), TOUCH, "made", hostile)
    parent = world.detach("delegate", "--agent", "a")
    (asked,) = told(path, 1)
    assert (asked["event"], asked["thread_id"], asked["approval"]["tool"]) == ("approval", parent, "execute")
    world.cli("approve", asked["approval"]["id"])
    done = told(path, 2)[1]
    assert (done["agent"], done["thread_id"], done["title"], done["steps"]) == ("a", parent, "delegate", 2)
    assert done["text"].startswith("$(touch") and not (world.root / "ran").exists()

    model.queue(Fail(400, "no such model"), *[Say(calls=[("ls", {"path": "."})])] * 3)
    world.cli("run", "--agent", "a", "fail", code=1)
    world.cli("run", "--agent", "a", "pause", code=3)
    model.queue(Say(calls=[("ask_user", {"question": "Which?"})]))
    world.cli("interrupt", world.cli_json("run", "--agent", "a", "ask", code=3)["thread_id"])
    world.dw("--shutdown")
    events = told(path, 6)
    assert [e["event"] for e in events] == ["approval", "completed", "failed", "paused", "question", "interrupted"]
    assert "no such model" in events[2]["reason"] and events[3]["code"] == "step_limit"
    assert world.env["ANTHROPIC_API_KEY"] not in path.read_text() + (world.root / "env").read_text()
    assert (world.root / "cwd").read_text().strip() == str(world.state)


async def test_a_command_that_fails_or_hangs_holds_nothing_up(rig, world, model, monkeypatch):
    monkeypatch.setattr(notifier, "TIMEOUT_SECONDS", 0.5)
    pid = world.root / "pid"
    for command in ("exit 7", f"sleep 900 & echo $! > {pid}; wait"):
        world.write_config(notifyCommand=command)
        model.queue(Say("more than a pipe holds " * 5000, chunk=50_000))
        assert (await rig.turn("go")).status == "completed"
        await rig.agent.release()
    errors = [line["error"] for line in map(json.loads, rig.dir.log.read_text().splitlines()) if "error" in line]
    assert "exited with 7" in errors[0] and "ended after 0.5 s" in errors[1]
    eventually(lambda: not alive(int(pid.read_text())))


async def test_a_config_that_breaks_in_mid_turn_still_notifies(rig, world, model):
    def break_it(request):
        world.home.config.write_text("{")
        return TOUCH

    world.write_config(notifyCommand=f"cat >> {world.root}/told")
    model.queue(break_it)
    await rig.turn("go")
    await rig.agent.stop("done")
    assert "config.json" not in str(told(world.root / "told", 1)[0])


def stored(dir):
    with schema.reading(dir) as db:
        return notifications.waiting(db)


async def until(condition):
    await asyncio.to_thread(eventually, condition)


def test_a_notification_outlasts_a_kill_and_keeps_its_id(world):
    path = world.root / "told"
    world.dw("a", "--notify", f"cat >> {path}; [ $(wc -l < {path}) -gt 1 ] || while kill -0 $PPID; do sleep 0.1; done")
    world.cli("run", "--agent", "a", "go")
    told(path, 1)
    world.kill_daemon()
    world.client.ensure_daemon()
    first, repeat = told(path, 2)
    assert first == repeat and first["id"].startswith(first["thread_id"]) and first["verification"] is None
    eventually(lambda: not stored(world.home.agent("a")))


async def test_an_end_is_not_stored_without_its_notification(rig, world, monkeypatch):
    def refuse(db, **_):
        raise sqlite3.OperationalError("refused")

    add, path = notifications.add, world.root / "told"
    monkeypatch.setattr(notifications, "add", refuse)
    agent = await rig.start(notify=f"cat >> {path}")
    id = (await agent.inbox.send("new", "go"))["thread_id"]
    [failure] = await asyncio.to_thread(told, path, 1)
    assert failure["code"] == "store" and all(entry.kind != "turn_end" for entry in rig.entries(id))
    monkeypatch.setattr(notifications, "add", add)


async def test_failures_and_restarts_lose_nothing_and_first_tries_keep_their_order(rig, world, monkeypatch):
    monkeypatch.setattr(notify_queue, "FIRST_WAIT", 0.01)
    chance, path, tries = random.Random(15), world.root / "told", world.root / "tries"
    refused = "|".join(str(n) for n in range(1, 16) if chance.random() < 0.5)
    command = f"""line=$(cat); printf '%s\\n' "$line" >> {tries}
        case $(($(wc -l < {tries}))) in {refused}) exit 1;; esac; printf '%s\\n' "$line" >> {path}"""
    await rig.start(notify=command)
    threads = []
    for _ in range(8):
        threads.append((await rig.turn("go")).id)
        if chance.random() < 0.4:
            await (await rig.start()).wake()
    await until(lambda: not stored(rig.dir))
    assert sorted(event["thread_id"] for event in told(path, 8)) == sorted(threads)
    assert list(dict.fromkeys(event["thread_id"] for event in told(tries, 9))) == threads


async def test_a_late_try_tells_an_approval_as_it_was(rig, world, model, monkeypatch):
    monkeypatch.setattr(notify_queue, "FIRST_WAIT", 0.01)
    path, gate = world.root / "told", world.root / "gate"
    agent = await rig.start(notify=f"cat >> {path}; test -e {gate}", skip_permissions=False)
    id = (await rig.turn("an earlier turn")).id
    model.queue(TOUCH)
    await agent.inbox.send(id, "go")

    def asks():
        return [event for event in told(path, 1) if event["approval"]]

    await until(asks)
    await agent.threads.runners[id].answer(asks()[0]["approval"]["id"], True)
    await rig.idle(id)
    seen = len(asks())
    await until(lambda: len(asks()) > seen + 1)
    gate.touch()
    assert asks()[-1] == asks()[0] and (asks()[0]["status"], asks()[0]["steps"]) == ("waiting", 1)


async def test_the_tries_and_the_store_are_bounded(rig, world, monkeypatch):
    monkeypatch.setattr(notify_queue, "MAX_WAITING", 2)
    monkeypatch.setattr(notify_queue, "MAX_TRIES", 2)
    monkeypatch.setattr(notify_queue, "FIRST_WAIT", 600)
    await rig.start(notify="exit 1")
    threads = [(await rig.turn("go")).id for _ in range(4)]
    await rig.agent.release()
    assert [(one.thread_id, one.tries) for one in stored(rig.dir)] == [(id, 1) for id in threads[2:]]
    with closing(sqlite3.connect(rig.dir.database)) as db, db:
        db.execute("UPDATE notifications SET due = 1")
    await (await rig.start()).wake()
    await rig.agent.release()
    assert not stored(rig.dir) and rig.dir.log.read_text().count("dropped after 2 tries") == 2
    assert undelivered.untold(rig.dir)[notifications.COMMAND].events == 4


async def test_a_removed_thread_is_not_told(rig, world, monkeypatch):
    monkeypatch.setattr(notify_queue, "FIRST_WAIT", 600)
    await rig.start(notify="exit 1")
    id = (await rig.turn("a private matter")).id
    await rig.agent.stop("done")
    assert stored(rig.dir)
    await asyncio.to_thread(world.cli, "rm", id)
    assert not stored(rig.dir) and b"private matter" not in on_disk(rig.dir.database)


async def test_each_event_is_sent_or_is_reported_as_dropped_just_once(rig, world, monkeypatch):
    monkeypatch.setattr(notify_queue, "MAX_TRIES", 1)
    chance, path, gate = random.Random(6), world.root / "told", world.root / "gate"
    await rig.start(notify=f"test -e {gate} && cat >> {path}")
    expected, lost = [], 0
    for gets_through in [*(chance.random() < 0.4 for _ in range(8)), True, True]:
        gate.touch() if gets_through else gate.unlink(missing_ok=True)
        await rig.turn("go")
        await until(lambda: not stored(rig.dir))
        expected, lost = ([*expected, lost], 0) if gets_through else (expected, lost + 1)
        if chance.random() < 0.3:
            await (await rig.start()).wake()
    assert any(expected) and expected == [sum(loss["events"] for loss in e["dropped"]) for e in told(path, 1)]
