"""The routes behind the dashboard's inbox, through the real daemon."""

from tests.fakes.model_server import Say


def start(world, task, status, agent="shop"):
    thread_id = world.client.post(f"/v1/agents/{agent}/messages", {"text": task})["thread_id"]
    world.until_status(thread_id, status)
    return thread_id


def inbox(world):
    return world.client.get("/internal/inbox")


def dismiss(world, item):
    return world.client.post(f"/internal/agents/{item['agent']}/dismiss", {"seen": {item["key"]: item["time"]}})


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
    review = world.client.get(f"/internal/threads/{done}/review")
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
