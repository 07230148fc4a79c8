"""What the dashboard does to a thread, through its routes and with no browser."""

import base64
import re
import shlex
import threading

import pytest

from deep_worker.errors import DeepWorkerError
from tests.fakes.model_server import Say
from tests.world import eventually

TASK = Say(calls=[("task", {"description": "Count the callers"})])


def send(world, text, thread_id="new", **more):
    return world.client.post(
        "/internal/agents/shop/messages", {"text": text, "thread_id": thread_id, "key": text} | more
    )


def children(world, parent):
    return [row["thread_id"] for row in world.client.get(f"/internal/threads?parent={parent}")["threads"]]


def test_a_cap_is_raised_and_only_a_harmless_model_is_taken(world, model):
    world.write_config(prices={name: {"input": 1, "output": 1} for name in ("fake-model", "other")})
    world.dw("shop", "--budget", 0.1)
    model.respond = lambda request: Say(calls=[("glob", {"pattern": f"{request.number}"})], cost=0.25)
    id = send(world, "go")["thread_id"]
    command = world.until_status(id, "paused")["reason"].rpartition(": ")[2]
    assert command == f"dwcli resume {id} --budget 0.35"
    world.run(*shlex.split(command), code=3)
    assert len(model.requests) == 2

    route = f"/internal/threads/{id}"
    assert world.client.get(f"{route}/caps")["budget"] == {
        "cap": 0.35,
        "spent": 0.5,
        "reached": True,
        "suggested": 0.85,
    }
    for body, why in [
        ({}, "would pause again"),
        ({"budget": 0.5}, "would pause again"),
        ({"budget": 1, "skip_permissions": True}, "Bad request"),
        ({"budget": 1, "model": "scripted:script.json"}, "only among"),
        ({"budget": 1, "model": "openai-compatible:claude-code:x"}, "only among"),
        ({"budget": 1, "model": "local"}, "only among"),
        ({"budget": 1, "model": "a/../b"}, "not a model's name"),
        ({"budget": 1, "model": "unpriced"}, "price of unpriced"),
    ]:
        with pytest.raises(DeepWorkerError, match=why):
            world.client.post(f"{route}/go-on", body)
    assert len(model.requests) == 2
    model.queue("Done.")
    assert world.client.post(f"{route}/go-on", {"budget": 1, "model": " other "})["resumed"]
    world.until_status(id, "completed")
    assert model.requests[-1].body["model"] == world.client.get(f"{route}/details")["model"] == "other"


def test_a_withdrawn_message_stays_gone_and_an_upload_is_never_a_path(world, model):
    (world.workspace / "notes.txt").write_text("on the daemon's disk")
    world.dw("shop")
    model.queue(Say(calls=[("ask_user", {"question": "Which?"})]))
    upload = {"name": str(world.workspace / "notes.txt"), "base64": base64.b64encode(b"\xef\xbb\xbfsent\r\n").decode()}
    first = send(world, "Read @notes.txt", files=[upload])
    id, route = first["thread_id"], f"/internal/threads/{first['thread_id']}"
    ask = world.until_status(id, "waiting")["approval"]["id"]
    assert "1\tsent" in model.requests[0].last_text and "disk" not in model.requests[0].last_text
    assert send(world, "Read @notes.txt") == first

    later, dropped = (send(world, text, id)["input_id"] for text in ("later", "dropped"))
    send(world, "at once", id, steer=True)
    assert world.client.post(f"{route}/withdraw", {"input_id": dropped}) == {"text": "dropped"}
    world.kill_daemon()
    world.client.start_daemon()
    assert [each["text"] for each in world.client.get(f"{route}/details")["queue"]] == ["at once", "later"]
    world.client.post(f"/v1/approvals/{ask}", {"answer": "Teal"})
    eventually(lambda: len(model.requests) == 3)
    assert [request.last_text.split()[-1] for request in model.requests[1:]] == ["once", "later"]
    with pytest.raises(DeepWorkerError, match="no longer queued"):
        world.client.post(f"{route}/withdraw", {"input_id": later})


def test_a_parent_gets_the_report_whatever_the_user_writes_and_a_fork_keeps_its_sub_agents(world, model):
    world.dw("shop")
    for steer in (False, True):
        hold, asked = threading.Event(), len(model.requests)
        model.queue(TASK, Say("There are two callers.", hold=hold), "I am fine.", "Thanks.")
        id = send(world, f"Delegate {steer}")["thread_id"]
        eventually(lambda: len(model.requests) == asked + 2)  # noqa: B023
        [child] = children(world, id)
        send(world, "How are you?", child, steer=steer, key=child)
        hold.set()
        world.until_status(id, "completed")
        assert re.search("two callers.*user wrote.*How are you.*I am fine", model.requests[-1].last_text, re.S)
        assert ("still your report" in model.requests[-2].last_text) == steer
        assert world.thread(id)["usage"]["output_tokens"] > world.thread(child)["usage"]["output_tokens"]

    fork = world.cli_json("fork", id)["thread_id"]
    said = [message["content"] for message in world.history(child)]
    world.cli("rm", id)
    [copy] = children(world, fork)
    assert [message["content"] for message in world.history(copy)] == said
    source = world.client.get(f"/internal/threads/{fork}/details")["forked_from"]
    assert source == {"thread_id": id, "step": 2, "title": None}
    model.queue(Say(calls=[("task", {"description": "Again", "resume": copy})]), "Three now.", "Good.")
    world.cli("run", "--thread", fork, "Count again")
    assert model.requests[-1].last_text == "Three now."
