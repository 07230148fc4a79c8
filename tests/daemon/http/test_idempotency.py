"""A repeated Idempotency-Key gets the first answer, and starts nothing."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.world import eventually


def send(world, key, agent="a", **body):
    return world.http("POST", f"/v1/agents/{agent}/messages", {"text": "go"} | body, {"Idempotency-Key": key})


def said(world, receipt):
    world.until_status(receipt["thread_id"], "completed")
    return [m["content"] for m in world.client.get(f"/v1/threads/{receipt['thread_id']}/messages")["messages"]]


def test_a_key_starts_work_once(world, model):
    world.dw("a")
    together = threading.Barrier(12)

    def race(number):
        together.wait()
        return send(world, "k")

    with ThreadPoolExecutor(12) as pool:
        first, *others = pool.map(race, range(12))
    assert first[0] == 202 and others == [first] * 11
    for change in ({"text": "other"}, {"text": " "}, {"thread_id": "main"}, {"thread_id": "ffffffff"}):
        assert send(world, "k", **change) == first
    assert send(world, " k \t") == first
    for key in ("", "  ", "k" * 256):
        status, answer = send(world, key)
        assert status == 400 and "1 to 255 characters" in answer["error"]
    assert said(world, first[1]) == ["go", "ok"]

    world.client.post("/internal/agents/a/stop")
    assert send(world, "k") == first
    odd = "é'%" + "k" * 252
    assert send(world, odd)[0] == 409
    world.dw("a")
    assert send(world, "k") == first and len(model.requests) == 1
    late = send(world, odd)  # a refusal does not use up the key
    assert said(world, late[1]) == ["go", "ok"] and send(world, odd) == late != first

    world.dw("b", "--memory-only")
    other = send(world, "k", "b")
    assert other[1]["agent"] == "b" and said(world, other[1]) == ["go", "ok"] and send(world, "k", "b") == other
    world.dw("b", "--restart")
    again = send(world, "k", "b")
    assert again != other and said(world, again[1]) == ["go", "ok"]

    world.dw("-rm", first[1]["thread_id"])
    again = send(world, "k")
    assert again != first and said(world, again[1]) == ["go", "ok"]
    assert len(model.requests) == 5


def test_a_sender_who_lost_the_answer_to_a_sigkill_sends_again(world, model):
    for when in ("before", "after"):  # the commit that stores the message
        daemon = world.doomed_daemon(when, "a:input:user")
        eventually(world.client.running)
        world.dw("a")
        with pytest.raises(ConnectionError):
            send(world, "k", text=when)
        daemon.wait()
    world.client.ensure_daemon()
    status, receipt = send(world, "k", text="again")
    assert status == 202 and said(world, receipt) == ["after", "ok"]
    assert len(model.requests) == len(world.dw_json("--list")) == 1
