import json
import time
from dataclasses import replace

from deep_worker.config.options import money
from deep_worker.engine import requests
from deep_worker.log.entries import Parked
from deep_worker.log.parts import Usage
from deep_worker.providers.chat import ChatModel
from tests.fakes.model_server import Fail, Say
from tests.inprocess import is_summary_request
from tests.world import eventually

PRICED = {"prices": {"fake-model": {"input": 1, "output": 1}}}


def busy(model, cost):
    """A model that never finishes and never repeats itself."""
    model.respond = lambda request: Say(calls=[("glob", {"pattern": f"{request.number}"})], cost=cost, cached=100)


def test_a_budget_is_refused_until_the_model_has_a_price(world):
    assert "prices.fake-model" in world.dw("capped", "--budget", 1, code=2).stderr
    assert "prices.fake-model" in world.cli("run", "--daily-budget", 1, "go", code=2).stderr
    assert "INPUT,OUTPUT" in world.cli("config", "set", "prices.fake-model", "cheap", code=2).stderr
    world.cli("config", "set", "prices.fake-model", "$1, 1.5")
    world.dw("capped", "--budget", "$1")


def spend_a_dollar(world):
    """Run a thread whose sub-agent uses up its budget in ten model calls, and return the paused turn."""
    world.write_config(**PRICED)
    world.dw("capped", "--budget", 1, "--daily-budget", 1.5)
    busy(world.model, 0.1)
    world.model.queue(Say(calls=[("task", {"description": "never ends"})], cost=0.1))
    return world.cli_json("run", "--agent", "capped", "go", code=3)


def test_a_budget_counts_sub_agents_and_holds_after_a_crash_until_it_is_raised(world, model):
    paused = spend_a_dollar(world)
    assert (paused["code"], len(model.requests)) == ("budget", 10) and "$1.00 of its $1.00 budget" in paused["reason"]
    thread = paused["thread_id"]
    world.kill_daemon()
    assert world.cli_json("resume", thread, code=3)["code"] == "budget" and len(model.requests) == 10
    assert world.cli_json("resume", thread, "--budget", 1.2, code=3)["code"] == "budget" and len(model.requests) == 12


def test_a_removed_thread_still_counts_against_the_daily_budget_and_in_the_usage(world, model):
    world.cli("rm", spend_a_dollar(world)["thread_id"])
    assert "at midnight" in world.cli_json("run", "--agent", "capped", "go", code=3)["reason"]
    assert len(model.requests) == 15
    usage = world.cli_json("usage")
    threads = [(row["title"], row["calls"], row["cost_usd"]) for row in usage["threads"]]
    days = [(row["agent"], row["day"], row["cost_usd"]) for row in usage["days"]]
    assert (threads, days) == ([(None, 10, 1.0), ("go", 5, 0.5)], [("capped", time.strftime("%Y-%m-%d"), 1.5)])
    assert usage["total"]["cache_read_tokens"] == 1400 and usage["total"]["cache_hit_rate"] > 0
    assert "Total over the last 30 days: $1.50\n" in world.cli("usage").stdout


async def test_a_server_that_reports_no_usage_still_meets_the_cap(rig, world, model, monkeypatch):
    complete = ChatModel.complete

    async def without_usage(*args, **options):
        return replace(await complete(*args, **options), usage=Usage())

    monkeypatch.setattr(ChatModel, "complete", without_usage)
    world.write_config(**PRICED)
    busy(model, None)
    await rig.start(budget=0.01, max_steps=10)
    assert (await rig.turn("go")).code == "budget"


async def test_summaries_are_paid_for_and_checked(rig, world, model):
    world.write_config(**PRICED)
    (world.workspace / "big").write_text("word " * 1500)

    def respond(request):
        if is_summary_request(request):
            return Say("so far", cost=1)
        return Say(calls=[("read_file", {"file_path": "big", "limit": request.number})], cost=0)

    model.respond = respond
    await rig.start(budget=2, context_limit=12_000)
    row = await rig.turn("go")
    assert row.code == "budget" and sum(map(is_summary_request, model.requests)) == 2
    assert is_summary_request(model.requests[-1])


def test_a_looping_sub_agent_is_warned_then_paused_and_a_crash_resets_nothing(world, model):
    model.queue(Say(calls=[("task", {"description": "loop"})]))

    def respond(request):
        if request.number == 6:
            world.kill_daemon()
        return Say(calls=[("execute", {"command": "seq 9000"})])  # long, so each result names another spill file

    model.respond = respond
    paused = world.cli_json("run", "-sp", "go", code=3)
    assert paused["code"] == "loop" and "same result 8 times" in paused["reason"]
    child = world.history(world.cli_json("list")[1]["thread_id"])
    assert ["same result" in m["content"] for m in child if m["role"] == "tool"] == [False] * 3 + [True] * 4 + [False]


async def test_the_loop_guard_catches_a_cycle_of_several_calls(rig, model):
    model.respond = lambda request: Say(calls=[("glob", {"pattern": f"{request.number % 3}"})])
    row = await rig.turn("go round")
    assert (row.code, row.steps) == ("loop", 22)


async def test_the_loop_guard_allows_the_same_check_after_each_new_edit(rig, model):
    edits = [[("write_file", {"file_path": "f", "content": f"{n}"}), *[("ls", {})] * 9] for n in range(9)]
    model.queue(*(Say(calls=calls) for calls in edits), "done")
    row = await rig.turn("work")
    assert row.status == "completed" and "same result" not in json.dumps(rig.history(row.id))


def test_a_long_rate_limit_parks_the_turn_across_crashes(world, model):
    model.queue(Fail(429, "Daily limit", {"x-ratelimit-reset": str(int(time.time() + 7200) * 1000)}))
    thread = world.detach("go", "--max-retries", 0)
    assert "Rate limited until" in eventually(lambda: world.thread(thread)["reason"])
    for crash in range(1, 4):
        world.kill_daemon()
        world.client.ensure_daemon()
        eventually(lambda crash=crash: world.thread(thread)["cursor"] == 5 + crash)
    assert (world.thread(thread)["status"], len(model.requests)) == ("running", 1)
    assert world.cli("resume", thread).stdout == "ok\n"


async def test_a_parked_turn_goes_on_at_the_reset(rig, model, monkeypatch):
    monkeypatch.setattr("deep_worker.engine.parking.SHORTEST_WAIT", 0.05)
    monkeypatch.setattr(requests, "PARK_AFTER", 0.05)
    model.queue(*[Fail(429, "Slow down", {"retry-after": "0.2"})] * 2)
    await rig.start(max_retries=0)
    row = await rig.turn("go")
    *_, parked = [entry for entry in rig.entries(row.id) if isinstance(entry, Parked)]
    assert (row.status, len(model.requests)) == ("completed", 3) and row.updated >= parked.until


def test_an_amount_is_spelt_in_cents_unless_it_is_small():
    amounts = [0, 0.00042, 0.015, 0.05, 0.4421, 2, 1234.5]
    assert list(map(money, amounts)) == ["$0.00", "$0.0004", "$0.015", "$0.05", "$0.44", "$2.00", "$1,234.50"]
