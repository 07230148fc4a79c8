"""What a service says that a call cost is counted."""

import pytest

from deep_worker.log.entries import Charge
from deep_worker.tools.services import api
from tests.fakes.model_server import Say
from tests.fakes.web import FakeWeb, Reply, failure
from tests.world import eventually

CHAT = ("openrouter__chat", {"model": "v/m", "messages": [{"role": "user", "content": "Hi"}]})
OWN_KEY = {"prompt_tokens": 7, "cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.44}}


@pytest.fixture
def web(world):
    fake = FakeWeb()
    world.env |= fake.env("openrouter", "exa", "tavily", "firecrawl")
    world.write_config(prices={"fake-model": {"input": 0, "output": 0}})
    yield fake
    fake.stop()


@pytest.mark.parametrize(
    ("call", "answer"),
    [
        (CHAT, {"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}], "usage": OWN_KEY}),
        (("exa__search", {"query": "owls"}), {"results": [], "costDollars": {"total": 0.44}}),
    ],
    ids=["openrouter with your own key", "exa"],
)
async def test_a_stated_fee_counts_against_the_cap(rig, model, web, call, answer):
    web.queue(answer, answer)
    model.queue(Say(calls=[call, call]))
    await rig.start(budget=0.4)
    row = await rig.turn("go")
    assert row.status == "paused" and "spent $0.44 " in row.reason and len(web.seen) == 1


def test_with_no_cap_a_crash_repeats_no_paid_call_and_makes_none_free(world, model, web):
    names = "exa__search", "exa__answer", "tavily__search", "firecrawl__search", "web_search"
    web.queue(*[Reply(b"{}", stall=True)] * len(names))
    model.queue(Say(calls=[(name, {"query": "owls"}) for name in names[:-1]]))
    model.queue(Say(calls=[(names[-1], {"query": "owls"})]), "Done.")
    thread = world.detach("go", "-sp")
    for sent in (4, 5):
        eventually(lambda sent=sent: len(web.seen) == sent)
        world.kill_daemon()
        world.client.ensure_daemon()
    world.until_status(thread, "completed")
    results = [message["content"] for message in world.history(thread) if message["role"] == "tool"]
    assert len(web.seen) == len(results) == 5 and all("was not run again" in text for text in results)
    total = world.cli_json("usage")["total"]
    assert (total["cost_usd"], total["calls"]) == (0.02, len(model.requests) + 2)


async def test_an_answer_that_cannot_be_read_is_counted_and_a_refusal_is_free(rig, model, web, monkeypatch):
    monkeypatch.setattr(api, "MAX_BYTES", 1000)
    web.queue(Reply(b" " * 2000), failure("exa", 400, "No"))
    model.queue(*[Say(calls=[("exa__search", {"query": "owls"})])] * 2, "Done.")
    row = await rig.turn("go")
    assert [entry.cost_usd for entry in rig.entries(row.id) if isinstance(entry, Charge)] == [0.01]
    assert rig.world.cli_json("usage")["total"]["cost_usd"] == 0.01
