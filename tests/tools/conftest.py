import os
import uuid

import pytest

from deep_worker.config.settings import Settings
from deep_worker.execution.executors import end_tagged
from deep_worker.safety.paths import Workspace
from deep_worker.tools.base import CallContext
from deep_worker.tools.builtin import WORKSPACE_TOOLS


class Bench:
    """The tools in a workspace that has the state folder inside it."""

    def __init__(self, base):
        self.root = base / "project"
        self.root.mkdir()
        self.state = self.root / "state"
        spill, memory = self.state / "a/spill/t", self.state / "a/agent.md"
        self.tools = {tool.spec.name: tool for tool in WORKSPACE_TOOLS}
        self.prefix = uuid.uuid4().hex
        workspace = Workspace(self.root, self.state, (spill,), base, memory)
        env = {"PATH": os.defpath, "HOME": str(base)}
        self.context = CallContext("t", "7.0", f"{self.prefix}/a/t/7.0", workspace, env, Settings(), spill)

    def set(self, **flags):
        self.context.settings = Settings(flags)

    def put(self, name, content=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    async def action(self, name, **arguments):
        return await self.tools[name].action(self.tools[name].parse(arguments), self.context)

    async def run(self, name, **arguments):
        return await self.tools[name].run(self.tools[name].parse(arguments), self.context)

    async def text(self, name, **arguments):
        return (await self.run(name, **arguments)).text


@pytest.fixture
async def bench(tmp_path):
    made = Bench(tmp_path.resolve())
    yield made
    await end_tagged(made.prefix)
