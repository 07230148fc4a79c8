"""Caps hold however many threads work, and every paid request is counted."""

import json
import threading
import time

import pytest

from deep_worker.store import usage
from tests.fakes import model_server
from tests.fakes.model_server import Fail, Say
from tests.inprocess import until
from tests.world import eventually

# A reply of CHATTER costs about $0.40. With the window that `priced` sets, a call can cost up to $20.
PRICES = {"input": 1, "output": 1000}
CHATTER = "word " * 320
ROUTER = {"provider": "openrouter", "model": "vendor/new"}
KEYS = {"OPENROUTER_API_KEY": "made-up-router-key", "OPENAI_API_KEY": "made-up-openai-key"}
WIRES = {
    "chat": {},
    "anthropic": {"provider": "anthropic", "model": "claude-opus-5-6"},
    "responses": {"provider": "openai", "model": "fake-model"},
    "json mode": {"tool_mode": "json"},
}


@pytest.fixture(autouse=True)
def priced(world, model):
    world.write_config(prices={"fake-model": PRICES})
    world.env |= KEYS
    model.tell_window, model.window = True, 20_000


def total(world):
    return usage.report(world.home.agents(), days=0)["total"]


async def run(rig, **flags):
    await rig.start(**flags)
    return await rig.turn("go")


def tasks(count):
    return Say(calls=[("task", {"description": f"part {number}"}) for number in range(count)])


def send(world, agent):
    return world.http("POST", f"/v1/agents/{agent}/messages", {"text": "go"})[1]["thread_id"]


def stall(model):
    model.queue(Say(CHATTER, hold=threading.Event()))


async def test_a_message_that_fans_out_passes_its_budget_by_one_call_at_most(rig, world, model):
    model.queue(tasks(6))
    model.respond = lambda request: time.sleep(0.05) or Say(CHATTER)
    assert (await run(rig, budget=0.3)).code == "budget"
    assert len(model.requests) == 2 and 0.3 <= total(world)["cost_usd"] < 0.3 + 0.41


def test_many_messages_at_once_pass_the_daily_budget_by_one_call_at_most(world, model):
    world.dw("a", "--daily-budget", 1)
    sent = threading.Event()
    model.respond = lambda request: Say(CHATTER, hold=sent)
    threads = [send(world, "a") for _ in range(8)]
    sent.set()
    eventually(lambda: all(s["status"] == "completed" or s["code"] == "parked" for s in map(world.thread, threads)))
    ends = [world.thread(thread)["status"] for thread in threads]
    assert (ends.count("completed"), len(model.requests)) == (3, 3) and total(world)["cost_usd"] < 1 + 0.41


@pytest.mark.parametrize("flags", [{}, ROUTER], ids=["known price", "listed price"])
async def test_sub_agents_work_side_by_side_far_from_the_cap(rig, world, model, flags):
    model.models, model.pricing = ["fake-model", "vendor/new"], {"prompt": "0.000001", "completion": "0.001"}
    together = threading.Barrier(3, timeout=10)
    model.queue(tasks(3), *[lambda request: Say(f"arrived {together.wait()}")] * 3)
    assert (await run(rig, budget=100, max_retries=0, **flags)).status == "completed"
    assert not together.broken


async def test_calls_with_no_known_bound_go_one_at_a_time(rig, world, model):
    model.queue(tasks(4))
    model.respond = lambda request: time.sleep(0.05) or Say("done", cost=0.6)
    assert (await run(rig, budget=1, **ROUTER)).code == "budget"
    assert total(world)["cost_usd"] == 1.2


def test_a_call_that_waits_can_be_interrupted_and_costs_nothing(world, model):
    world.dw("a", "--daily-budget", 1)
    release = threading.Event()
    model.queue(Say("first", hold=release))
    first = send(world, "a")
    eventually(lambda: model.requests)
    waiting, last = send(world, "a"), send(world, "a")
    eventually(lambda: world.thread(waiting)["cursor"] > 1)
    world.http("POST", f"/v1/threads/{waiting}/interrupt", {})
    assert world.thread(waiting)["status"] == "interrupted"
    release.set()
    for thread in (first, last):
        world.until_status(thread, "completed")
    assert len(model.requests) == total(world)["calls"] == 2


@pytest.mark.parametrize("wire", WIRES)
async def test_a_broken_stream_is_counted(rig, world, model, wire):
    model.queue(Say(CHATTER, cut=True))
    assert (await run(rig, max_retries=0, **WIRES[wire])).status == "failed"
    spent = total(world)
    assert spent["calls"] == 1 and spent["output_tokens"] >= 200 and spent["cost_usd"] > 0
    assert wire != "anthropic" or spent["input_tokens"] == model.requests[0].tokens


async def test_usage_that_comes_with_an_error_is_counted_as_stated(rig, world, model, monkeypatch):
    failure = {"error": {"code": 502, "message": "The host went away"}, "usage": {"prompt_tokens": 7, "cost": 0.25}}
    monkeypatch.setattr(model_server.replies, "stream_error", lambda *_: f"data: {json.dumps(failure)}\n\n")
    model.queue(Say("some words", error="broken"))
    assert (await run(rig, max_retries=0, **ROUTER)).status == "failed"
    assert total(world)["cost_usd"] == 0.25


async def test_retries_of_broken_streams_stop_at_the_cap(rig, model):
    model.respond = lambda request: Say(CHATTER, cut=True)
    assert (await run(rig, budget=0.2, max_retries=1)).code == "budget"
    assert len(model.requests) == 1


async def test_a_refused_request_is_free(rig, world, model):
    model.queue(Fail(500))
    assert (await run(rig, budget=1, max_retries=0)).status == "failed"
    assert total(world)["calls"] == 0


async def test_an_interrupted_call_is_counted(rig, world, model):
    stall(model)
    thread = await rig.send("go")
    await until(lambda: model.requests)
    async with rig.agent.threads.open(thread) as runner:
        await runner.interrupt()
    assert total(world)["cost_usd"] > 0


@pytest.mark.parametrize("flags", [(), ("--budget", 100)], ids=["no cap", "capped"])
def test_a_call_that_a_crash_cut_off_is_counted_once(world, model, flags):
    stall(model)
    thread = world.detach("go", *flags)
    eventually(lambda: model.requests)
    world.kill_daemon()
    world.client.ensure_daemon()
    ended = world.until_status(thread, "completed")
    spent = total(world)
    assert spent["calls"] == 2 and spent["cost_usd"] == pytest.approx(ended["cost_usd"]) and spent["cost_usd"] > 1


def test_a_call_that_a_crash_cut_off_counts_against_the_cap(world, model):
    stall(model)
    thread = world.detach("go", "--budget", 1)
    eventually(lambda: model.requests)
    world.kill_daemon()
    world.client.ensure_daemon()
    assert world.until_status(thread, "paused", "completed")["status"] == "paused" and len(model.requests) == 1


def test_a_fork_counts_nothing_again(world, model):
    model.queue(Say(""), CHATTER)
    thread = world.cli_json("run", "--budget", 5, "go")["thread_id"]
    before = total(world)
    world.cli("fork", thread)
    assert total(world) == before


async def test_the_cost_at_the_host_is_added_when_openrouter_uses_your_own_key(rig, world, model):
    stated = {"cost": 0.02, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.44}}
    model.queue(Say(calls=[("ls", {})], usage=stated), Say("done", usage=stated | {"is_byok": False}))
    assert (await run(rig, **ROUTER)).status == "completed"
    assert total(world)["cost_usd"] == 0.48


def test_cleaning_an_agent_does_not_lift_its_daily_budget(world, model):
    world.dw("a", "--daily-budget", 0.3)
    model.queue(CHATTER)
    world.cli("run", "--agent", "a", "go")
    world.dw("a", "--restart", "--clean", "--daily-budget", 0.3)
    assert world.cli_json("list") == []
    assert "at midnight" in world.cli_json("run", "--agent", "a", "go", code=3)["reason"]
