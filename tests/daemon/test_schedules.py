"""Schedules: the real host and store on a clock that the test sets, then the commands against a daemon."""

import asyncio
import errno
import json
import os
import random
import sqlite3
import threading
import time
from contextlib import closing
from unittest import mock

import pytest

from deep_worker import clock
from deep_worker.agent.environments import Environments
from deep_worker.agent.settings import Caller
from deep_worker.agent.tools.mail import Mail
from deep_worker.config.paths import iso, new_id
from deep_worker.daemon import schedule_times
from deep_worker.daemon.host import Host
from deep_worker.daemon.recovery import recover
from deep_worker.engine import store_wait
from deep_worker.errors import Conflict
from deep_worker.net import close_clients
from deep_worker.store import schedules as stored
from deep_worker.store import schema
from deep_worker.store.reader import list_threads
from tests.fakes.model_server import Say
from tests.world import eventually

START, HOUR = 1_800_000_000.0, 3600


class Crash(Exception):
    pass


class Clocked:
    def __init__(self, world):
        self.world, self.now, self.host, self.dir = world, START, None, world.home.agent("a")

    async def boot(self):
        """A new daemon's host, after the last has let go as in a crash."""
        if self.host:
            await self.host.suspend_all()
        self.host = Host(self.world.home, Environments())
        self.host.scheduler.clock = lambda: self.now
        await recover(self.host)

    async def start(self, **flags):
        await self.host.start("a", Caller(str(self.world.workspace), self.world.env, flags))

    async def add(self, kind, typed):
        when, due = schedule_times.first(kind, typed, "UTC", self.now)
        await self.host.scheduler.add(self.dir, stored.Schedule(new_id(), "tick", kind, when, "UTC", self.now, due))
        await asyncio.gather(*self.host.scheduler._looking)  # so that the next look is the test's own

    async def reach(self, seconds, settle=True):
        """Set the clock, and return how many runs there have been."""
        self.now = START + seconds
        await self.host.scheduler.look("a")
        while settle and any(runner.thread.row.code != "parked" for runner in self.runners):
            await asyncio.sleep(0.01)
        return len(list_threads([self.dir])[0])

    @property
    def runners(self):
        return [runner for agent in self.host.agents.running.values() for runner in agent.threads.runners.values()]

    @property
    def shown(self):
        return stored.report([self.dir])[0][0]


@pytest.fixture
async def clocked(world):
    world.state.mkdir(mode=0o700, exist_ok=True)
    with mock.patch.dict(os.environ, world.env, clear=True):
        clocked = Clocked(world)
        await clocked.boot()
        yield clocked
        await clocked.host.stop_all()
        await close_clients()


async def test_each_due_time_gives_one_run(clocked):
    await clocked.start()
    await clocked.add("every", "1h")
    assert [await clocked.reach(time) for time in (HOUR - 1, HOUR, HOUR, HOUR + 5, 2 * HOUR + 5)] == [0, 1, 1, 1, 2]
    assert await clocked.reach(HOUR) == await clocked.reach(2 * HOUR + 5) == 2  # a clock that is set back


async def test_all_due_times_missed_without_a_daemon_give_one_run(clocked):
    await clocked.start()
    await clocked.add("every", "1h")
    await clocked.host.suspend_all()
    clocked.now = START + 30.5 * HOUR
    await clocked.boot()
    assert await clocked.reach(30.5 * HOUR) == 1
    assert clocked.shown["next_run"] == iso(START + 31 * HOUR) and clocked.shown["last_run"]["status"] == "completed"


async def test_a_stopped_agent_runs_nothing_until_it_starts_again(clocked, model):
    await clocked.start()
    await clocked.add("every", "1h")
    await clocked.host.stop("a")
    assert await clocked.reach(40 * HOUR) == 0
    await clocked.start()
    assert await clocked.reach(40 * HOUR) == 1
    assert [request.last_text for request in model.requests] == ["tick"]


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("nth", [1, 2])
async def test_a_crash_at_either_write_neither_loses_nor_doubles_a_run(clocked, when, nth):
    await clocked.start()
    await clocked.add("at", "+1h")
    save, saves = stored.save, []

    def dying(*arguments):
        saves.append(arguments)
        if len(saves) < nth or when == "after":
            save(*arguments)
        if len(saves) == nth:
            raise Crash

    with mock.patch.object(stored, "save", dying), pytest.raises(Crash):
        await clocked.reach(HOUR)
    await clocked.boot()
    assert await clocked.reach(HOUR + 1) == await clocked.reach(9 * HOUR) == 1
    assert clocked.shown["next_run"] is None and clocked.shown["last_run"]["status"] == "completed"


async def test_a_run_never_overlaps_the_last_even_across_a_restart(clocked, model):
    release = threading.Event()
    model.respond = lambda request: Say("a slow answer", hold=release)
    await clocked.start()
    await clocked.add("cron", "0 * * * *")
    assert [await clocked.reach(hours * HOUR, settle=False) for hours in (1, 2)] == [1, 1]
    await clocked.boot()
    assert await clocked.reach(3 * HOUR, settle=False) == 1
    assert (clocked.shown["skipped"], clocked.shown["last_run"]["status"]) == (2, "running")
    release.set()
    assert [await clocked.reach(hours * HOUR) for hours in (3.5, 4)] == [1, 2]
    assert (clocked.shown["skipped"], clocked.shown["problem"]) == (0, "")


async def test_runs_count_against_the_budget_and_do_not_pile_up_behind_it(clocked, world, model):
    model.respond = lambda request: Say("done", cost=0.6)
    world.write_config(prices={"fake-model": {"input": 1, "output": 1}}, dailyBudget=1)
    await clocked.start()
    await clocked.add("every", "1s")
    assert [await clocked.reach(second) for second in range(1, 6)] == [1, 2, 3, 3, 3]
    assert len(model.requests) == 2 and "goes on at midnight" in clocked.shown["problem"]
    world.write_config(prices={"fake-model": {"input": 1, "output": 1}}, dailyBudget=10)
    await clocked.host.agents.running["a"].inbox.resume(clocked.shown["last_run"]["thread_id"])
    await clocked.reach(5)
    assert await clocked.reach(6) == 4 and len(model.requests) == 4


async def test_runs_do_not_pile_up_for_want_of_a_key(clocked):
    await clocked.start(provider="deepseek")
    await clocked.add("every", "1s")
    assert [await clocked.reach(second) for second in (1, 2, 3)] == [1, 1, 1]
    assert "No API key" in clocked.shown["problem"]


async def test_a_run_that_cannot_be_stored_waits_for_the_store(clocked):
    await clocked.start()
    await clocked.add("at", "+1h")
    clocked.dir.database.write_text("not a database" * 100)
    clocked.now += HOUR
    await clocked.host.scheduler.look("a")
    assert "damaged" in stored.load(clocked.dir)[0].problem
    clocked.dir.database.unlink()
    assert await clocked.reach(HOUR + 30) == 1 and clocked.shown["problem"] == ""


async def test_a_one_off_run_outlasts_a_full_disk_and_starts_by_itself(clocked, model, monkeypatch):
    await clocked.start()
    monkeypatch.setattr(clock, "LONGEST_NAP", 0.01)
    await clocked.add("at", "+1h")
    with mock.patch.object(stored, "write_private", side_effect=OSError(errno.ENOSPC, "No space left on device")):
        assert await clocked.reach(HOUR) == 0
    assert "No space left" in clocked.host.agents.schedule_trouble["a"]
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 31)
    await asyncio.to_thread(eventually, lambda: model.requests and not clocked.host.agents.schedule_trouble)
    assert await clocked.reach(9 * HOUR) == 1


async def test_mail_waits_for_a_locked_receiver_and_arrives_once(clocked, world, model, monkeypatch):
    monkeypatch.setattr(schema, "BUSY_SECONDS", 0.01)
    monkeypatch.setattr(store_wait, "SHORTEST_WAIT", 0.01)
    await clocked.start()
    await clocked.host.start("b", Caller(str(world.workspace), world.env, {}))
    sender, receiver = clocked.host.agents.running.values()
    await receiver.inbox.pick_thread("main", None)
    model.queue(Say(calls=[("send_message_to_agent", {"agent": "b", "message": "a letter"})]))
    with closing(sqlite3.connect(receiver.dir.database)) as other:
        other.execute("BEGIN IMMEDIATE")
        await sender.inbox.send("new", "write")
        [runner] = clocked.runners
        await asyncio.to_thread(eventually, lambda: "locked" in runner.trouble)
    await clocked.reach(0)
    assert runner.thread.row.status == "completed"
    assert len(model.requests) == 2 and "a letter" in model.requests[1].last_text


async def test_mail_that_a_new_daemon_cannot_read_yet_is_taken_up_later(clocked, model, monkeypatch):
    monkeypatch.setattr("deep_worker.daemon.host._WAKE_RETRY_SECONDS", 0.01)
    await clocked.start()
    await clocked.host.suspend_all()
    await clocked.host.agents.deliver(Mail("key", "b", "", "a", "", "a letter", 1))
    monkeypatch.setattr(schema, "BUSY_SECONDS", 0.01)
    with closing(sqlite3.connect(clocked.dir.database)) as other:
        other.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        await clocked.boot()
        assert not clocked.runners
    await asyncio.to_thread(eventually, lambda: model.requests)
    assert "a letter" in model.requests[0].last_text


async def test_another_thread_asks_before_it_changes_the_script_of_a_schedule(clocked, world, model):
    await clocked.start(unattended=True)
    flags = {"notify": str(world.workspace / "tell.sh")}
    stored.save(
        clocked.dir, [stored.Schedule(new_id(), "tick", "every", "1h", "UTC", START, START + HOUR, flags=flags)]
    )
    model.queue(Say(calls=[("write_file", {"file_path": name, "content": "true"}) for name in ("tell.sh", "other.sh")]))
    await clocked.host.agents.running["a"].inbox.send("new", "write")
    await clocked.reach(0)
    assert [path.name for path in world.workspace.glob("*.sh")] == ["other.sh"]


def test_a_run_has_the_flags_of_its_schedule_on_top_of_the_agents(world, model):
    world.write_config(prices={"fake-model": {"input": 1, "output": 1}})
    world.dw("a", "--allow", "execute(touch one)")
    model.queue(Say(calls=[("execute", {"command": f"touch {name}"}) for name in ("one", "two")]))
    flags = ["--allow", "execute(touch two)", "--unattended", "--budget", "$2", "--verify", "test -e two"]
    flags += ["--verify-tries", "2", "--fallback-model", "fake-model"]
    added = world.cli_json("schedule", "add", "--agent", "a", "--at", "+1s", *flags, "go")
    assert added["flags"] == {
        "allow": ["execute(touch two)"], "unattended": True, "budget": 2, "verify": ["test -e two"],
        "verify_tries": 2, "fallback_model": ["fake-model"],
    }  # fmt: skip
    eventually(lambda: len(model.requests) == 2)
    assert (world.workspace / "one").exists() and (world.workspace / "two").exists()
    assert "--verify 'test -e two'" in world.cli("schedule", "list").stderr
    model.queue(Say(calls=[("execute", {"command": "touch two"})]))
    assert world.cli_json("run", "--agent", "a", "another thread asks", code=3)["status"] == "waiting"


def test_a_wrong_schedule_command_names_its_mistake(world):
    world.dw("a")
    for words, code, cause in [
        ("add --agent a go", 2, "one of --every"),
        ("add --agent a --every 1h --at 9:00 go", 2, "one of --every"),
        ("add --agent a --at 9:00 --timezone Mars go", 2, "no time zone"),
        ("add --agent nobody --every 1h go", 1, "No agent is named"),
        ("add --agent a --every 1h --budget 1 go", 2, "price of fake-model is unknown"),
        ("list --unattended", 2, "--unattended goes with"),
        ("rm", 2, "one id"),
        ("rm zzzz", 1, "No schedule starts with"),
    ]:
        assert cause in world.cli("schedule", *words.split(), code=code).stderr


def test_a_schedule_of_the_default_agent_runs_in_the_folder_where_it_was_added(world, model):
    (folder := world.root / "elsewhere").mkdir()
    (folder / "proof.txt").touch()
    model.queue(Say(calls=[("ls", {"path": "."})]))
    world.cli("schedule", "add", "--agent", "default", "--at", "+1s", "-", input="look\r\n", cwd=folder)
    eventually(lambda: len(model.requests) == 2)
    assert model.requests[0].last_text == "look" and "proof.txt" in model.requests[1].last_text
    [listed] = world.cli_json("schedule", "list", "--agent", "default")
    world.until_status(listed["last_run"]["thread_id"], "completed")


def test_a_schedule_has_the_callers_time_zone_outlasts_the_history_and_is_removed_by_the_start_of_its_id(world):
    world.dw("a")
    added = world.cli("schedule", "add", "--agent", "a", "--cron", "0 9 1 1 *", "go", env={"TZ": "Europe/Paris"})
    assert "(Europe/Paris)" in added.stdout and "01-01 09:00:00" in added.stdout and "--daily-budget" in added.stderr
    [schedule] = stored.load(world.home.agent("a"))
    world.dw("a", "--restart", "--clean")
    assert [row["id"] for row in world.cli_json("schedule", "list")] == [schedule.id]
    world.cli("schedule", "rm", schedule.id[:5].upper())
    assert world.cli_json("schedule", "list") == []


def test_schedules_are_listed_and_removed_without_a_daemon(world):
    world.dw("a")
    id = world.cli_json("schedule", "add", "--agent", "a", "--cron", "0 9 1 1 *", "new", "\x1b[2Jyear")["id"]
    world.dw("--shutdown")
    listed = world.cli("schedule", "list")
    assert "new year" in listed.stdout and "is not running" in listed.stderr
    assert world.cli("completion", "--words", "dwcli", "schedule", "rm", "").stdout.split() == [id]
    world.cli("schedule", "rm", id)
    assert world.cli_json("schedule", "list") == [] and not world.client.running()


def test_a_damaged_or_newer_file_is_named_and_left(world):
    world.dw("a")
    world.dw("--stop", "a")
    path = world.home.agent("a").schedules
    newer = [{"version": stored.VERSION + 1}, {"version": stored.VERSION, "schedules": [{"flags": {"unheard_of": 1}}]}]
    for content, cause in [("{", "Cannot read"), *((json.dumps(data), "newer deep-worker") for data in newer)]:
        path.write_text(content)
        assert cause in world.cli("schedule", "list", code=1).stderr
        assert cause in world.cli("schedule", "add", "--agent", "a", "--every", "1h", "go", code=1).stderr
        assert path.read_text() == content
    world.cli("run", "--agent", "a", "still works")


async def test_a_pause_outlasts_the_daemon_and_passes_over_its_times(clocked):
    await clocked.start()
    await clocked.add("every", "1h")
    await clocked.add("at", "+2h")
    ids = [schedule.id for schedule in stored.load(clocked.dir)]
    for id in ids:
        await clocked.host.scheduler.pause(clocked.dir, id)
    await clocked.boot()
    assert await clocked.reach(3.5 * HOUR) == 0 and not clocked.host.scheduler._timers
    assert (clocked.shown["paused"], clocked.shown["next_run"]) == (True, None)
    for id in ids:
        await clocked.host.scheduler.resume(clocked.dir, id)
    assert [await clocked.reach(time) for time in (3.5 * HOUR, 4 * HOUR - 1, 4 * HOUR)] == [1, 1, 2]


async def test_any_order_of_pause_resume_and_run_gives_the_runs_that_are_owed(clocked):
    await clocked.start()
    await clocked.add("every", "1h")
    dice, id, scheduler = random.Random(1), clocked.shown["id"], clocked.host.scheduler
    hours, paused, owed = 0, False, 0
    for action in dice.choices(["pause", "resume", "run_now", "wait"], k=30):
        if action == "wait":
            hours, owed = hours + dice.randint(1, 3), owed + (not paused)
        else:
            await getattr(scheduler, action)(clocked.dir, id)
            paused, owed = {"pause": True, "resume": False}.get(action, paused), owed + (action == "run_now")
        assert await clocked.reach(hours * HOUR + 1) == owed
        assert clocked.shown["next_run"] == (None if paused else iso(START + (hours + 1) * HOUR))


async def test_a_run_by_hand_that_is_refused_does_not_start_later(clocked):
    await clocked.start()
    await clocked.add("every", "1h")
    inbox = clocked.host.agents.running["a"].inbox
    with mock.patch.object(inbox, "start_scheduled", side_effect=Conflict("Locked.")), pytest.raises(Conflict):
        await clocked.host.scheduler.run_now(clocked.dir, clocked.shown["id"])
    assert await clocked.reach(60) == 0 and clocked.shown["last_run"] is None


def test_the_commands_pause_resume_and_run(world, model):
    world.dw("a")
    id = world.cli_json("schedule", "add", "--agent", "a", "--every", "1d", "--model", "its-own", "tick")["id"]
    world.kill_daemon()
    world.cli("schedule", "Pause", id[:4])
    assert not world.client.running() and "paused" in world.cli("schedule", "list").stdout
    model.queue(Say("Still at it.", pings=True))
    run = world.cli_json("schedule", "run", id)
    eventually(lambda: model.requests)
    assert model.requests[0].body["model"] == "its-own" and world.thread(run["thread_id"])["status"] == "running"
    assert "The last run has not ended" in world.cli("schedule", "run", id, code=None).stderr
    world.client.post("/internal/agents/a/stop")
    resumed = world.cli("schedule", "resume", id)
    assert "Next run: 2" in resumed.stdout and "is not running" in resumed.stderr
    assert "No schedule starts with" in world.cli("schedule", "pause", "0" * 12, code=None).stderr
    assert "takes one id" in world.cli("schedule", "run", code=2).stderr
