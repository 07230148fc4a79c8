"""A fault that passes parks a turn, which then goes on by itself."""

import asyncio
import time
from argparse import Namespace

import pytest

from deep_worker import clock
from deep_worker.agent.settings import Caller
from deep_worker.client.routes import RemoteThread
from deep_worker.engine import requests
from deep_worker.log import patience
from deep_worker.log.entries import ModelChange, Parked
from dwcli.plain.watch import Watch
from tests.fakes.model_server import Fail, FakeModel, Say

DOWN = Fail(503, "Down")


@pytest.fixture(autouse=True)
def sky(monkeypatch):
    """A clock that jumps over each wait, unless `held` is set."""
    sky, real = Namespace(ahead=0.0, held=False), time.time

    async def sleep_until(when):
        sky.ahead += 0 if sky.held else max(when - time.time(), 0)
        await asyncio.sleep(0.01 * sky.held)

    monkeypatch.setattr(time, "time", lambda: real() + sky.ahead)
    monkeypatch.setattr(clock, "sleep_until", sleep_until)
    return sky


def parkings(rig, thread_id):
    return [entry for entry in rig.entries(thread_id) if isinstance(entry, Parked)]


async def until_parked(rig):
    while not (found := [r for r in rig.agent.threads.runners.values() if r.thread.row.code == "parked"]):
        await asyncio.sleep(0.01)
    return found[0].thread


async def test_an_outage_is_sat_out_with_growing_waits_and_queued_input_is_kept(rig, model, sky):
    model.respond = lambda request: DOWN if sky.ahead < 3600 else request.last_text
    await rig.start()
    id = (await rig.agent.inbox.send("new", "first"))["thread_id"]
    await rig.agent.inbox.send(id, "second")
    assert (await rig.idle(id)).status == "completed"
    assert [m["content"] for m in rig.history(id) if m["role"] == "assistant"] == ["first", "second"]
    waits = [parked.until - parked.time for parked in parkings(rig, id)]
    assert waits[0] <= 5 and waits[-1] > 300 and len(model.requests) < 50


async def test_after_a_day_the_turn_fails_with_the_cause_and_restarts_do_not_reset_that(rig, model, sky, monkeypatch):
    model.respond, sky.held = lambda request: DOWN, True
    monkeypatch.setattr(requests, "RETRIES_BEFORE_PARKING", 0)
    await rig.start()
    id = (await rig.agent.inbox.send("new", "go"))["thread_id"]
    await until_parked(rig)
    await rig.start()
    sky.ahead += 86_400
    row = await rig.idle(id)
    assert (row.status, row.code, len(model.requests)) == ("failed", "outage", 2) and "Down" in row.reason


async def test_an_address_parks_only_if_it_has_ever_answered(rig, world, sky):
    server = FakeModel().start()
    await rig.start(base_url=f"{server.url}/v1")
    await rig.turn("hello")
    server.stop()
    assert (await rig.turn("go")).code == "outage"
    await rig.start(base_url=f"{server.url}/typo")
    row = await rig.turn("go")
    assert row.code == "transient" and not parkings(rig, row.id)


async def test_max_retries_still_bounds_an_outage(rig, model):
    model.respond = lambda request: DOWN
    await rig.start(max_retries=2)
    assert ((await rig.turn("go")).code, len(model.requests)) == ("transient", 3)


async def test_a_fallback_takes_over_until_the_first_model_is_back(rig, model, sky):
    def respond(request):
        name = request.body["model"]
        if name == "wrong" or (name == "fake-model" and sky.ahead < 100):
            return Fail(404, "No such model") if name == "wrong" else DOWN
        sky.ahead += 200
        return Say(calls=[("glob", {"pattern": f"{request.number}"})]) if name != "fake-model" else "Done."

    model.respond = respond
    await rig.start(fallback_model=["wrong", "groq:lacks-a-key", "anthropic:claude-opus-5-6"])
    row = await rig.turn("go")
    changes = [entry.model for entry in rig.entries(row.id) if isinstance(entry, ModelChange)]
    assert (row.status, changes) == ("completed", ["fake-model", "wrong", "claude-opus-5-6", "fake-model"])
    assert "claude-opus-5-6 takes over" in parkings(rig, row.id)[-1].reason


async def test_a_days_cap_lifts_at_midnight(rig, world, model):
    world.write_config(prices={"fake-model": {"input": 1, "output": 1}})
    model.queue(Say(calls=[("ls", {})], cost=1))
    await rig.start(daily_budget=1)
    row = await rig.turn("go")
    [parked] = parkings(rig, row.id)
    assert row.status == "completed" and row.updated >= parked.until
    assert time.localtime(parked.until)[3:6] == (0, 0, 0) and 0 < parked.until - parked.time <= 25 * 3600


async def test_raising_the_days_cap_reaches_a_parked_sub_agent(rig, world, model, sky):
    world.write_config(prices={"fake-model": {"input": 1, "output": 1}})
    model.queue(Say(calls=[("task", {"description": "part"})], cost=1))
    sky.held = True
    await rig.start(daily_budget=1)
    id = (await rig.agent.inbox.send("new", "go"))["thread_id"]
    assert (await until_parked(rig)).row.parent_id == id
    assert await rig.agent.inbox.resume(id, Caller(str(world.workspace), world.env, {"daily_budget": 5}))
    assert (await rig.idle(id)).status == "completed"


@pytest.mark.parametrize("before", [[], [Say(calls=[("task", {"description": "part"})])]])
def test_a_foreground_command_leaves_a_parked_turn_and_exits_3(world, model, monkeypatch, capsys, before):
    monkeypatch.setattr(patience, "PATIENCE", 0.1)
    model.queue(*before, Fail(429, "Slow down", {"retry-after": "7200"}))
    watch = Watch(RemoteThread(world.client, "default", id := world.detach("go")), "text")
    assert watch.report(watch.until_end(0)) == 3 and world.thread(id)["status"] == "running"
    assert "Slow down" in (said := capsys.readouterr().err) and f"dwcli wait {id}" in said


async def test_under_a_budget_a_fallback_with_no_price_is_passed_over(rig, world, model, sky):
    world.write_config(prices={"fake-model": {"input": 1, "output": 1}})
    model.respond = lambda request: DOWN if sky.ahead < 100 else "Done."
    await rig.start(budget=5, fallback_model=["unpriced"])
    assert (await rig.turn("go")).status == "completed"
    assert {request.body["model"] for request in model.requests} == {"fake-model"}


def test_a_start_warns_of_fallbacks_that_would_not_help(world):
    names = ["antropic:claude-opus-5-6", "groq:lacks-a-key", "llama3:8b", "qwen3:4b"]
    warned = world.dw("a", *(f"--fallback-model={name}" for name in names)).stderr
    assert "write anthropic:claude-opus-5-6" in warned and "groq:lacks-a-key cannot be used" in warned
    assert "llama" not in warned and "qwen" not in warned
