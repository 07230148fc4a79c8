"""The web's tools, called in process against the fake."""

from contextlib import asynccontextmanager

import pytest

from deep_worker.config.file import Config
from deep_worker.config.settings import Settings
from deep_worker.net import close_clients
from deep_worker.safety.paths import Workspace
from deep_worker.tools.base import CallContext, ToolError
from deep_worker.tools.services.registry import capability_tools
from deep_worker.tools.web.fetch import FETCH_URL
from deep_worker.tools.web.search import web_search_tool
from tests.fakes.web import SERVICES, FakeWeb


class Bench(FakeWeb):
    """It is the calls' meter too."""

    def __init__(self, root):
        super().__init__()
        self.root, self.charges, self.most_charges = root, [], 100
        self.set(*SERVICES)

    def set(self, *keyed, env=None, **flags):
        env, config = self.env(*keyed) | (env or {}), Config()
        settings = Settings(flags, env, config)
        tools = [*capability_tools(config, env), FETCH_URL, web_search_tool(settings, config, env)]
        self.tools = {tool.name: tool for tool in tools if tool}
        workspace = Workspace(self.root, self.root / "state", (), self.root, self.root / "memory")
        self.context = CallContext("t", "1.0", "tag", workspace, env, settings, self.root, self)

    @asynccontextmanager
    async def reserve(self, estimate, most_usd=None):
        if len(self.charges) >= self.most_charges:
            raise ToolError("Not run. Over budget.")

        async def pay(*charge):
            self.charges.append((estimate.purpose, *charge))

        yield pay

    async def call(self, name, *replies, **arguments):
        self.queue(*replies)
        tool = self.tools[name]
        return (await tool.run(tool.parse(arguments), self.context)).text

    async def error(self, name, *replies, **arguments):
        with pytest.raises(ToolError) as caught:
            await self.call(name, *replies, **arguments)
        return str(caught.value)

    @property
    def sent(self):
        return self.seen[-1].path, self.seen[-1].body


async def open_bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    await close_clients()
    bench.stop()
    assert not bench.refused
    assert not bench.replies
