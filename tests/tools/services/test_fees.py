"""What a service says that a call cost is counted."""

import pytest

from tests.fakes.model_server import Say
from tests.fakes.web import FakeWeb

CHAT = ("openrouter__chat", {"model": "v/m", "messages": [{"role": "user", "content": "Hi"}]})
OWN_KEY = {"prompt_tokens": 7, "cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.44}}


@pytest.fixture
def web(world):
    fake = FakeWeb()
    world.env |= fake.env("openrouter", "exa")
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
def test_a_stated_fee_counts_against_the_cap(world, model, web, call, answer):
    web.queue(answer, answer)
    model.queue(Say(calls=[call, call]))
    paused = world.cli_json("run", "-sp", "--budget", 0.4, "go", code=3)
    assert "spent $0.44 " in paused["reason"] and len(web.seen) == 1
