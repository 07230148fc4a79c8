"""The routes behind the dashboard's inbox, through the real daemon."""

from tests.fakes.model_server import Fail, Say
from tests.world import eventually


def start(world, task, status, agent="shop"):
    thread_id = world.client.post(f"/v1/agents/{agent}/messages", {"text": task})["thread_id"]
    world.until_status(thread_id, status)
    return thread_id


def inbox(world):
    return world.client.get("/internal/inbox")


def dismiss(world, item):
    which = {"agent": item["agent"], "key": item["key"], "until": item["time"]}
    return world.client.post("/internal/inbox/dismiss", which)


def test_what_needs_a_person_is_counted_until_it_is_dismissed_and_returns_when_stuck_anew(world, model):
    world.dw("shop", "--max-steps", "1")
    assert inbox(world) == {"items": [], "count": 0, "finished": 0}
    look = Say(calls=[("ls", {})])
    model.queue(look)
    paused = start(world, "Look around", "paused")
    model.queue(Say(calls=[("execute", {"command": "touch made"})]))
    waiting = start(world, "Make a file", "waiting")
    model.queue("Nobody saw this.")
    done = start(world, "Report", "completed")
    found = inbox(world)
    assert [(item["kind"], item["thread_id"]) for item in found["items"]] == [
        ("approval", waiting),
        ("stuck", paused),
        ("finished", done),
    ]
    assert (found["count"], found["finished"]) == (2, 1)
    review = world.client.get(f"/internal/threads/{done}/outcome")
    assert (review["text"], review["dir"], review["max_steps"]) == ("Nobody saw this.", str(world.workspace), 1)

    world.client.post(f"/internal/threads/{done}/fork", {})
    assert [dismiss(world, item)["dismissed"] for item in found["items"]] == [0, 1, 1]
    world.kill_daemon()
    world.dw("shop")
    assert [item["kind"] for item in inbox(world)["items"]] == ["approval"]

    model.queue(look)
    world.cli("resume", paused, code=None)
    assert dismiss(world, found["items"][1]) == {"dismissed": 0}  # a click on the old card
    assert [item["thread_id"] for item in inbox(world)["items"]] == [waiting, paused]


def run_schedule(world, id, status):
    thread_id = world.client.post(f"/internal/schedules/{id}/run")["thread_id"]
    world.until_status(thread_id, status)
    return thread_id


def test_a_schedules_failures_are_one_item_and_an_agents_trouble_is_another(world, model):
    world.write_config(prices={"fake-model": {"input": 1, "output": 1}})
    world.dw("shop", "--daily-budget", "1")
    id = world.cli_json("schedule", "add", "--agent", "shop", "--every", "1d", "Check the stock")["id"]
    model.queue(*(Fail(400, f"Cause {number}") for number in range(4)))
    failed = [run_schedule(world, id, "failed") for _ in range(3)]
    [item] = inbox(world)["items"]
    assert (item["runs"], item["thread_id"], inbox(world)["count"]) == (3, failed[-1], 1)
    runs = world.client.get(f"/internal/agents/shop/inbox/{item['key']}")["runs"]
    assert [run["thread_id"] for run in runs] == failed[::-1]
    assert all(f"Cause {2 - at}" in run["reason"] for at, run in enumerate(runs))
    unseen = run_schedule(world, id, "failed")
    assert dismiss(world, item) == {"dismissed": 3}
    [item] = inbox(world)["items"]
    assert item["thread_id"] == unseen
    assert world.client.post("/internal/inbox/dismiss", {"finished": True, "until": item["time"]})["dismissed"] == 0
    assert world.client.post("/internal/inbox/dismiss", {"finished": False, "until": item["time"]})["dismissed"] == 1

    model.queue(Say(calls=[("ls", {})], cost=2), "Within the new budget.")
    parked = start(world, "Spend it all", "running")
    [item] = eventually(lambda: [item for item in inbox(world)["items"] if item["status"] == "parked"])
    assert (item["thread_id"], item["code"], inbox(world)["count"]) == (parked, "daily_budget", 1)
    world.client.post(f"/internal/threads/{parked}/go-on", {"daily_budget": 5.0})
    world.until_status(parked, "completed")
    assert [(item["kind"], item["code"]) for item in inbox(world)["items"]] == [
        ("agent", "daily_budget"),
        ("finished", ""),
    ]
    world.client.post("/internal/agents/shop/daily-budget", {"usd": 5.0})
    assert inbox(world)["count"] == 0

    for _ in range(2):
        world.dw("--stop", "shop")
        item = inbox(world)["items"][0]
        assert item["reason"] == "It is stopped, so its schedule does not run."
        dismiss(world, item)
        assert inbox(world)["count"] == 0
        world.dw("shop")


def test_a_turn_that_was_watched_to_its_end_awaits_no_review(world, model):
    model.queue(Say("Seen in the terminal.", delay=0.1))
    world.cli("run", "Say something")
    assert inbox(world)["items"] == []
