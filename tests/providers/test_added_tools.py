"""Tools that are loaded in mid-thread keep Claude's prompt cache and its signed reasoning."""

import random

import pytest

from deep_worker.engine.context import Context
from deep_worker.log.entries import Input, ModelChange, Prompt, Repair, Reply, Result, Summary, Toolset
from deep_worker.log.parts import ToolSpec
from tests.fakes.model_server import Fail, Say
from tests.providers.talk import ask, failure


class Log:
    """A thread's entries, from which each request is built afresh."""

    def __init__(self, server, model="claude-opus-5-6"):
        self.server, self.model, self.entries, self.tools = server, model, [], []
        self.add(Prompt("Be brief."), ModelChange("anthropic", model), Input("i", "Hello"))
        self.load()

    def add(self, *entries):
        for entry in entries:
            self.entries.append(entry)
            entry.seq = len(self.entries)

    def load(self):
        self.tools = [*self.tools, ToolSpec(f"tool{len(self.tools)}", "A tool.", {"type": "object"})]
        self.add(Toolset(self.tools))

    def conversation(self):
        return Context(self.entries).conversation()

    async def step(self):
        self.server.queue(Say(calls=[("tool0", {})], thinking="Hm."))
        done = await ask(self.server, "anthropic", self.conversation(), model=self.model)
        self.add(Reply(len(self.server.requests), done.parts, "anthropic"), Result(0, "tool0", "ok", "done"))
        return self.server.requests[-1]


@pytest.fixture
async def log(server):
    """A thread that has loaded a second tool, and taken a step with it."""
    log = Log(server)
    await log.step()
    log.load()
    await log.step()
    return log


def is_rebuilt(request):
    return request.tool_names == ["tool0", "tool1"] and b"tool_addition" not in request.raw


@pytest.mark.parametrize("seed", range(3))
async def test_each_request_only_extends_the_last(server, seed):
    log, chance = Log(server), random.Random(seed)
    last = await log.step()
    for steps in range(1, 9):
        for event in chance.choices([log.load, lambda: log.add(Input("i", "More"))], k=chance.randrange(4)):
            event()
        request = await log.step()
        assert request.raw.startswith(last.raw.removesuffix(b"]}"))
        assert request.raw.count(b'"signature"') == steps
        assert request.raw.count(b'"input_schema"') == len(log.tools)
        last = request


async def test_a_refusal_leads_to_the_repair_that_rebuilds_the_request(server, log):
    server.queue(Fail(400, "Unexpected value(s) `inline-tools-2026-09-15` for the `anthropic-beta` header."))
    assert (await failure(server, "anthropic", log.conversation())).fault == "signature"
    log.add(Repair("thinking", ""))
    request = await log.step()
    assert is_rebuilt(request) and "anthropic-beta" not in request.headers


async def test_a_server_that_refused_is_not_asked_again(log):
    log.add(Repair("thinking", ""))
    await log.step()
    log.load()
    assert len((await log.step()).tool_names) == 3


async def test_a_summary_moves_the_tools_to_the_start(log):
    log.add(Summary("So far.", 5, "/summary.md"))
    assert is_rebuilt(await log.step())


async def test_a_change_to_a_model_without_the_feature_moves_them_too(log):
    log.model = "claude-sonnet-5"
    log.add(ModelChange("anthropic", log.model))
    assert is_rebuilt(await log.step())


async def test_an_older_model_gets_a_new_list(server):
    log = Log(server, "claude-sonnet-4-6")
    await log.step()
    log.load()
    assert is_rebuilt(await log.step())


async def test_any_other_change_of_tools_gives_a_new_list(log):
    log.add(Toolset(log.tools[1:]))
    assert (await log.step()).tool_names == ["tool1"]
