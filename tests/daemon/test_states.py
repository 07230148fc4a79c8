"""States are true, and every listing shows the same ones."""

import asyncio
import os
import random
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from deep_worker.engine import store_wait
from deep_worker.store import schedules, schema, standing
from deep_worker.store.history import history
from deep_worker.store.standing import Unfinished
from tests.daemon.test_schedules import clocked as clocked
from tests.fakes.model_server import Say
from tests.world import eventually


def test_every_listing_shows_a_parked_run_and_then_a_dead_daemon(world, model):
    def listings():
        [status], [agent] = world.dw_json("--status")["agents"], world.cli_json("agents")
        thread, [schedule] = world.cli_json("list")[0], world.cli_json("schedule", "list")
        [agent_state] = {status["state"], agent["state"], schedule["agent_state"]}
        [state] = {one["state"] for one in (*status["turns"], *agent["threads"], thread, schedule["last_run"])}
        return agent_state, state

    world.write_config(prices={"fake-model": {"input": 1, "output": 1}}, dailyBudget=1)
    model.queue(Say(calls=[("ls", {"path": "."})], cost=1.5))
    world.dw("a")
    world.cli("schedule", "add", "--agent", "a", "--at", "+1s", "go")
    eventually(lambda: world.client.get("/v1/agents")[0]["state"] == "parked")
    assert "midnight" in world.client.get("/v1/agents")[0]["problem"]
    assert listings() == ("parked", "parked")
    world.kill_daemon()
    assert listings() == ("stopped", "cut_short")
    assert "cut short" in world.cli("list").stdout


async def status(clocked):
    [found] = await clocked.host.agents.statuses()
    return found["state"], found.get("problem", "")


@pytest.mark.parametrize("cause", ["No API key", "is spent", "is gone", "is full", "locked", "damaged", "schedules"])
async def test_an_agent_that_cannot_work_is_not_idle(clocked, world, model, monkeypatch, cause):
    await clocked.start()
    agent = clocked.host.agents.running["a"]
    model.queue(Say("done", cost=1.5))
    await agent.inbox.send("new", "go")
    await clocked.reach(0)
    await agent.release()
    assert await status(clocked) == ("idle", "")
    with closing(sqlite3.connect(agent.dir.database)) as other:
        match cause:
            case "No API key":
                await clocked.host.change_flags(agent.dir, {"provider": "deepseek"})
            case "is spent":
                world.write_config(dailyBudget=1)
            case "is gone":
                world.workspace.rename(world.root / "moved")
            case "is full":
                monkeypatch.setattr(
                    os, "statvfs", lambda _: SimpleNamespace(f_blocks=9, f_bfree=0, f_bavail=0, f_frsize=4096)
                )
            case "locked":
                other.execute("BEGIN IMMEDIATE")
            case "damaged":
                agent.dir.database.write_text("not a database" * 100)
            case "schedules":
                agent.dir.schedules.write_text("{")
        state, problem = await status(clocked)
    assert state == "blocked" and cause in problem
    if cause == "is spent":
        assert problem.endswith("deep-worker a --restart --daily-budget 2.50")
    if cause == "locked":
        assert await status(clocked) == ("idle", "")


async def test_a_schedule_that_cannot_run_blocks_its_agent_until_it_is_paused(clocked, world):
    await clocked.start()
    gone = schedules.Schedule("s1", "look", "every", "1h", "UTC", 0, clocked.now + 60, dir=str(world.root / "gone"))
    schedules.save(clocked.dir, [gone])
    assert (await status(clocked))[0] == "blocked"
    await clocked.host.scheduler.pause(clocked.dir, "s1")
    assert await status(clocked) == ("idle", "")


async def test_a_due_run_is_its_authors_and_a_run_by_hand_is_its_starters(clocked, world):
    await clocked.start()
    schedules.save(clocked.dir, [schedules.Schedule("s1", "look", "every", "1h", "UTC", 0, clocked.now, by="ada")])
    await clocked.reach(0)
    due, by_hand = (
        clocked.shown["last_run"]["thread_id"],
        await clocked.host.scheduler.run_now(clocked.dir, "s1", "bob"),
    )
    await clocked.reach(0)
    assert [history(clocked.dir, id)["messages"][0]["by"] for id in (due, by_hand)] == ["ada", "bob"]


async def test_an_agent_whose_budget_cannot_be_kept_is_not_idle(clocked, world):
    await clocked.start()
    world.write_config(budget=5, prices={})
    await clocked.host.agents.running["a"].inbox.send("new", "go")
    await clocked.reach(0)
    state, problem = await status(clocked)
    assert state == "blocked" and "price of fake-model is unknown" in problem
    world.write_config(budget=5, prices={"fake-model": {"input": 1, "output": 1}})
    assert await status(clocked) == ("idle", "")


async def test_a_turn_that_waits_for_its_store_is_parked(clocked, model, monkeypatch):
    monkeypatch.setattr(schema, "BUSY_SECONDS", 0.01)
    monkeypatch.setattr(store_wait, "SHORTEST_WAIT", 0.01)
    await clocked.start()
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as other:

        def lock(request):
            other.executescript(f"ATTACH '{clocked.dir.database}' AS a; BEGIN IMMEDIATE")
            return Say("done")

        model.queue(lock)
        await clocked.host.agents.running["a"].inbox.send("new", "go")
        await asyncio.to_thread(eventually, lambda: clocked.runners[0].trouble)
        state, problem = await status(clocked)
    assert state == "parked" and "locked" in problem
    await clocked.reach(0)


async def test_a_turn_in_a_program_runs_until_that_program_is_gone(rig, model):
    model.queue(Say("on and on", pings=True))
    await (await rig.start()).inbox.send("new", "go")
    assert [turn["state"] for turn in standing.describe_stopped(rig.dir)["turns"]] == ["running"]
    await rig.agent.suspend()
    assert [turn["state"] for turn in standing.describe_stopped(rig.dir)["turns"]] == ["cut_short"]


def test_any_family_of_threads_has_a_state_that_fits(world):
    chance, dir = random.Random(15), world.home.agent("a")
    for _ in range(500):
        threads = []
        for id in map(str, range(chance.randrange(7))):
            parent = chance.choice([None, *(one.id for one in threads if (one.status, one.code) == ("running", ""))])
            kind = chance.choice([("running", ""), ("running", ""), ("running", "parked"), ("waiting", "")])
            threads.append(Unfinished(id, parent, *kind, "a fault"))
        chance.shuffle(threads)
        leaves = {(one.status, one.code) for one in threads if all(other.parent_id != one.id for other in threads)}
        problem = chance.choice(["", "no key"])
        found = standing.describe(dir, threads, True, problem)
        assert sorted(turn["thread_id"] for turn in found["turns"]) == sorted(one.id for one in threads)
        assert (found["state"] == "idle") == (not threads and not problem)
        assert (found["state"] == "parked") == (leaves == {("running", "parked")})
        assert (found["working"] > found["parked"]) == (("running", "") in leaves)
        dead = standing.describe(dir, threads, False)
        assert not dead["working"] and {turn["state"] for turn in dead["turns"]} <= {"waiting", "cut_short"}
