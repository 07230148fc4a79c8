"""The temperature, output limit and effort on Claude."""

import itertools

import pytest

from deep_worker.config.settings import Settings
from deep_worker.providers.claude_options import claude_options
from tests.fakes import anthropic_rules
from tests.fakes.model_server import Fail, Request
from tests.providers.talk import ask, failure


@pytest.mark.parametrize("model", anthropic_rules.THINKING_MODES)
def test_every_mix_of_settings_is_accepted(model):
    efforts = (None, "none", "low", "medium", "high", "xhigh", "max")
    for effort, temperature, limit in itertools.product(efforts, (None, 0, 1.5), (None, 100, 3000, 10**6)):
        flags = {"model": f"claude-{model}", "effort": effort, "temperature": temperature, "max_output_tokens": limit}
        request = Request("anthropic", {"anthropic-version": "2023-06-01"}, b"", 0)
        request.body = {"model": flags["model"], "messages": [{"role": "user", "content": "Hi"}]}
        request.body |= claude_options(Settings(flags)).fields
        anthropic_rules.check(request)


@pytest.mark.parametrize(
    ("model", "flags", "sent"),
    [
        ("opus-5-6", {"effort": "max"}, {"output_config": {"effort": "max"}}),
        ("opus-5-6", {"effort": "none"}, {"output_config": {"effort": "low"}}),
        ("opus-5-6", {"max_output_tokens": 500, "larger_output": True}, {"max_tokens": 500}),
        ("opus-5", {"effort": "none"}, {"thinking": {"type": "disabled"}}),
        ("sonnet-4-6", {"temperature": 0}, {"temperature": 0}),
        ("haiku-4-5", {"effort": "low"}, {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
    ],
)
async def test_a_setting_reaches_the_server(server, model, flags, sent):
    await ask(server, "anthropic", model=f"claude-{model}", **flags)
    assert sent.items() <= server.requests[0].body.items()


def test_a_setting_that_is_left_out_gives_a_warning():
    [warning] = claude_options(Settings({"temperature": 0.2})).warnings
    assert "--temperature has no effect" in warning


async def test_a_refused_setting_is_named(server):
    server.queue(Fail(400, "output_config.effort: Extra inputs are not permitted"))
    assert "--no-effort" in (await failure(server, "anthropic", effort="high")).message
